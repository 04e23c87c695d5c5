"""NVIDIA DALI's CPU operators on boxes and masks. The SSD crop is chosen first, and only it is decoded."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nvidia.dali import fn, types

from benchmarks.peers.dali_pipeline import normalize, sizes_from
from benchmarks.peers.inputs import images_and_masks
from benchmarks.workloads import SEGMENT_SIDES, WORKLOADS


def _ssd(root: Path) -> tuple[Any, ...]:
    data, boxes, labels = fn.readers.coco(
        file_root=str(root / "train"),
        annotations_file=str(root / "annotations" / "instances_train.json"),
        ratio=True,
        ltrb=True,
        random_shuffle=True,
    )
    anchor, shape, boxes, labels = fn.random_bbox_crop(
        boxes,
        labels,
        thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
        allow_no_crop=True,
        scaling=[0.3, 1.0],
        aspect_ratio=[0.5, 2.0],
        num_attempts=40,
        bbox_layout="xyXY",
    )
    image = fn.resize(fn.decoders.image_slice(data, anchor, shape), size=[WORKLOADS["ssd"].side] * 2)
    ranges = {"brightness": [0.875, 1.125], "contrast": [0.5, 1.5], "saturation": [0.5, 1.5], "hue": [-18, 18]}
    image = fn.color_twist(image, **{name: fn.random.uniform(range=span) for name, span in ranges.items()})
    flip = fn.random.coin_flip()
    return normalize(image, mirror=flip), fn.bb_flip(boxes, ltrb=True, horizontal=flip), labels


def _segment(root: Path) -> tuple[Any, ...]:
    # Two readers stay in step only if the files are shuffled beforehand.
    pairs = images_and_masks(root)
    random.Random(0).shuffle(pairs)
    image_data, mask_data = (fn.readers.file(files=list(files))[0] for files in zip(*pairs, strict=True))
    side = fn.random.uniform(range=list(SEGMENT_SIDES))
    window = {
        "crop": [WORKLOADS["segment"].side] * 2,
        "crop_pos_x": fn.random.uniform(range=[0, 1]),
        "crop_pos_y": fn.random.uniform(range=[0, 1]),
        "mirror": fn.random.coin_flip(),
        "out_of_bounds_policy": "pad",
    }
    image = fn.resize(fn.decoders.image(image_data), resize_shorter=side)
    mask = fn.decoders.image(mask_data, output_type=types.GRAY)
    mask = fn.resize(mask, resize_shorter=side, interp_type=types.INTERP_NN, antialias=False)
    return normalize(image, **window), fn.crop_mirror_normalize(mask, dtype=types.UINT8, fill_values=255, **window)


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    return sizes_from(lambda: {"ssd": _ssd, "segment": _segment}[workload](root), workload)
