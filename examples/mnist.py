"""TensorFlow's MNIST tutorial on a daemon: `next_batch` feeds a small NumPy network.

python examples/mnist.py FOLDER    # MNIST's IDX files, plain or gzipped
"""

import argparse
import sys

import numpy as np
from numpy.typing import NDArray

import queuesvc
from queuesvc.toolbox import train

Floats = NDArray[np.float32]
PIXELS, HIDDEN, CLASSES = 28 * 28, 128, 10
BATCH_SIZE = 100
VALIDATION_SIZE = 5000


def initial_weights(rng: np.random.Generator) -> list[Floats]:
    return [
        rng.standard_normal((PIXELS, HIDDEN), np.float32) * (2 / PIXELS) ** 0.5,
        np.zeros(HIDDEN, np.float32),
        rng.standard_normal((HIDDEN, CLASSES), np.float32) * (1 / HIDDEN) ** 0.5,
        np.zeros(CLASSES, np.float32),
    ]


def forward(weights: list[Floats], images: Floats) -> tuple[Floats, Floats]:
    """The hidden layer and the logits."""
    w1, b1, w2, b2 = weights
    hidden = np.maximum(images.reshape(-1, PIXELS) @ w1 + b1, 0)
    return hidden, hidden @ w2 + b2


def gradients(weights: list[Floats], images: Floats, labels: NDArray[np.int32]) -> list[Floats]:
    """The gradients of the mean cross-entropy."""
    hidden, logits = forward(weights, images)
    odds = np.exp(logits - logits.max(1, keepdims=True))
    d_logits = (odds / odds.sum(1, keepdims=True) - np.eye(CLASSES, dtype=np.float32)[labels]) / len(labels)
    d_hidden = (d_logits @ weights[2].T) * (hidden > 0)
    return [images.reshape(-1, PIXELS).T @ d_hidden, d_hidden.sum(0), hidden.T @ d_logits, d_logits.sum(0)]


def run(folder: str, steps: int, seed: int) -> None:
    weights = initial_weights(np.random.default_rng(seed))
    optimizer = train.GradientDescentOptimizer(0.3)
    with queuesvc.serve(folder) as daemon, queuesvc.connect(daemon.address) as client:
        # The tutorial sets the first 5,000 digits aside. From a smaller set, take a fifth.
        size = client.describe().size
        held_out, rest = np.split(np.arange(size), [min(VALIDATION_SIZE, size // 5)])

        digits = client.stream(batch_size=BATCH_SIZE, indices=rest, seed=seed)
        for _ in range(steps):
            images, labels = digits.next_batch(BATCH_SIZE)
            optimizer.apply_gradients(zip(gradients(weights, images, labels), weights, strict=True))
        print(f"trained on {len(rest)} digits for {optimizer.global_step} steps, {digits.epochs_completed} epochs")

        batches = client.evaluate(batch_size=500, indices=held_out)
        correct = np.concatenate([forward(weights, images)[1].argmax(1) == labels for images, labels in batches])
    print(f"accuracy on {len(correct)} held-out digits: {correct.mean():.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    try:
        run(**vars(parser.parse_args()))
    except queuesvc.Error as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
