"""What a killed worker, or another trainer that stalls, costs a trainer."""

import itertools
import os
import signal
import time
from collections.abc import Iterator
from statistics import median

from benchmarks import meter, trainer
from benchmarks.service.base import Finding, Setting, compare, imagenet_rate, imagenet_stream

_KILLS = 5
_MEMORY_MB = 200
_HUGE_PREFETCH = 100_000


def _waits(batch_sizes: Iterator[int], seconds: float) -> list[float]:
    """How long each batch took to come."""
    times = [time.perf_counter()]
    while times[-1] - times[0] < seconds:
        next(batch_sizes)
        times.append(time.perf_counter())
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def killed_worker(setting: Setting) -> list[Finding]:
    """How long a trainer that takes batches as fast as it can has to wait, when a worker is killed."""
    with setting.imagenet() as served, imagenet_stream(served.address) as (client, batch_sizes):
        _waits(batch_sizes, setting.seconds / 2)
        usual = _waits(batch_sizes, setting.seconds)
        disturbed = []
        for _ in range(_KILLS):
            os.kill(client.status()["workers"][0]["pid"], signal.SIGKILL)
            disturbed.append(_waits(batch_sizes, 1.5 * setting.seconds))
    step_s = sum(usual) / len(usual)
    lost = [sum(waits) - len(waits) * step_s for waits in disturbed]
    return [
        Finding("longest wait for a batch, as usual", max(usual), "{:.2f} s"),
        Finding(f"longest wait for a batch, over {_KILLS} kills", max(map(max, disturbed)), "{:.2f} s", maximum=2),
        Finding("time lost in all to one kill, median", median(lost), "{:.2f} s", maximum=2),
    ]


def _beside_a_stalled_trainer(setting: Setting, title: str, stop: bool, **stream_options: int) -> list[Finding]:
    memory: dict[str, list[float]] = {"alone": [], "beside": []}

    with setting.imagenet(memory=f"{_MEMORY_MB}MB") as served:

        def rate(case: str) -> float:
            found = imagenet_rate(served.address, setting.seconds)
            memory[case].append(meter.pss_mb(meter.family(served.pid)))
            return found

        def beside() -> float:
            with trainer.start("stall", served.address, "imagenet", seed=1, **stream_options) as other:
                other.expect("ready")
                if stop:
                    os.kill(other.pid, signal.SIGSTOP)
                return rate("beside")

        findings = compare(lambda: rate("alone"), beside, title, minimum=0.9)
    growth = max(memory["beside"]) - memory["alone"][0]
    return [
        *findings,
        Finding(f"growth of the daemon's PSS, with --memory {_MEMORY_MB}MB", growth, "{:,.0f} MB", maximum=_MEMORY_MB),
    ]


def paused(setting: Setting) -> list[Finding]:
    """What a trainer that is frozen by SIGSTOP, with requests open, costs another."""
    return _beside_a_stalled_trainer(setting, "beside a stopped trainer", stop=True)


def greedy(setting: Setting) -> list[Finding]:
    """What a trainer that sets a huge prefetch, and takes one batch, costs another."""
    return _beside_a_stalled_trainer(setting, f"beside prefetch={_HUGE_PREFETCH}", stop=False, prefetch=_HUGE_PREFETCH)
