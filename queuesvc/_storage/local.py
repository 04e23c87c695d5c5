"""Files on a mounted file system."""

import contextlib
import errno
import hashlib
import os
import pwd
import stat
import time
from collections.abc import Iterator, Sequence
from typing import Literal

from queuesvc._base.errors import BadRecord, ConfigError, Error, StorageError
from queuesvc._storage.base import MISSING, UNSURE, ListingObserver, Missing, Stamp, hidden, raw, text, too_large

# Without O_NONBLOCK, opening a pipe would wait for a writer. It has no effect on a regular file.
_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}
_UNUSABLE = {errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENXIO, errno.EILSEQ}
_NOT_REGULAR = "not a regular file"
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def failure(error: OSError | ValueError, location: str) -> Error:
    """Tell a fault of one file from a fault of the storage. A `ValueError` means a name that no file can have."""
    if not isinstance(error, OSError) or error.errno in _ABSENT:
        return Missing("no such file")
    if error.errno in _UNUSABLE:
        return BadRecord(f"it cannot be opened: {reason_of(error)}")
    return StorageError(f"cannot read {location!r}: {error.strerror or error}")


def reason_of(error: OSError) -> str:
    """The system's words. A lack of permission names the user too, who in a container is not the one at the shell."""
    if not isinstance(error, PermissionError):
        return error.strerror or str(error)
    user = str(os.geteuid())
    with contextlib.suppress(KeyError):
        user += f" ({pwd.getpwuid(os.geteuid()).pw_name})"
    return f"{error.strerror} for user {user}"


class _OpenFolder:
    """Closed with its last reference, so never under a thread that is using it."""

    fd = -1

    def __init__(self, path: str) -> None:
        self.fd = os.open(raw(path), getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY)

    def __del__(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)


_open_roots: dict[str, _OpenFolder] | None = None


@contextlib.contextmanager
def roots_kept_open() -> Iterator[None]:
    """Within it, `stat` looks files up from their dataset's open root, and not along their whole path.

    Where the path crosses FUSE, as in many containers, that is twenty times as quick. Keep it short: only the next one
    sees that a root was replaced, and an open root cannot be unmounted.
    """
    global _open_roots
    _open_roots = {}
    try:
        yield
    finally:
        _open_roots = None


class LocalFiles:
    def __init__(self, root: str = "") -> None:
        """`root` ends with a slash, and is the folder that most files will be under."""
        self._root = root

    def kind(self, location: str) -> Literal["file", "folder"] | None:
        try:
            mode = os.stat(raw(location)).st_mode
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        except OSError as error:
            raise ConfigError(f"cannot open {location!r}: {reason_of(error)}") from None
        if not stat.S_ISDIR(mode) and not stat.S_ISREG(mode):
            raise ConfigError(f"{location!r} is neither a folder nor a regular file")
        return "folder" if stat.S_ISDIR(mode) else "file"

    def present(self, location: str) -> bool:
        if location[-1] != "/":
            return os.path.exists(raw(location))
        try:
            with os.scandir(raw(location)) as entries:
                return next(entries, None) is not None
        except OSError:
            return False

    def walk(self, folder: str, observer: ListingObserver) -> Iterator[tuple[str, int]]:
        # A link to the folder itself or to anything above it leads back here.
        real = text(os.path.realpath(raw(folder)))
        above = [_identity(real)]
        while real != "/":
            real = os.path.dirname(real)
            above.append(_identity(real))
        return self._walk(folder, "", above, observer)

    def _walk(
        self, root: str, prefix: str, above: list[tuple[int, int]], observer: ListingObserver
    ) -> Iterator[tuple[str, int]]:
        observer.depend(root + prefix, self.version(root + prefix))
        for name in self.children(root + prefix):
            path = prefix + name
            if hidden(name.rstrip("/")):
                observer.ignore(path, "hidden")
            elif name[-1] != "/":
                length = self._length(root + path, observer)
                if length is None:
                    observer.ignore(path, _NOT_REGULAR)
                else:
                    yield path, length
            elif (identity := _identity(root + path)) in above:
                observer.ignore(path, "a link that leads back to a folder above it")
            else:
                yield path, 0
                yield from self._walk(root, path, [*above, identity], observer)

    def _length(self, location: str, observer: ListingObserver) -> int | None:
        try:
            info = os.stat(raw(location))
        except OSError as error:
            if error.errno not in _ABSENT:
                raise _listing_error(error, location) from None
            # The target of a broken link can come back without any change to the link's folder.
            observer.depend(location, 0)
            return MISSING
        return info.st_size if stat.S_ISREG(info.st_mode) else None

    def expect(self, folder: str, observer: ListingObserver) -> None:
        pass

    def children(self, folder: str) -> list[str]:
        try:
            with os.scandir(raw(folder)) as entries:
                names = [entry.name + b"/" if _is_folder(entry) else entry.name for entry in entries]
        except ValueError:
            return []
        except OSError as error:
            if error.errno in _ABSENT:
                return []
            raise _listing_error(error, folder) from None
        return list(map(text, sorted(names)))

    def lengths(self, folder: str, names: Sequence[str]) -> list[int]:
        found = []
        for name in names:
            try:
                info = os.stat(raw(folder + name))
                found.append(info.st_size if stat.S_ISREG(info.st_mode) else MISSING)
            except (OSError, ValueError) as error:
                if isinstance(problem := failure(error, folder + name), StorageError):
                    raise problem from None
                found.append(MISSING)
        return found

    def version(self, location: str) -> int:
        try:
            info = os.stat(raw(location))
        except (OSError, ValueError):
            return 0
        # A second change within one tick of the file system's clock would leave the times as they are.
        changed = info.st_ctime_ns
        tick = _TICK_NS if changed % 1_000_000_000 else _COARSE_TICK_NS
        if 0 <= (age := time.time_ns() - changed) < tick:
            if tick == _COARSE_TICK_NS:
                return UNSURE
            time.sleep((tick - age) / 1e9)
        facts = b"%d %d %d %d" % (info.st_ino, info.st_size, info.st_mtime_ns, changed)
        return int.from_bytes(hashlib.blake2b(facts, digest_size=7).digest())

    def stat(self, location: str) -> Stamp:
        try:
            info = self._stat_from_root(location) or os.stat(raw(location))
        except (OSError, ValueError) as error:
            raise failure(error, location) from None
        if not stat.S_ISREG(info.st_mode):
            raise BadRecord(_NOT_REGULAR)
        return info.st_size, info.st_mtime_ns

    def _stat_from_root(self, location: str) -> os.stat_result | None:
        """None leaves it to the whole path, also after any failure: the open folder may be an empty mount point."""
        roots, root = _open_roots, self._root
        if roots is None or not root or not location.startswith(root):
            return None
        try:
            folder = roots.get(root) or roots.setdefault(root, _OpenFolder(root))
            return os.stat(raw("./" + location[len(root) :]), dir_fd=folder.fd)
        except OSError:
            return None

    def read(self, location: str, max_bytes: int) -> tuple[bytes, Stamp]:
        try:
            fd = os.open(raw(location), _READ)
            try:
                info = os.fstat(fd)
                if not stat.S_ISREG(info.st_mode):
                    raise BadRecord(_NOT_REGULAR)
                if info.st_size > max_bytes:
                    raise too_large(info.st_size, max_bytes)
                return read_at(fd, 0, info.st_size), (info.st_size, info.st_mtime_ns)
            finally:
                os.close(fd)
        except (OSError, ValueError) as error:
            raise failure(error, location) from None

    def read_range(self, location: str, offset: int, length: int) -> tuple[bytes, Stamp]:
        try:
            fd = os.open(raw(location), _READ)
            try:
                data = read_at(fd, offset, length)
                # Taken after the read, so that a write during it shows.
                info = os.fstat(fd)
                return data, (info.st_size, info.st_mtime_ns)
            finally:
                os.close(fd)
        except (OSError, ValueError) as error:
            raise failure(error, location) from None


def read_at(fd: int, offset: int, length: int) -> bytes:
    """`os.pread` that stops short only at the end of the file."""
    data = os.pread(fd, length, offset)
    while len(data) < length and (more := os.pread(fd, length - len(data), offset + len(data))):
        data += more
    return data


def _identity(folder: str) -> tuple[int, int]:
    try:
        info = os.stat(raw(folder))
    except OSError as error:
        raise _listing_error(error, folder) from None
    return info.st_dev, info.st_ino


def _is_folder(entry: os.DirEntry[bytes]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _listing_error(error: OSError, location: str) -> Error:
    """Leaving out what cannot be listed would silently give another dataset."""
    if error.errno in _UNUSABLE:
        advice = "make it readable, move it away, or run as a user who may read it (RUN_AS in Docker Compose)"
        return ConfigError(f"cannot list {location!r}: {reason_of(error)}; {advice}")
    return StorageError(f"cannot list {location!r}: {error.strerror}")
