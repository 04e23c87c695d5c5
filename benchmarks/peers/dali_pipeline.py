"""NVIDIA DALI's CPU operators, with its decoders that skip what a crop does not need."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nvidia.dali import fn, pipeline_def, types

from benchmarks.peers.inputs import files_and_labels
from benchmarks.workloads import CORES, MEAN, STD, WORKLOADS


def normalize(image: Any, **options: Any) -> Any:
    mean, std = [255 * value for value in MEAN], [255 * value for value in STD]
    return fn.crop_mirror_normalize(image, mean=mean, std=std, **options)


def sizes_from(graph: Callable[[], tuple[Any, ...]], workload: str, **options: Any) -> Iterator[int]:
    pipeline = pipeline_def(batch_size=WORKLOADS[workload].batch_size, num_threads=CORES, device_id=None, **options)(
        graph
    )()
    pipeline.build()
    while True:
        yield len(pipeline.run()[0])


def _imagenet(data: Any) -> Any:
    crop = fn.decoders.image_random_crop(data, random_area=[0.08, 1.0], random_aspect_ratio=[0.75, 1.33])
    image = fn.resize(crop, size=[224, 224], interp_type=types.INTERP_LINEAR, antialias=True)
    return normalize(image, mirror=fn.random.coin_flip())


def _random_window() -> dict[str, Any]:
    x, y = fn.random.uniform(range=[0, 1]), fn.random.uniform(range=[0, 1])
    return {"crop": [160, 160], "crop_pos_x": x, "crop_pos_y": y}


def _standardize(image: Any, **window: Any) -> Any:
    flip = fn.random.coin_flip()
    return fn.crop_mirror_normalize(image, mean=[127.5], std=[128.0], mirror=flip, output_layout="HWC", **window)


def _facenet(data: Any) -> Any:
    return _standardize(fn.decoders.image_crop(data, **_random_window()))


def _facenet_rotate(data: Any) -> Any:
    # DALI has no bicubic rotation. Bilinear is cheaper, so this favours the peer.
    image = fn.rotate(fn.decoders.image(data), angle=fn.random.uniform(range=[-10, 10]), keep_size=True, fill_value=0)
    return _standardize(image, **_random_window())


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    prepare = {"imagenet": _imagenet, "facenet": _facenet, "facenet-rotate": _facenet_rotate}[workload]

    def graph() -> tuple[Any, Any]:
        files, labels = files_and_labels(root)
        data, label = fn.readers.file(files=files, labels=labels, random_shuffle=True)
        return prepare(data), label

    return sizes_from(graph, workload)
