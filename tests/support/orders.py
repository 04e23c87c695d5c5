"""Datasets as the samplers see them."""

import hashlib
from dataclasses import dataclass

import numpy as np


@dataclass
class Records:
    labels: np.ndarray
    weight: np.ndarray = None
    file_numbers: np.ndarray = None

    @property
    def size(self):
        return len(self.labels)

    def column(self, name):
        return getattr(self, name)

    def files(self):
        return self.file_numbers


def pin(values):
    return hashlib.sha256(np.asarray(values, "<i8").tobytes()).hexdigest()[:16]
