"""A Python step that takes time and no CPU."""

import time
from typing import TypeVar

Image = TypeVar("Image")


def sleep(image: Image, rng: object, seconds: float) -> Image:
    time.sleep(seconds)
    return image
