"""The shared file of one task: a header, what the program asks for, and then what a worker has made.

The program writes to it only while it is new or done. A worker writes only while it holds the lock and the header names
its task as unfinished. So a row that the daemon runs twice, or too late, changes nothing.
"""

import enum
import io
import os
import pickle
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import cloudpickle

from queuesvc._base.types import Array
from queuesvc._pickling.packing import Packer, Unpacker
from queuesvc._pickling.snapshot import SnapshotAddress

_HEADER = struct.Struct("5q")
_PAGE = 4096
_COPY_BELOW_BYTES = 256 << 10  # So that labels which a script keeps do not keep their batch's images.


class BatchRequest(NamedTuple):
    indices: Any
    """What the batch sampler gave; with `batch_size=None`, what the sampler gave."""
    position: int
    """The place of its first item in the pass."""


class Task(NamedTuple):
    snapshot: SnapshotAddress
    seed: int
    batches: list[BatchRequest]


class State(enum.IntEnum):
    POSTED = 0
    STARTED = 1
    DONE = 2


class Header(NamedTuple):
    number: int
    state: int
    task_end: int
    contents_start: int = 0
    contents_end: int = 0


class PackedBatch(NamedTuple):
    pickled: bytes
    arrays: slice

    def unpack(self, memory: Array, classes: Sequence[type]) -> Any:
        """`memory` is the whole file."""
        return Unpacker(io.BytesIO(self.pickled), memory[self.arrays], classes, _COPY_BELOW_BYTES).load()


class TaskFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._fd = file, file.fileno()

    @property
    def header(self) -> Header:
        return Header(*_HEADER.unpack(os.pread(self._fd, _HEADER.size, 0)))

    # In the program.

    def post(self, task: Task) -> None:
        """No worker touches it before `assign`."""
        pickled = cloudpickle.dumps(task)
        self._file.seek(_HEADER.size)
        self._file.write(pickled)
        self._set(Header(-1, State.POSTED, _HEADER.size + len(pickled)))

    def assign(self, number: int) -> None:
        self._set(self.header._replace(number=number))

    def contents(self) -> tuple[list[PackedBatch], float]:
        """The batches of a task that is done, and the seconds that they took."""
        header = self.header
        return pickle.loads(self._read(header.contents_start, header.contents_end))

    # In a worker.

    def task(self) -> Task:
        return pickle.loads(self._read(_HEADER.size, self.header.task_end))

    def start(self) -> None:
        self._set(header := self.header._replace(state=State.STARTED))
        self._file.seek(header.task_end)

    def add(self, batch: object, classes: Sequence[type]) -> PackedBatch:
        start = self._file.seek(-self._file.tell() % _PAGE, os.SEEK_CUR)
        pickled = Packer(self._file, classes).pack(batch)
        return PackedBatch(pickled, slice(start, self._file.tell()))

    def finish(self, batches: list[PackedBatch], busy_s: float) -> None:
        start = self._file.tell()
        pickle.dump((batches, busy_s), self._file)
        self._set(self.header._replace(state=State.DONE, contents_start=start, contents_end=self._file.tell()))

    def _read(self, start: int, stop: int) -> bytes:
        return os.pread(self._fd, stop - start, start)

    def _set(self, header: Header) -> None:
        self._file.flush()
        os.pwrite(self._fd, _HEADER.pack(*header), 0)
