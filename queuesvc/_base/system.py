"""Everything that depends on the operating system, with fallbacks where it is not Linux."""

import contextlib
import ctypes
import functools
import math
import mmap
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_TCP_INFO_BYTES_RECEIVED = slice(128, 136)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def shared_file(name: str, size: int, on_disk: bool = False) -> int:
    """The descriptor of a nameless file of zeros, for processes to map. It goes with its last user."""
    if hasattr(os, "memfd_create") and not on_disk:
        fd = os.memfd_create(f"queuesvc-{name}")
    else:
        fd, path = tempfile.mkstemp(prefix=f"queuesvc-{name}-")
        os.unlink(path)
    os.ftruncate(fd, size)
    return fd


def release_pages(mapping: mmap.mmap) -> None:
    """Give a shared mapping's memory back to the system, where it can be done. Its content is lost."""
    if hasattr(mmap, "MADV_REMOVE"):
        with contextlib.suppress(OSError):
            mapping.madvise(mmap.MADV_REMOVE)


def _cgroup_values(controller: str, *names: str, root: Path) -> Iterator[list[str]]:
    """The words of the files `names`, in each cgroup that this process is under and that has them all."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        for group in (Path(path), *Path(path).parents):
            folder = root / "sys/fs/cgroup" / controllers / str(group).lstrip("/")
            with contextlib.suppress(OSError):
                yield [word for name in names for word in (folder / name).read_text().split()]


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs that affinity and the cgroup's quota allow."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):
        for quota, period in _cgroup_values("cpu", *names, root=root):
            if quota.isdigit():
                count = min(count, math.ceil(int(quota) / int(period)))
    return max(count, 1)


def usable_memory(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or the cgroup's limit if that is lower."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
        for (limit,) in _cgroup_values("memory", name, root=root):
            if limit.isdigit():
                total = min(total, int(limit))
    return total


def default_cache_dir() -> Path:
    home = Path(os.path.expanduser("~"))
    usual = home / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual) / "queuesvc"


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends, even if it is stopped or stuck in native code."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def keep_freed_memory() -> None:
    """Make glibc reuse large buffers instead of mapping fresh pages for each, which costs as much as filling them."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt is not None:
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    )


@functools.cache
def _mallinfo() -> Any:
    function = getattr(ctypes.PyDLL(None), "mallinfo2", None)
    if function is not None:
        function.restype = _MallocInfo
    return function


def heap_bytes() -> int:
    """The bytes that this process has allocated and not freed. Without glibc 2.33, its resident memory."""
    if mallinfo := _mallinfo():
        info = mallinfo()
        return int(info.uordblks + info.hblkhd)
    with contextlib.suppress(OSError):
        resident, shared = map(int, Path("/proc/self/statm").read_text().split()[1:3])
        return (resident - shared) * mmap.PAGESIZE
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # The peak, which macOS gives in bytes.


def bytes_received(connection: socket.socket) -> int | None:
    """The total of a connection, where the kernel counts it: for TCP on Linux."""
    if sys.platform != "linux" or connection.family == socket.AF_UNIX:
        return None
    count = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)[_TCP_INFO_BYTES_RECEIVED]
    return int.from_bytes(count, sys.byteorder) or None


def raise_open_file_limit() -> None:
    """Every client is a descriptor, and the usual soft limit is lower than `max_streams`."""
    import resource  # Windows, where clients run too, has none.

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def is_stopped(pid: int) -> bool:
    """Whether a child of this process has been stopped by a signal and not continued."""
    if not hasattr(os, "waitid"):
        return False
    try:
        return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return False


def cpu_and_wait_s(pid: int) -> tuple[float, float]:
    """How long a process has run, and how long it could have but had no core. Zeros where the system does not say."""
    try:
        ran_ns, waited_ns, *_ = map(int, Path(f"/proc/{pid}/schedstat").read_bytes().split())
    except (OSError, ValueError):
        return 0.0, 0.0
    return ran_ns / 1e9, waited_ns / 1e9
