"""What it costs to get finished rows from the arena into a trainer's batch."""

from functools import partial
from statistics import median

import queuesvc
from benchmarks import layout, meter, trainer
from benchmarks.processes import daemon
from benchmarks.service.base import ROUNDS, Finding, Setting
from benchmarks.workloads import WORKLOADS

_TCP, _SHARED = "TCP", "shared memory"
_CASES = [
    *((_SHARED, "float32"), (_SHARED, "uint8")),
    *((_TCP, "uint8"), (_TCP, "float16"), (_TCP, "float32"), (_TCP, "bfloat16")),
]
# A case, the one that it is set against, and the highest ratio that is allowed.
_RATIOS = [
    ((_SHARED, "uint8"), (_TCP, "uint8"), 0.35),
    ((_TCP, "float16"), (_TCP, "float32"), 1.3),
    ((_TCP, "bfloat16"), (_TCP, "float32"), 1.3),
]


def _figures(address: str, way: str, dtype: str, seconds: float) -> meter.Figures:
    with queuesvc.connect(address, shared_memory=way == _SHARED) as client:
        # One link to each picture, so that an epoch fills the cache.
        records = range(0, client.describe().size, layout.COPIES)
        stream = client.stream(batch_size=WORKLOADS["imagenet"].batch_size, dtype=dtype, indices=records)
        for _ in stream.epoch():
            pass
        return meter.measure((len(images) for images, _ in stream), seconds, partial(trainer.roles, client))


def delivery(setting: Setting) -> list[Finding]:
    """The CPU of the collector and the trainer for an image, by transport and type, on imagenet with a warm cache."""
    folder = setting.files.folder("imagenet")
    start = partial(daemon, folder, recipe="imagenet", cache=2 * layout.decoded_bytes(folder) // layout.COPIES)
    rounds: dict[tuple[str, str], list[meter.Figures]] = {case: [] for case in _CASES}
    with start() as tcp, start(ipc=True) as ipc:
        for number in range(ROUNDS):
            for way, dtype in _CASES[:: -1 if number % 2 else 1]:
                rounds[way, dtype].append(_figures((tcp if way == _TCP else ipc).address, way, dtype, setting.seconds))
    findings = [
        Finding(f"{way}, {dtype}: {role}", median(each[f"{role}_cpu_us"] for each in figures), "{:,.0f} µs")
        for (way, dtype), figures in rounds.items()
        for role in ("workers", "collector", "trainer")
    ]
    costs = {case: [each["collector_cpu_us"] + each["trainer_cpu_us"] for each in rounds[case]] for case in _CASES}
    for case, other, maximum in _RATIOS:
        ratio = median(cost / usual for cost, usual in zip(costs[case], costs[other], strict=True))
        title = f"collector and trainer: {', '.join(case)} against {', '.join(other)}"
        findings.append(Finding(title, ratio, "{:.2f}", maximum=maximum))
    return findings
