"""Slow storage, network latency, and replicas."""

import contextlib
import sys
from functools import partial
from pathlib import Path

import queuesvc
from benchmarks import meter
from benchmarks.processes import REPO, BenchmarkError, Program, build_shim, daemon
from benchmarks.service.base import Finding, Setting, compare, imagenet_rate

_READ_DELAY_MS, _NETWORK_DELAY_MS, _REPLICAS = 5, 20, 4
_SLEEPING_DAEMON = """
[datasets.train]
path = "faces"
recipe = "sleeping"

[recipes.sleeping]
steps = [
  { op = "center_crop", size = 32 },
  { op = "python", call = "benchmarks.service.sleeping_step:sleep", args = { seconds = 0.01 } },
]
"""


def slow_reads_environment(folder: Path, delay_ms: float, scratch: Path) -> dict[str, str]:
    """The variables under which a program's reads in `folder` are delayed, and counted in `scratch`/reads."""
    return {
        "LD_PRELOAD": str(build_shim(Path(__file__).with_name("slow_reads.c"), scratch)),
        "SLOW_READS_UNDER": f"{folder.resolve()}/",
        "SLOW_READS_US": str(round(delay_ms * 1000)),
        "SLOW_READS_TALLY": str(scratch / "reads"),
    }


def slow_reads(setting: Setting) -> list[Finding]:
    """imagenet with no cache, when every read call on a picture takes 5 ms longer."""
    env = slow_reads_environment(setting.files.folder("imagenet"), _READ_DELAY_MS, setting.scratch)
    with setting.imagenet() as fast, setting.imagenet(env=env) as slow:
        rates = [partial(imagenet_rate, served.address, setting.seconds) for served in (fast, slow)]
        findings = compare(rates[0], rates[1], f"with {_READ_DELAY_MS} ms added to every read", minimum=0.8)
        with queuesvc.connect(slow.address) as client:
            samples = client.status()["samples_computed"]
    reads = Path(env["SLOW_READS_TALLY"]).stat().st_size
    if reads < samples:
        raise BenchmarkError(f"only {reads} reads were slowed for {samples} images: the shim misses the daemon's calls")
    return [*findings, Finding("slowed reads an image", reads / samples, "{:.2f}")]


def latency(setting: Setting) -> list[Finding]:
    """imagenet with no cache through a relay that adds 20 ms each way, against the same relay with no delay."""

    def rate(address: str, delay_ms: float) -> float:
        with Program(sys.executable, "-m", "benchmarks.relay", address, "--delay-ms", delay_ms) as relay:
            return imagenet_rate(relay.expect("ready"), setting.seconds, shared_memory=False)

    with setting.imagenet() as served:
        near, far = partial(rate, served.address, 0), partial(rate, served.address, _NETWORK_DELAY_MS)
        return compare(near, far, f"with {_NETWORK_DELAY_MS} ms added each way", minimum=0.9)


def replicas(setting: Setting) -> list[Finding]:
    """Four daemons against one. A step that sleeps 10 ms stands in for each having cores of its own."""

    def rate(addresses: list[str]) -> float:
        with queuesvc.connect(addresses) as client:
            batch_sizes = (len(images) for images, _ in client.stream(batch_size=32))
            return meter.measure(batch_sizes, 3 * setting.seconds)["images_per_s"]

    (setting.scratch / "faces").symlink_to(setting.files.folder("faces-jpg"))
    config = setting.scratch / "sleeping.toml"
    config.write_text(_SLEEPING_DAEMON)
    start = partial(daemon, config, env={"PYTHONPATH": str(REPO)}, workers=1, cache=0)
    with contextlib.ExitStack() as stack:
        addresses = [stack.enter_context(start()).address for _ in range(_REPLICAS)]
        one, four = rate(addresses[:1]), rate(addresses)
    return [
        Finding("images a second, one daemon", one),
        Finding("images a second, four daemons", four),
        Finding("ratio", four / one, "{:.2f}x", minimum=3.6),
    ]
