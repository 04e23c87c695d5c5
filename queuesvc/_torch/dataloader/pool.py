"""The private daemon behind a program's `DataLoader`s, and the files that their tasks use."""

import contextlib
import functools
import itertools
import mmap
import os
import sys
import threading
import weakref
from collections import deque
from types import ModuleType

import numpy as np

from queuesvc._base.types import Array
from queuesvc._client.client import Client, connect
from queuesvc._client.input_queue import InputQueue
from queuesvc._pickling.shared_file import SharedFile
from queuesvc._pickling.tasks import TASK_NUMBERS, TASKS_FACTORY
from queuesvc._serve import Daemon, private_folder
from queuesvc._torch.dataloader.task_file import TaskFile

_WORTH_MAPPING_BYTES = 1 << 20
_MAX_LENT = 32  # Each takes two descriptors. A script that keeps more batches than this gets copies.
_FOREVER_S = 1e9
_MAX_TASKS_AHEAD = 1024

_pools: "weakref.WeakValueDictionary[tuple[int, int, bool], Pool]" = weakref.WeakValueDictionary()
_pools_lock = threading.Lock()


@functools.cache
def _cores(pid: int) -> SharedFile:
    """Worker k of any of a process's pools locks byte k while it works, so their cores do not add up."""
    return SharedFile("cores")


class TaskBuffer:
    """A task file in the program. It is used again and again, since fresh pages cost as much as filling them."""

    def __init__(self) -> None:
        self._shared = SharedFile("task")
        self.path = self._shared.address.path
        self.file = TaskFile(self._shared.file)
        self._mapping: mmap.mmap | None = None

    def mapped(self, size: int) -> Array:
        if self._mapping is None or len(self._mapping) < size:
            self._mapping = mmap.mmap(self._shared.file.fileno(), 0)
        return np.frombuffer(self._mapping, np.uint8, size)

    def copied(self, size: int) -> Array:
        return np.array(self.mapped(size))


class Service:
    """One daemon, and the connection to it."""

    def __init__(self, workers: int, fork: bool, cores: SharedFile) -> None:
        self._owner = os.getpid()
        self._numbers = itertools.count()
        self._folder = private_folder()
        source = {"python": TASKS_FACTORY, "args": {"folder": self._folder, "cores": cores.address.path}}
        # These set aside the QUEUESVC_ variables, which are meant for a daemon that others connect to.
        unshared = {"bind": None, "http": None, "keys": None, "recipe": "raw", "cache": 0}
        options = {"workers": workers, "sample_timeout_s": _FOREVER_S}
        self._daemon = Daemon(None, source | unshared | options, self._folder, fork)
        self._client: Client | None = None
        self.is_closed = False
        try:
            self._client = connect(self._daemon.address, timeout_s=_FOREVER_S)
        except BaseException:
            self.close()
            raise

    @property
    def is_running(self) -> bool:
        return not self.is_closed and self._daemon.is_running

    def open_queue(self) -> InputQueue:
        assert self._client is not None
        return self._client.input_queue(dtype="uint8", prefetch=_MAX_TASKS_AHEAD)

    def link(self, buffer: TaskBuffer) -> int:
        """Gives the buffer a task number, under which workers find it until `unlink`."""
        while True:
            number = next(self._numbers) % TASK_NUMBERS
            with contextlib.suppress(FileExistsError):
                os.symlink(buffer.path, os.path.join(self._folder, str(number)))
                return number

    def unlink(self, number: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(self._folder, str(number)))

    def close(self) -> None:
        if os.getpid() == self._owner and not self.is_closed:
            self.is_closed = True
            self._daemon.close()
            if self._client is not None:
                self._client.close()


class Pool:
    """Shared by all loaders of a process that have the same `num_workers`. It ends when the last lets go of it."""

    def __init__(self, workers: int, fork: bool) -> None:
        self._workers, self._fork, self._cores = workers, fork, _cores(os.getpid())
        self._service: Service | None = None
        self._lock = threading.Lock()
        self._module_specs: dict[str, object] = {}
        self._free: deque[TaskBuffer] = deque(maxlen=4 * workers + 4)
        self._lent: set[TaskBuffer] = set()

    @classmethod
    def of(cls, workers: int, fork: bool) -> "Pool":
        with _pools_lock:
            return _pools.setdefault((os.getpid(), workers, fork), cls(workers, fork))

    def service(self) -> Service:
        """The daemon, which is started if there is none or it has ended."""
        with self._lock:
            if self._service is None or not self._service.is_running:
                if self._service is not None:
                    self._service.close()
                self._service = Service(self._workers, self._fork, self._cores)
                weakref.finalize(self, self._service.close)
            return self._service

    def end_outdated_daemon(self, has_freed_memory: bool) -> None:
        """Workers keep a module that has been reloaded, and forks keep memory that has been freed.

        Open loops go on with the next daemon.
        """
        modules = sys.modules.copy().items()
        specs = {name: vars(each).get("__spec__") for name, each in modules if type(each) is ModuleType}
        with self._lock:
            has_reloaded = any(spec is not self._module_specs.get(name, spec) for name, spec in specs.items())
            self._module_specs |= specs
            if self._service is not None and (has_reloaded or (has_freed_memory and self._fork)):
                self._service.close()

    def buffer(self) -> TaskBuffer:
        try:
            return self._free.pop()
        except IndexError:
            return TaskBuffer()

    def memory_of(self, buffer: TaskBuffer, size: int) -> Array:
        """The start of a finished task's file. The buffer is used again once nothing refers to that memory."""
        if size < _WORTH_MAPPING_BYTES or len(self._lent) >= _MAX_LENT + 2 * self._workers:
            memory = buffer.copied(size)
            self._free.append(buffer)
        else:
            memory = buffer.mapped(size)
            self._lent.add(buffer)
            weakref.finalize(memory, _take_back, weakref.ref(self), buffer).atexit = False
        return memory


def _take_back(reference: "weakref.ref[Pool]", buffer: TaskBuffer) -> None:
    if pool := reference():
        pool._lent.discard(buffer)
        pool._free.append(buffer)
