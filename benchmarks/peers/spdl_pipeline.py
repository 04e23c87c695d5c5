"""SPDL: FFmpeg decodes, crops, resizes and flips on threads. It runs `imagenet` only.

As in SPDL's own ImageNet example, normalising is left to the GPU, so batches are uint8. It needs FFmpeg's libraries,
such as Debian's libavdevice59.
"""

import itertools
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import spdl.io
from spdl.pipeline import PipelineBuilder

from benchmarks.peers.inputs import files_and_labels
from benchmarks.workloads import CORES, WORKLOADS


def _random_filters(side: int) -> str:
    """FFmpeg works the crop out from the picture's size. One that would not fit is clipped, not drawn again."""
    area, ratio = random.uniform(0.08, 1), math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
    width, height = f"min(iw,sqrt(iw*ih*{area * ratio}))", f"min(ih,sqrt(iw*ih*{area / ratio}))"
    crop = f"crop=w='{width}':h='{height}':x=(iw-ow)*{random.random():f}:y=(ih-oh)*{random.random():f}"
    flip = ["hflip"] if random.random() < 0.5 else []
    return ",".join([crop, f"scale={side}:{side}:flags=bilinear", *flip, "format=pix_fmts=rgb24"])


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    job, (files, _) = WORKLOADS[workload], files_and_labels(root)

    def decode(path: str) -> Any:
        return spdl.io.decode_packets(spdl.io.demux_image(path), filter_desc=_random_filters(job.side))

    pipeline = (
        PipelineBuilder()
        .add_source(itertools.chain.from_iterable(random.sample(files, len(files)) for _ in itertools.count()))
        .pipe(decode, concurrency=2 * CORES)
        .aggregate(job.batch_size)
        .pipe(lambda frames: spdl.io.to_numpy(spdl.io.convert_frames(frames)))
        .add_sink(3)
        .build(num_threads=2 * CORES, max_failures=0)
    )
    with pipeline.auto_stop():
        yield from map(len, pipeline)
