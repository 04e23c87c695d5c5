"""The Python source of a private daemon that serves `DataLoader`s. Reading a record does the task of that number."""

import fcntl
import itertools
import os
import sys
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from queuesvc._base.seeding import seed_globals
from queuesvc._base.types import Array
from queuesvc._pickling.snapshot import LoadedSnapshot, SnapshotAddress
from queuesvc._pickling.tasks import TASK_NUMBERS
from queuesvc._torch.dataloader.batch_maker import BatchMaker, Plan
from queuesvc._torch.dataloader.failure import Failure
from queuesvc._torch.dataloader.task_file import BatchRequest, PackedBatch, State, TaskFile

_NOTHING = np.zeros((1, 1), np.uint8)


class Tasks:
    """`folder` is the daemon's own, where the program puts a link to each task's file under its number.

    `cores` is the file in which the workers of all the program's daemons take turns.
    """

    def __init__(self, folder: str, cores: str) -> None:
        self._folder, self._cores = folder, cores
        self._loaders: dict[SnapshotAddress, _WorkerLoader] = {}

    def __len__(self) -> int:
        return TASK_NUMBERS

    def __getitem__(self, number: int) -> Array:
        try:
            file = open(os.path.join(self._folder, str(number)), "r+b")  # noqa: SIM115
            cores = open(self._cores, "r+b")  # noqa: SIM115
        except FileNotFoundError:
            return _NOTHING  # The program has left its loop.
        with file, cores:
            fcntl.lockf(cores, fcntl.LOCK_EX, 1, self._worker_id)
            fcntl.flock(file, fcntl.LOCK_EX)
            task_file = TaskFile(file)
            header = task_file.header
            if header.number == number and header.state != State.DONE:
                self._do(task_file)
            file.flush()
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if the user's code has forked.
        return _NOTHING

    @cached_property
    def _worker_id(self) -> int:
        """The lowest number that no living worker has. The lock goes with the process."""
        for worker_id in itertools.count():
            fd = os.open(os.path.join(self._folder, f"worker-{worker_id}"), os.O_CREAT | os.O_WRONLY, 0o600)
            try:
                fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except (BlockingIOError, PermissionError):
                os.close(fd)
        return worker_id

    def _do(self, file: TaskFile) -> None:
        task = file.task()
        if task.snapshot not in self._loaders:
            self._loaders = {address: each for address, each in self._loaders.items() if address.pickles.exists()}
            if torch_worker := sys.modules.get("torch.utils.data._utils.worker"):
                vars(torch_worker)["_worker_info"] = None  # It would keep the last pass's dataset beside the next's.
            if not task.snapshot.pickles.exists():
                return
            self._loaders[task.snapshot] = _WorkerLoader(LoadedSnapshot(task.snapshot), self._worker_id)
        loader = self._loaders[task.snapshot]
        loader.load()
        file.start()
        began = time.perf_counter()
        batches = [loader.add(file, request, task.seed) for request in task.batches]
        file.finish(batches, time.perf_counter() - began)


class _WorkerLoader:
    """A loader's objects as one worker has them, for one pass or, with `persistent_workers`, for all."""

    def __init__(self, snapshot: LoadedSnapshot, worker_id: int) -> None:
        self._snapshot, self._worker_id = snapshot, worker_id
        self._plan: Plan = snapshot.section(0)["plan"]
        self._maker = BatchMaker(self._plan, lambda: snapshot.section(1))
        self._is_initialized = False
        self._failure: Failure | None = None
        self._info: object = None
        self._default_collate: Callable[[Any], Any] | None = None

    def load(self) -> None:
        """Import what the batches will need. That is start-up, so it must not count towards `timeout`."""
        native = self._plan.native
        if native is None or not native.is_whole or self._plan.has_worker_init or not self._plan.has_default_collate:
            self._attempt(lambda: self._snapshot.section(1))

    def add(self, file: TaskFile, request: BatchRequest, seed: int) -> PackedBatch:
        """Write the batch, or the failure that takes its place."""
        if self._plan.has_worker_init:
            self._attempt(self._enter)
        try:
            return file.add(self._failure or self._batch(request, seed), self._snapshot.classes)
        except Exception as error:
            failure = Failure.of(error, self._worker_id)
        try:
            return file.add(failure, self._snapshot.classes)
        except Exception:
            return file.add(Failure(RuntimeError, failure.message, {}), ())

    def _attempt(self, setup: Callable[[], object]) -> None:
        """A failure here is that of every batch."""
        try:
            if self._failure is None:
                setup()
        except Exception as error:
            self._failure = Failure.of(error, self._worker_id)

    def _batch(self, request: BatchRequest, seed: int) -> Any:
        if (batch := self._maker.stacked(request, seed)) is not None:
            return batch
        self._enter()
        return self._maker.collated(request, seed, self._default_collate if self._plan.has_default_collate else None)

    def _enter(self) -> None:
        """Make this process look as one of torch's workers does. Loaders take turns in it."""
        from torch.utils.data._utils import worker

        from queuesvc._torch.dataloader import stacking

        objects, seed = self._snapshot.section(1), self._plan.base_seed + self._worker_id
        worker._worker_info = self._info = self._info or worker.WorkerInfo(
            id=self._worker_id, num_workers=self._plan.num_workers, seed=seed, dataset=objects["dataset"]
        )
        if not self._is_initialized:
            self._is_initialized = True
            self._default_collate = stacking.install(objects["default_collate_fn_map"])
            if objects["worker_init_fn"] is not None:
                seed_globals(seed)
                objects["worker_init_fn"](self._worker_id)
