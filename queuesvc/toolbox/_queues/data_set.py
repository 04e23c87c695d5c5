"""The MNIST tutorial's in-memory batches."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._base.validation import integer
from queuesvc._order.permutation import epoch_order
from queuesvc.toolbox._random import Rng, fixed_seed

_FAKE_EXAMPLES, _FAKE_PIXELS, _FAKE_CLASSES = 10_000, 784, 10


class DataSet:
    """Batches from arrays in memory. Nothing is dropped: a batch that spans an epoch's end goes on into the next.

    uint8 images become float32 on 0..1 unless `dtype` is uint8, and `reshape` flattens (height, width, 1) images.
    Other images, and all labels, stay as they are. `one_hot` gives the form of the labels of `fake_data`.
    """

    def __init__(
        self,
        images: ArrayLike,
        labels: ArrayLike,
        fake_data: bool = False,
        one_hot: bool = False,
        dtype: DTypeLike = np.float32,
        reshape: bool = True,
        seed: Rng = None,
    ) -> None:
        self.images, self.labels = _converted(np.asarray(images), dtype, reshape), np.asarray(labels)
        if not self.images.ndim or self.images.shape[:1] != self.labels.shape[:1]:
            raise ConfigError(f"give one label for each image, not shapes {self.images.shape} and {self.labels.shape}")
        if fake_data and not len(self.images):
            self.images = np.empty((0, _FAKE_PIXELS), dtype)
            self.labels = np.empty((0, _FAKE_CLASSES), np.float32) if one_hot else np.empty(0, np.int32)
        self.num_examples = _FAKE_EXAMPLES if fake_data else len(self.images)
        self.epochs_completed = 0
        """It is late, as the original's is: an epoch counts once an example of the next has been taken."""
        self._seed = fixed_seed(seed)
        self._order = np.arange(len(self.images))
        self._cursor = 0

    def next_batch(self, batch_size: int, fake_data: bool = False, shuffle: bool = True) -> tuple[Array, Array]:
        """Exactly `batch_size` images and their labels. Fake data is ones, labelled 0."""
        left = integer("batch_size", batch_size)
        if fake_data:
            return self._fake(left)
        if left and not len(self._order):
            raise ConfigError("this DataSet has no examples; only next_batch(..., fake_data=True) works")
        taken = [self._order[:0]]
        while left:
            if self._cursor == len(self._order):
                self.epochs_completed, self._cursor = self.epochs_completed + 1, 0
            if shuffle and not self._cursor:
                self._order = epoch_order(len(self._order), self._seed, self.epochs_completed)
            taken.append(self._order[self._cursor : self._cursor + left])
            self._cursor += len(taken[-1])
            left -= len(taken[-1])
        rows = np.concatenate(taken)
        return self.images[rows], self.labels[rows]

    def _fake(self, n: int) -> tuple[Array, Array]:
        labels = np.zeros((n, *self.labels.shape[1:]), self.labels.dtype)
        if labels.ndim == 2 and labels.shape[1] > 1:
            labels[:, 0] = 1  # Class 0, one-hot.
        return np.ones((n, *self.images.shape[1:]), self.images.dtype), labels


def _converted(images: Array, dtype: DTypeLike, reshape: bool) -> Array:
    if np.dtype(dtype) not in (np.uint8, np.float32):
        raise ConfigError(f"dtype must be uint8 or float32, not {np.dtype(dtype)}")
    if reshape and images.ndim == 4 and images.shape[3] == 1:
        images = images.reshape(len(images), images.shape[1] * images.shape[2])
    if images.dtype == np.uint8 and np.dtype(dtype) == np.float32:
        return images.astype(np.float32) * np.float32(1 / 255)
    return images
