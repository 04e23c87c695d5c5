"""The folder where indexes and other rebuildable files are kept. It is bounded, and nothing depends on it."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from queuesvc._storage.local import reason_of

_MARKER = "CACHEDIR.TAG"
_MARKER_TEXT = "Signature: 8a477f597d28d172789f06886806bc55\n# queuesvc keeps files here that it can make again.\n"
_DRAFT = ".draft"
_ABANDONED_S = 3600
_SPARE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class CacheFolder:
    """Files lie at `path/queuesvc-KIND/NAME`. Nothing else under `path` is counted or ever removed."""

    path: Path
    limit_bytes: int
    named: bool = False
    """The user chose the folder, so it may hold things as large as the dataset."""

    def file(self, kind: str, name: str) -> Path:
        """Where a file belongs. Its folder is made if that is possible."""
        folder = self._subfolder(kind)
        with contextlib.suppress(OSError):
            if not os.path.isdir(folder):
                folder.mkdir(mode=0o700, parents=True)
                (folder / _MARKER).write_text(_MARKER_TEXT)
        return folder / name

    def write_problem(self) -> str | None:
        """A warning for the user, if the folder or one of our subfolders cannot be written."""
        folder = self.path
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for folder in (self.path, *filter(Path.is_dir, self.path.glob("queuesvc-*"))):
                tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            return (
                f"cannot write in the cache folder {str(folder)!r}: {reason_of(error)}. No index, unpacked shard or "
                "JPEG entry point is kept there, so each start indexes again and later epochs decode more slowly; "
                "make it writable, or name another with --cache-dir"
            )
        return None

    def touch(self, path: Path) -> None:
        """Mark a file as used, so that others are evicted before it. Its modification time stays."""
        with contextlib.suppress(OSError):
            os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))

    def remove(self, kind: str, name: str) -> None:
        """Delete a file, if it is there and that is possible. Daemons that have it open are not harmed."""
        with contextlib.suppress(OSError):
            (self._subfolder(kind) / name).unlink()

    def make_room(self, nbytes: int) -> bool:
        """Evict the least recently used files until `nbytes` more fit. False if they cannot, or it is read-only."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if nbytes > self.limit_bytes or not os.access(self.path, os.W_OK | os.X_OK):
                return False
            files = sorted(self._files())
            held = sum(size for _, size, _ in files)
            excess = max(held + nbytes - self.limit_bytes, nbytes + _SPARE_BYTES - shutil.disk_usage(self.path).free)
            if excess > held:
                return False
            for _, size, path in files:
                if excess <= 0:
                    break
                Path(path).unlink(missing_ok=True)
                excess -= size
        except OSError:
            return False
        return True

    def draft(self, kind: str) -> tuple[int, Path]:
        """A new open file that is not counted or evicted until it is renamed. Raises `OSError`."""
        fd, path = tempfile.mkstemp(suffix=_DRAFT, dir=self.file(kind, "any").parent)
        return fd, Path(path)

    @contextlib.contextmanager
    def writing(self, kind: str, name: str) -> Iterator[BinaryIO]:
        """A file that takes its name, whole, only if the block ends well. Raises `OSError` if it cannot be written."""
        fd, draft = self.draft(kind)
        try:
            with open(fd, "w+b") as file:
                yield file
            draft.replace(self.file(kind, name))
        finally:
            draft.unlink(missing_ok=True)

    def _subfolder(self, kind: str) -> Path:
        return self.path / f"queuesvc-{kind}"

    def _files(self) -> Iterator[tuple[float, int, str]]:
        """The last use, the size on disk and the path of each file. Drafts of dead writers are removed on the way."""
        for folder in self.path.glob("queuesvc-*"):
            if not (folder / _MARKER).is_file():
                continue
            with os.scandir(folder) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        if entry.name == _MARKER or not entry.is_file(follow_symlinks=False):
                            continue
                        info = entry.stat()
                        if not entry.name.endswith(_DRAFT):
                            yield max(info.st_atime, info.st_mtime), min(info.st_size, info.st_blocks * 512), entry.path
                        elif time.time() - info.st_mtime > _ABANDONED_S:
                            os.unlink(entry.path)
