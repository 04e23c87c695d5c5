"""Python steps and sources that misbehave on purpose. A record's first pixel holds its number."""

import os
import signal
import time
from pathlib import Path

import msgpack
import numpy as np
from PIL import Image


def crash(image, rng, on):
    if image[0, 0, 0] == on:
        os.kill(os.getpid(), signal.SIGKILL)
    return image


def hang(image, rng, on):
    if image[0, 0, 0] == on:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(1000)
    return image


def fail(image, rng, on):
    if image[0, 0, 0] == on:
        raise KeyError("no such luck")
    return image


def spoil(image, rng):
    """The worker finishes its chunk, and crashes while it replies."""
    msgpack.packb = None
    return image


def dawdle(image, rng, seconds):
    time.sleep(float(os.environ.get("DAWDLE_S", seconds)))
    return image + rng.integers(0, 2, image.shape, np.uint8)


class Noisy:
    """A dataset with no `targets`, which draws from NumPy's global generator."""

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return np.random.rand(4, 4, 3).astype(np.float32), index % 2


class Crashing:
    """Twelve pictures that are filled with their number. Reading the one with 5 kills the worker."""

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return crash(np.full((8, 8, 3), index, np.uint8), None, on=5), 0


class FromFiles:
    """Lists nothing when it is built, and opens a file for each item."""

    def __init__(self, folder):
        self._folder = folder

    def __len__(self):
        return 21

    def __getitem__(self, index):
        return np.asarray(Image.open(f"{self._folder}/class{index // 7:03}/{index:05}.png")), index // 7


if (refusal := os.environ.get("REFUSE_IF")) and Path(refusal).exists():
    raise RuntimeError("told not to start")
