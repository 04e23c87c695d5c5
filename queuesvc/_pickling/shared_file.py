"""A nameless file that its owner's other processes can open, although they did not inherit it."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple, Self

from queuesvc._base import system


class FileAddress(NamedTuple):
    path: str
    inode: int
    """Descriptor numbers are reused, so the path alone may come to mean another file."""

    @classmethod
    def of(cls, fd: int) -> "FileAddress":
        return cls(f"{os.path.realpath('/proc/self')}/fd/{fd}", os.fstat(fd).st_ino)

    def exists(self) -> bool:
        try:
            return os.stat(self.path).st_ino == self.inode
        except OSError:
            return False

    def open(self, mode: str = "rb") -> BinaryIO:
        """Raises `FileNotFoundError` once the owner has closed the file."""
        with contextlib.ExitStack() as stack:
            file: BinaryIO = stack.enter_context(open(self.path, mode))  # type: ignore[assignment]
            if os.fstat(file.fileno()).st_ino != self.inode:
                raise FileNotFoundError(self.path)
            stack.pop_all()
        return file


class SharedFile:
    """It is closed when it is dropped. On Linux it does not count against the size of `/dev/shm`."""

    def __init__(self, name: str, on_disk: bool = False) -> None:
        self.file: BinaryIO
        if not hasattr(os, "memfd_create"):
            self.file = tempfile.NamedTemporaryFile(prefix=f"queuesvc-{name}-")  # type: ignore[assignment]  # noqa: SIM115
            self.address = FileAddress(self.file.name, os.fstat(self.file.fileno()).st_ino)
        else:
            self.file = open(system.shared_file(name, 0, on_disk), "r+b")  # noqa: SIM115
            os.fchmod(self.file.fileno(), 0o600)
            self.address = FileAddress.of(self.file.fileno())
        self.close = weakref.finalize(self, _close, self.file)

    def filled(self, pieces: Iterable[bytes]) -> Self:
        self.file.writelines(pieces)
        self.file.flush()
        return self


def _close(file: BinaryIO) -> None:
    with contextlib.suppress(OSError):  # A write that has failed is tried again here.
        file.close()
