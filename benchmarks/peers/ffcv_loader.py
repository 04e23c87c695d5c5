"""FFCV, on its own file: `jpg` is encoded again at quality 90, `raw` holds pixels. It runs `imagenet` only.

As FFCV advises for ImageNet, the file has pictures of at most 500 pixels a side, and normalising is left to the GPU, so
batches are uint8. Both spare it work that queuesvc does. Most of its time goes to resizing and flipping, which is why
`raw` is not many times faster than `jpg`.

Converting is not timed. `python -m benchmarks.peers.ffcv_loader FOLDER VARIANT FILE` does it beforehand.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import RandomHorizontalFlip, ToTensor
from ffcv.writer import DatasetWriter
from torchvision.datasets import ImageFolder

from benchmarks.peers.inputs import sizes_forever
from benchmarks.workloads import CORES, WORKLOADS

_MAX_SIDE = 500


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    """`root` is the converted file."""
    image = [RandomResizedCropRGBImageDecoder((224, 224)), RandomHorizontalFlip(), ToTensor()]
    pipelines = {"image": image, "label": [IntDecoder(), ToTensor()]}
    batch_size = WORKLOADS[workload].batch_size
    return sizes_forever(
        Loader(str(root), batch_size, num_workers=CORES, order=OrderOption.RANDOM, pipelines=pipelines)
    )


def convert(folder: str, variant: str, file: str) -> None:
    fields = {
        "image": RGBImageField(write_mode=variant, max_resolution=_MAX_SIDE, jpeg_quality=90),
        "label": IntField(),
    }
    writer = DatasetWriter(f"{file}.partial", fields, num_workers=CORES)
    writer.from_indexed_dataset(ImageFolder(folder))
    os.rename(f"{file}.partial", file)
    # Otherwise gigabytes are written back during somebody's measurement.
    os.sync()


if __name__ == "__main__":
    convert(*sys.argv[1:])
    print("converted", flush=True)
