"""The `transform` target: the matrix from the upright picture to the sample."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from queuesvc._decoders.origin import Origin
from queuesvc._sample.parts import SampleParts, Values
from queuesvc_workers.transforms.targets.base import UNKNOWN, Matrix, Target, affine, compose


class Transform(Target):
    stackable = True

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self.matrix = affine()

    def move(self, matrix: Matrix, size: tuple[int, int]) -> None:
        super().move(matrix, size)
        self.matrix = compose(self.matrix, matrix)

    def join(self, tiles: Sequence[Self]) -> None:
        self.matrix = UNKNOWN

    def finish(self) -> SampleParts:
        entries = [entry for row in self.matrix for entry in row]
        if any(isinstance(entry, np.ndarray) for entry in entries):
            entries = [*np.broadcast_arrays(*entries)]
        matrix = np.array(entries, np.float64).T + 0.0  # Adding zero turns -0.0 into 0.0.
        return {
            "transform": Values(matrix.reshape(*matrix.shape[:-1], 3, 3)),
            "source_sizes": Values(np.array(self.origin.upright_size, np.int32)),
        }
