"""Ultralytics' own training loader, with its default augmentation.

Without a cache, its mosaic takes partners from the pictures that the worker decoded last. So it decodes one JPEG for a
sample, where queuesvc decodes parts of four.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.workloads import CORES, WORKLOADS


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    # These are read on import. With albumentations at hand, it would add steps that queuesvc's preset lacks.
    settings = root.with_suffix(".ultralytics")
    settings.mkdir(exist_ok=True)
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(settings))
    sys.modules["albumentations"] = None  # type: ignore[assignment]
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset
    from ultralytics.utils import YAML

    job, names = WORKLOADS[workload], YAML.load(root / "data.yaml")["names"]
    options = get_cfg(overrides={"imgsz": job.side, "cache": variant or False})
    classes = {"names": dict(enumerate(names)), "nc": len(names), "channels": 3}
    dataset = build_yolo_dataset(options, str(root / "images" / "train"), job.batch_size, classes)
    loader = build_dataloader(dataset, job.batch_size, CORES, pin_memory=False, device="cpu")
    while True:
        for batch in loader:
            yield len(batch["img"])
