"""Runs the soak, prints what it did and saw, and exits with 1 if a promise was broken."""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.processes import BenchmarkError, Program
from benchmarks.soak.chaos import Chaos
from benchmarks.soak.data import write_datasets
from benchmarks.soak.trainer import KINDS

_FAULT_EVERY_S = 1.2
_ONE_DAEMON = (0.3, 0.9)
"""The part of the run in which the daemon is not killed, so that a leak in it would have time to show."""
_ALLOWED_GROWTH = {"MB": 40.0, "descriptors": 3.0, "threads": 1.0}

Usage = dict[tuple[str, str], list[float]]


@contextlib.contextmanager
def _trainers(addresses: list[str]) -> Iterator[dict[str, Program]]:
    with contextlib.ExitStack() as stack:
        trainers = {
            kind: stack.enter_context(Program(sys.executable, "-m", "benchmarks.soak.trainer", kind, address))
            for kind, address in zip(KINDS, addresses, strict=True)
        }
        for trainer in trainers.values():
            trainer.expect("started")
        yield trainers


def _finish(trainers: dict[str, Program]) -> dict[str, dict[str, int]]:
    for trainer in trainers.values():
        with contextlib.suppress(BrokenPipeError):
            trainer.release()
    return {kind: json.loads(trainer.expect("laps", 120)) for kind, trainer in trainers.items()}


def _disturb(chaos: Chaos, trainers: dict[str, Program], seconds: float) -> Usage:
    usage: Usage = defaultdict(list)
    began, has_done_all = time.monotonic(), False
    # On a busy machine, a short run goes on until every kind of fault has come.
    while (progress := (time.monotonic() - began) / seconds) < 1 or not has_done_all:
        one_daemon = _ONE_DAEMON[0] < progress < _ONE_DAEMON[1]
        watched = {f"trainer {kind}": psutil.Process(trainer.pid) for kind, trainer in trainers.items()}
        for name, process in (watched | {"daemon": chaos.daemon}).items() if one_daemon else ():
            usage[name, "MB"].append(process.memory_info().rss / 1e6)
            # Spare workers come and go, and the daemon has a socket and a mapping for each child.
            usage[name, "descriptors"].append(process.num_fds() - 2 * len(process.children()))
            usage[name, "threads"].append(process.num_threads())
        has_done_all = chaos.disturb(may_kill_daemon=not one_daemon)
        time.sleep(_FAULT_EVERY_S)
    return usage


def _growth(usage: Usage) -> Iterator[str]:
    for (name, unit), values in usage.items():
        third = max(len(values) // 3, 1)
        early, late = statistics.median(values[:third]), statistics.median(values[-third:])
        print(f"{name}: {early:.0f} {unit} early, {late:.0f} late")
        if min(values[-third:]) > max(values[:third]) + _ALLOWED_GROWTH[unit] or late > 2 * early + 1:
            yield f"{name} grew from {early:.0f} to {late:.0f} {unit}"


def soak(folder: Path, seconds: float, seed: int) -> Iterator[str]:
    """Yields each promise that was broken."""
    with contextlib.closing(Chaos(write_datasets(folder / "data"), folder, seed)) as chaos:
        with _trainers([chaos.address] * len(KINDS)) as trainers:
            undisturbed = _finish(trainers)
        with _trainers([chaos.address, *[chaos.relay.address] * (len(KINDS) - 1)]) as trainers:
            usage = _disturb(chaos, trainers, seconds)
            disturbed = _finish(trainers)
        chaos.note_status()
    print(f"up to {chaos.cache_hits} hits in one daemon's decoded cache")
    if not chaos.cache_hits:
        yield "the cache never got warm"
    print(f"{chaos.reloads} reloads were put in place")
    if not chaos.reloads:
        yield "no reload was put in place"
    signals = sum(count for name, count in chaos.faults.items() if "killed" in name or "stopped" in name)
    print(
        f"{signals} kills and stops; all faults:",
        ", ".join(f"{count} {name}" for name, count in sorted(chaos.faults.items())),
    )
    for kind, laps in disturbed.items():
        same = len(laps) == 1 and laps.keys() == undisturbed[kind].keys()
        print(f"trainer {kind}: {sum(laps.values())} laps, {'all' if same else 'NOT all'} equal to the undisturbed one")
        if not same:
            yield f"trainer {kind} got other bytes"
    yield from _growth(usage)
    _, alive = psutil.wait_procs(chaos.seen, timeout=5)
    for process in alive:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                yield f"process {process.pid} was left behind"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="queuesvc-soak-") as folder:
        try:
            broken = list(soak(Path(folder), args.seconds, args.seed))
        except BenchmarkError as error:
            broken = [str(error)]
    print("\n".join(f"FAILED: {problem}" for problem in broken) or "soak passed")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
