"""A small convolutional classifier in plain NumPy, trained with Adam."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from queuesvc._base.types import Array

SIDE = 32
_CHANNELS = (3, 24, 32, 64)  # Each convolution is 3 x 3, and halves the sides.


class Model:
    """Takes float32 images of shape (n, SIDE, SIDE, 3)."""

    def __init__(self, classes: int) -> None:
        rng = np.random.default_rng(0)
        shapes = [(9 * inputs, outputs) for inputs, outputs in pairwise(_CHANNELS)]
        self.weights = [rng.standard_normal(shape, np.float32) * (1 / shape[0]) ** 0.5 for shape in shapes]
        self.weights.append(np.zeros(((SIDE >> len(shapes)) ** 2 * _CHANNELS[-1], classes), np.float32))
        self.biases = [np.zeros(weight.shape[1], np.float32) for weight in self.weights]
        self._moments = [np.zeros((2, *value.shape), np.float32) for value in (*self.weights, *self.biases)]
        self._steps = 0

    def predict(self, images: Array) -> Array:
        return self._forward(images)[1][-1].argmax(axis=1)

    def learn(self, images: Array, labels: Array, rate: float) -> float:
        """Take one step, and return the loss before it."""
        loss, gradients = self.gradients(images, labels)
        self._steps += 1
        rate *= (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        for value, gradient, (mean, square) in zip(
            (*self.weights, *self.biases), gradients, self._moments, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            value -= rate * mean / (np.sqrt(square) + 1e-8)
        return loss

    def gradients(self, images: Array, labels: Array) -> tuple[float, list[Array]]:
        """The mean cross-entropy, and its gradient for each weight and then each bias."""
        inputs, outputs = self._forward(images)
        scores, rows = outputs[-1] - outputs[-1].max(axis=1, keepdims=True), np.arange(len(labels))
        scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
        error = np.exp(scores)
        error[rows, labels] -= 1
        error /= len(labels)
        of_weights, of_biases = [], []
        for layer in reversed(range(len(inputs))):
            of_weights.append(inputs[layer].T @ error)
            of_biases.append(error.sum(axis=0))
            if layer:
                error, below = error @ self.weights[layer].T, outputs[layer - 1]
                error = error.reshape(below.shape) if layer == len(inputs) - 1 else _fold(error, below.shape)
                error = (error * (below > 0)).reshape(-1, below.shape[-1])
        return -float(scores[rows, labels].mean()), [*reversed(of_weights), *reversed(of_biases)]

    def _forward(self, images: Array) -> tuple[list[Array], list[Array]]:
        """For each layer, the matrix that its weights multiply, and its output."""
        inputs, outputs = [], []
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            count, side = len(images), images.shape[1] // 2
            inputs.append(_unfold(images))
            images = np.maximum(inputs[-1] @ weight + bias, 0).reshape(count, side, side, -1)
            outputs.append(images)
        inputs.append(images.reshape(len(images), -1))
        return inputs, [*outputs, inputs[-1] @ self.weights[-1] + self.biases[-1]]


def _unfold(images: Array) -> Array:
    """Every second 3 x 3 patch as a row, so that a convolution is one matrix product."""
    padded = np.pad(images, ((0, 0), (0, 1), (0, 1), (0, 0)))
    patches = sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::2, ::2]
    return patches.transpose(0, 1, 2, 4, 5, 3).reshape(-1, 9 * images.shape[-1])


def _fold(rows: Array, shape: tuple[int, ...]) -> Array:
    """The transpose of `_unfold`: each row is added to the pixels of its patch."""
    count, side, _, channels = shape
    patches = rows.reshape(count, side // 2, side // 2, 3, 3, channels)
    padded = np.zeros((count, side + 1, side + 1, channels), rows.dtype)
    for y, x in np.ndindex(3, 3):
        padded[:, y : y + side : 2, x : x + side : 2] += patches[:, :, :, y, x]
    return padded[:, :side, :side]
