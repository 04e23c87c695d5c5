"""webdataset in PyTorch's DataLoader, with torchvision's decoder and its v2 transforms on uint8 tensors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import webdataset
from torchvision import io
from torchvision.transforms import InterpolationMode, v2

from benchmarks.peers.inputs import sizes_forever
from benchmarks.workloads import CORES, MEAN, STD, WORKLOADS

_SHUFFLED_SAMPLES = 500


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    torch.set_num_threads(1)
    job = WORKLOADS[workload]
    crop = v2.RandomResizedCrop(job.side, (0.9, 1.0), interpolation=InterpolationMode.BICUBIC)
    transform = v2.Compose([crop, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])

    def load(members: dict[str, bytes]) -> Any:
        encoded = torch.frombuffer(bytearray(members["jpg"]), dtype=torch.uint8)
        return transform(io.decode_image(encoded, mode="RGB")), members["txt"].decode()

    shards = [str(path) for path in sorted(root.glob("*.tar"))]
    dataset = webdataset.WebDataset(shards, resampled=True, shardshuffle=False).shuffle(_SHUFFLED_SAMPLES).map(load)
    return sizes_forever(torch.utils.data.DataLoader(dataset, job.batch_size, num_workers=CORES))
