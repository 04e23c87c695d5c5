"""What the steps that need a black and a white have in common."""

from abc import abstractmethod
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.sample import Sample
from queuesvc_workers.transforms.scale_offset import UNCHANGED


def check_gray_or_rgb(step: Step, image: Canvas) -> None:
    if image.channels not in (1, 3):
        raise BadRecord(f"it has {image.channels} channels, but {step.name} needs 1 or 3")


def example_image() -> Array:
    """An image that takes every kernel's usual path, for `prepare`."""
    return np.arange(27, dtype=np.uint8).reshape(3, 3, 3)


class LevelStep(Step):
    """A step on the 256 levels beneath any scale and offset, so that it means the same before and after `normalize`.

    A float32 image is taken to run from 0 to 1, as in torchvision, or further if its values do.
    """

    @abstractmethod
    def change(self, sample: Sample[Canvas], draws: Any) -> None:
        """Like `apply`, for a sample whose image is uint8 and has no scale or offset."""

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        image = sample.image
        values = image.levels()
        scale_offset, image.scale_offset = image.scale_offset, UNCHANGED
        if values.dtype == np.uint8:
            self.change(sample, draws)
        else:
            if not np.isfinite(values).all():
                raise BadRecord(f"it has values that are not finite, which {self.name} cannot take")
            black, white = min(float(values.min()), 0.0), max(float(values.max()), 1.0)
            unit = (white - black) / 255
            image.replace(np.rint((values.astype(np.float64) - black) / unit).astype(np.uint8))
            self.change(sample, draws)
            image.replace((image.levels() * unit + black).astype(np.float32))
        image.scale_offset = scale_offset
