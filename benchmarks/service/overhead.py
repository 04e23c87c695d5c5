"""What the daemon costs besides its workers."""

import math
import time
from functools import partial

import numpy as np

import queuesvc
from benchmarks import layout, meter, trainer
from benchmarks.processes import daemon
from benchmarks.service.base import Finding, Setting, imagenet_stream

# ResNet-50 on one A100.
_ACCELERATOR_IMAGES_PER_S = 2000
_IMAGE_SHAPE = (224, 224, 3)
_FACENET_RECORDS, _FACENET_BATCH, _FACENET_EPOCH_STEPS = 428_268, 90, 1000


def _imagenet_figures(setting: Setting, seconds: float) -> meter.Figures:
    with setting.imagenet() as served, imagenet_stream(served.address) as (client, batch_sizes):
        return meter.measure(batch_sizes, seconds, lambda: trainer.roles(client))


def shares(setting: Setting) -> list[Finding]:
    """The collector's and the producer's share of all CPU, on imagenet with no cache."""
    figures = _imagenet_figures(setting, 4 * setting.seconds)
    central = figures["collector_cpu_us"] + figures["producer_cpu_us"]
    roles = ("workers", "collector", "producer", "trainer")
    return [
        *(Finding(f"{role}: CPU an image", figures[f"{role}_cpu_us"], "{:,.1f} µs") for role in roles),
        Finding("collector and producer, of all CPU", central / figures["cpu_us"], "{:.2%}"),
    ]


def ceiling(setting: Setting) -> list[Finding]:
    """What one core of the collector can deliver, when workers only copy 224 x 224 x 3 arrays."""
    source = setting.scratch / "images.npy"
    np.save(source, np.random.default_rng(0).integers(0, 256, (1024, *_IMAGE_SHAPE), np.uint8))
    worker_rate = 1e6 / _imagenet_figures(setting, 2 * setting.seconds)["workers_cpu_us"]
    findings = [Finding("imagenet images a second of worker CPU, with no cache", worker_rate)]
    with daemon(source, recipe="raw", cache=0) as served:
        for way, shared_memory in (("TCP", False), ("shared memory", True)):
            with queuesvc.connect(served.address, shared_memory=shared_memory) as client:
                batch_sizes = (len(images) for images, _ in client.stream(batch_size=64, dtype="uint8"))
                figures = meter.measure(batch_sizes, 2 * setting.seconds, partial(trainer.roles, client))
            rate = 1e6 / figures["collector_cpu_us"]
            accelerators = f"accelerators that it feeds, at {_ACCELERATOR_IMAGES_PER_S:,} images a second each"
            findings += [
                Finding(f"{way}: images a second, with all processes on these cores", figures["images_per_s"]),
                Finding(f"{way}: images a second of collector CPU", rate),
                Finding(f"{way}: bytes a second of collector CPU", rate * math.prod(_IMAGE_SHAPE) / 1e9, "{:.2f} GB"),
                Finding(f"{way}: imagenet workers that one collector core keeps up with", rate / worker_rate),
                Finding(f"{way}: {accelerators}", rate / _ACCELERATOR_IMAGES_PER_S, "{:.1f}"),
            ]
    return findings


def idle(setting: Setting) -> list[Finding]:
    """The CPU of a daemon and its children, first alone, then with a trainer that has stopped taking batches."""

    def share_of_a_core(pid: int) -> float:
        time.sleep(setting.seconds)
        processes = meter.family(pid)
        before, start = meter.cpu_s(processes), time.perf_counter()
        time.sleep(3 * setting.seconds)
        return (meter.cpu_s(processes) - before) / (time.perf_counter() - start)

    with setting.imagenet() as served:
        alone = share_of_a_core(served.pid)
        with imagenet_stream(served.address) as (_, batch_sizes):
            next(batch_sizes)
            waiting = share_of_a_core(served.pid)
    return [
        Finding("of a core, with no trainer", alone, "{:.2%}", maximum=0.01),
        Finding("of a core, with a trainer that takes nothing", waiting, "{:.2%}", maximum=0.01),
    ]


def _facenet_keys(setting: Setting) -> list[str]:
    """As many paths as FaceNet trains on, which reach the few real pictures through links to their folder."""
    folder = setting.files.folder("faces-jpg")
    names = [path.relative_to(folder).as_posix() for path in layout.pictures(folder)]
    for link in range(math.ceil(_FACENET_RECORDS / len(names))):
        (setting.scratch / f"link{link}").symlink_to(folder)
    return [f"link{index // len(names)}/{names[index % len(names)]}" for index in range(_FACENET_RECORDS)]


def facenet(setting: Setting) -> list[Finding]:
    """One of FaceNet's epochs at its real size: 90,000 paths out of 428,268, in one enqueue_many."""
    keys, labels = np.array(_facenet_keys(setting)), np.arange(_FACENET_RECORDS) // 40
    manifest = setting.scratch / "faces.csv"
    manifest.write_text("path,label\n" + "".join(f"{key},{label}\n" for key, label in zip(keys, labels, strict=True)))
    rows = np.random.default_rng(0).permutation(_FACENET_RECORDS)[: _FACENET_BATCH * _FACENET_EPOCH_STEPS, None]
    paths, labels, controls = keys[rows], labels[rows], np.full(rows.shape, queuesvc.RANDOM_CROP | queuesvc.RANDOM_FLIP)
    with daemon(manifest, recipe="facenet", size=160) as served, queuesvc.connect(served.address) as client:
        queue = client.input_queue("train", recipe="facenet", size=160)
        start = time.perf_counter()
        queue.enqueue_many(paths, labels, controls)
        enqueued = time.perf_counter()
        queue.dequeue_many(_FACENET_BATCH)
        return [
            Finding("first start, with indexing", served.ready_s, "{:.2f} s"),
            Finding("enqueue_many returns after", enqueued - start, "{:.3f} s", maximum=1),
            Finding("the first batch follows after", time.perf_counter() - enqueued, "{:.3f} s", maximum=2),
        ]
