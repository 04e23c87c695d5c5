"""The timing loop for queuesvc and its peers. It runs in the trainer's process and needs only psutil."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping

import psutil

Figures = dict[str, float]
Roles = Mapping[str, list[psutil.Process]]


def family(pid: int | None = None) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def cpu_s(processes: Iterable[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def pss_mb(processes: Iterable[psutil.Process]) -> float:
    """Proportional set size: a page that several processes share counts once in all."""
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def _pull(batch_sizes: Iterator[int], seconds: float) -> tuple[int, float]:
    """Take whole batches, at least one, for `seconds`. Returns the images and the time that they took."""
    images, start = 0, time.perf_counter()
    while True:
        images += next(batch_sizes)
        if (elapsed := time.perf_counter() - start) >= seconds:
            return images, elapsed


def measure(batch_sizes: Iterator[int], seconds: float, find_roles: Callable[[], Roles] = dict) -> Figures:
    """Pull for half of `seconds`, so that queues drain and tuners settle, then time `seconds` more.

    `find_roles` names the processes to account for. CPU and memory are given for each role, and for all together.
    """
    next(batch_sizes)
    _pull(batch_sizes, seconds / 4)
    roles = find_roles()
    # Batches pile up while the processes are looked for, and must not be counted.
    _pull(batch_sizes, seconds / 4)
    before = {role: cpu_s(processes) for role, processes in roles.items()}
    images, elapsed = _pull(batch_sizes, seconds)
    cpu = {role: (cpu_s(processes) - before[role]) / images * 1e6 for role, processes in roles.items()}
    memory = {role: pss_mb(processes) for role, processes in roles.items()}
    return {
        "images_per_s": images / elapsed,
        "cpu_us": sum(cpu.values()),
        "pss_mb": sum(memory.values()),
        **{f"{role}_cpu_us": value for role, value in cpu.items()},
        **{f"{role}_pss_mb": value for role, value in memory.items()},
    }
