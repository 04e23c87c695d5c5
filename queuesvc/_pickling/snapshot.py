"""A program's objects as they were at one moment, for any number of workers to load.

Arrays are stored once and mapped copy-on-write, so they cost no memory for each worker. A snapshot has sections,
which load in order and only when asked for: a worker that needs only the first imports nothing for the others.
"""

import contextlib
import io
import mmap
import os
import pickle
import sys
import types
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, cast

import cloudpickle
import numpy as np

from queuesvc._base.types import Array
from queuesvc._pickling.blame import cannot_send
from queuesvc._pickling.importable import is_importable
from queuesvc._pickling.packing import Packer, Unpacker, is_plain_tensor
from queuesvc._pickling.settings import Settings
from queuesvc._pickling.shared_file import FileAddress, SharedFile
from queuesvc._sample.items import dtype_name

_WORTH_SHARING_BYTES = 32 << 20
_COMPARED_BYTES = 1 << 20
_shared_by_us: "weakref.WeakSet[Any]" = weakref.WeakSet()


class SnapshotAddress(NamedTuple):
    pickles: FileAddress
    arrays: FileAddress

    @classmethod
    def from_json(cls, files: list[list[Any]]) -> "SnapshotAddress":
        return cls(*(FileAddress(*each) for each in files))


class Snapshot:
    """Workers can load it for as long as this object lives."""

    def __init__(
        self, sections: Sequence[Mapping[str, object]], otherwise: str, arrays: SharedFile | None = None
    ) -> None:
        """`arrays` are an earlier snapshot's, which are used again if they are the same.

        Raises `ConfigError` for an object that cannot be pickled, with `otherwise` as a last way out.
        """
        shared_before = len(_shared_by_us)
        try:
            self.arrays = arrays or SharedFile("arrays")
            self._write(sections, otherwise, _Comparison(self.arrays.file) if arrays else self.arrays.file)
        except _Differs:
            self.arrays = SharedFile("arrays")
            self._write(sections, otherwise, self.arrays.file)
        self.address = SnapshotAddress(self._pickles.address, self.arrays.address)
        self.has_moved_tensors = len(_shared_by_us) > shared_before
        """To shared memory, which has freed their own."""

    def _write(self, sections: Sequence[Mapping[str, object]], otherwise: str, arrays: Any) -> None:
        packer = _SnapshotPacker(arrays)
        pickles = [pickle.dumps(Settings.current())]
        with packer.by_value:
            for section in sections:
                try:
                    pickles.append(packer.pack(section))
                except _Differs:
                    raise
                except Exception as error:
                    raise cannot_send(section, error, otherwise) from None
                pickles.append(packer.pack(list(packer.classes)))
        self._pickles = _stored(pickles)
        self.arrays.file.flush()
        self.classes = packer.classes
        """The classes in the snapshot, numbered as in `LoadedSnapshot.classes`."""
        self._storages = packer.storages


def _stored(pickles: list[bytes]) -> SharedFile:
    """Each worker makes its own copy of these objects, so large pickles would be one more: they go on disk."""
    if sum(map(len, pickles)) >= _WORTH_SHARING_BYTES:
        with contextlib.suppress(OSError):  # The temporary folder is full.
            return SharedFile("objects", on_disk=True).filled(pickles)
    return SharedFile("objects").filled(pickles)


class LoadedSnapshot:
    """A worker's view of a snapshot. Raises `FileNotFoundError` if the program has let go of it."""

    def __init__(self, address: SnapshotAddress) -> None:
        self.address = address
        with address.pickles.open() as pickles, address.arrays.open() as arrays:
            # Mapped, because a section that is never loaded is never read.
            self._pickles = mmap.mmap(pickles.fileno(), 0, access=mmap.ACCESS_READ)
            stream = cast(BinaryIO, self._pickles)
            self._settings: Settings = pickle.load(stream)
            self._unpacker = Unpacker(stream, _mapped(arrays, mmap.ACCESS_COPY))
        self._settings.apply()
        self._sections: list[dict[str, Any]] = []
        self._failure: Exception | None = None
        self.classes: list[type] = []

    def section(self, number: int) -> dict[str, Any]:
        while len(self._sections) <= number:
            if self._failure is not None:
                raise self._failure
            try:
                self._sections.append(self._unpacker.load())
            except Exception as error:
                self._failure = error  # The unpickler stopped in mid-stream, and cannot try again.
                raise
            self.classes = self._unpacker.load()
            self._pickles.madvise(mmap.MADV_DONTNEED)
            self._settings.apply_to_libraries()
        return self._sections[number]


class _SnapshotPacker(Packer):
    def __init__(self, arrays: BinaryIO) -> None:
        super().__init__(arrays)
        self.classes: list[type] = []
        self.storages: dict[object, _Mapping] = {}
        self.by_value = contextlib.ExitStack()
        self._modules_seen: set[object] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType):
            self._note_module(sys.modules.get(value.__module__))
            if isinstance(value, type):
                self.classes.append(value)
        elif type(value) is np.memmap and isinstance(value.base, mmap.mmap) and value.filename and value.mode != "c":
            mode, order = "r" if value.mode == "r" else "r+", "C" if value.flags.c_contiguous else "F"
            return np.memmap, (value.filename, value.dtype, mode, value.offset, value.shape, order)
        elif is_plain_tensor(value) and (mapping := self._mapping_of(value.untyped_storage())):
            return _view, (mapping, dtype_name(value), (value.storage_offset(), tuple(value.shape), value.stride()))
        return super().reducer_override(value)

    def _mapping_of(self, storage: Any) -> "_Mapping | None":
        """One for each storage, however many tensors are views of it."""
        if storage not in self.storages and (address := _shared_address(storage)):
            self.storages[storage] = _Mapping(address, storage in _shared_by_us)
        return self.storages.get(storage)

    def _note_module(self, module: types.ModuleType | None) -> None:
        """A module that was loaded by its path, as pytest and plug-in systems do, must go by value too."""
        if module is None or module in self._modules_seen:
            return
        self._modules_seen.add(module)
        if not is_importable(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.by_value.callback(cloudpickle.unregister_pickle_by_value, module)


def _shared_address(storage: Any) -> FileAddress | None:
    """Where workers can map a tensor's own memory. A large one is moved to shared memory, as under torch's `spawn`."""
    if sys.platform != "linux":
        return None
    try:
        # A storage that NumPy has a view of is not resizable, and must not move.
        if not storage.is_shared() and storage.nbytes() >= _WORTH_SHARING_BYTES and storage.resizable():
            storage._share_fd_cpu_()
            _shared_by_us.add(storage)
        return FileAddress.of(storage._get_shared_fd()) if storage.is_shared() else None
    except (RuntimeError, OSError):  # /dev/shm is too small, or the storage is shared in another way.
        return None


@dataclass(frozen=True)
class _Mapping:
    """Loads as the bytes of a shared storage. A worker's writes reach the program only if the program shared it."""

    address: FileAddress
    copy_on_write: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return _map_storage, (self.address, self.copy_on_write)


def _map_storage(address: FileAddress, copy_on_write: bool) -> Array:
    with address.open("r+b") as file:
        return _mapped(file, mmap.ACCESS_COPY if copy_on_write else mmap.ACCESS_WRITE)


def _view(data: Array, dtype: str, layout: tuple[Any, ...]) -> Any:
    import torch

    return torch.empty(0, dtype=getattr(torch, dtype)).set_(torch.from_numpy(data).untyped_storage(), *layout)


def _mapped(file: BinaryIO, access: int) -> Array:
    if not os.fstat(file.fileno()).st_size:
        return np.empty(0, np.uint8)
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=access), np.uint8)


class _Differs(Exception):
    pass


class _Comparison(io.RawIOBase):
    """Takes the place of a file that may already hold what is written to it."""

    def __init__(self, file: BinaryIO) -> None:
        self._fd, self._offset = file.fileno(), 0

    def write(self, data: Any) -> int:
        for piece in _pieces(memoryview(data)):
            if os.pread(self._fd, len(piece), self._offset) != piece:
                raise _Differs
            self._offset += len(piece)
        return len(data)


def _pieces(data: memoryview) -> Iterator[bytes]:
    return (bytes(data[start : start + _COMPARED_BYTES]) for start in range(0, len(data), _COMPARED_BYTES))
