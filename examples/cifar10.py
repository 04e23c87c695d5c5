"""TensorFlow's CIFAR-10 tutorial on a daemon: distortions, a prefetch queue, staircase decay and averaged weights.

python examples/cifar10.py FOLDER    # data_batch_1.bin to data_batch_5.bin, and test_batch.bin
"""

import argparse
import itertools
import sys
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import queuesvc
from queuesvc.toolbox import queues, train

Floats = NDArray[np.float32]
Labels = NDArray[np.int32]
BATCH_SIZE = 128
LEARNING_RATE, DECAY_RATE, STAIRS = 0.2, 0.5, 3
WEIGHT_DECAY = 0.001
AVERAGE_DECAY = 0.9999

# One layer of 6 x 6 filters at stride 3 gives a 7 x 7 feature map, which is pooled to 3 x 3 for a linear classifier.
KERNEL, STRIDE, PLACES, FILTERS, CLASSES = 6, 3, 7, 64, 10
PATCH = KERNEL * KERNEL * 3
POOL_ROWS = np.array([[abs(place - centre) <= 1 for place in range(PLACES)] for centre in (1, 3, 5)], np.float32) / 3
POOL = np.kron(POOL_ROWS, POOL_ROWS)


def initial_weights(rng: np.random.Generator) -> list[Floats]:
    return [
        rng.standard_normal((PATCH, FILTERS), np.float32) * (2 / PATCH) ** 0.5,
        np.zeros(FILTERS, np.float32),
        np.zeros((len(POOL) * FILTERS, CLASSES), np.float32),
        np.zeros(CLASSES, np.float32),
    ]


def forward(weights: list[Floats], images: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The patches, the filters' responses, the pooled features and the logits."""
    w1, b1, w2, b2 = weights
    windows = sliding_window_view(images, (1, KERNEL, KERNEL, 3))[:, ::STRIDE, ::STRIDE]
    patches = windows.reshape(-1, PATCH)
    responses = np.maximum(patches @ w1 + b1, 0)
    features = (POOL @ responses.reshape(len(images), -1, FILTERS)).reshape(len(images), -1)
    return patches, responses, features, features @ w2 + b2


def loss_and_gradients(weights: list[Floats], images: Floats, labels: Labels) -> tuple[float, list[Floats]]:
    """The mean cross-entropy, and its gradients with weight decay added."""
    patches, responses, features, logits = forward(weights, images)
    logits = logits - logits.max(1, keepdims=True)
    log_chances = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    targets = np.eye(CLASSES, dtype=np.float32)[labels] / len(labels)
    d_logits = np.exp(log_chances) / len(labels) - targets
    d_features = (d_logits @ weights[2].T).reshape(len(images), -1, FILTERS)
    d_responses = (POOL.T @ d_features).reshape(-1, FILTERS) * (responses > 0)
    gradients = [patches.T @ d_responses, d_responses.sum(0), features.T @ d_logits, d_logits.sum(0)]
    return -(targets * log_chances).sum(), [g + WEIGHT_DECAY * w for g, w in zip(gradients, weights, strict=True)]


def fit(stream: Iterable[tuple[Floats, Labels]], steps: int, seed: int) -> tuple[list[Floats], list[Floats]]:
    """The last weights, and their moving averages."""
    weights = initial_weights(np.random.default_rng(seed))
    optimizer = train.GradientDescentOptimizer(
        lambda step: train.exponential_decay(LEARNING_RATE, step, steps / STAIRS, DECAY_RATE, staircase=True)
    )
    weight_averages = train.ExponentialMovingAverage(AVERAGE_DECAY, lambda: optimizer.global_step)
    weight_averages.apply(weights)
    loss_average = train.ExponentialMovingAverage(0.9, zero_debias=True)
    with queues.prefetch_queue(stream, capacity=2) as batches:
        for images, labels in itertools.islice(batches, steps):
            loss, gradients = loss_and_gradients(weights, images, labels)
            optimizer.apply_gradients(zip(gradients, weights, strict=True))
            weight_averages.apply(weights)
            loss_average.observe(loss=loss)
            if optimizer.global_step % 200 == 0:
                print(f"step {optimizer.global_step}: loss {loss_average.average('loss'):.3f}", flush=True)
    return weights, [weight_averages.average(w) for w in weights]


def run(folder: str, steps: int, seed: int) -> None:
    with queuesvc.serve(folder) as daemon, queuesvc.connect(daemon.address) as client:
        # The recipe is the tutorial's: a 24 x 24 crop, a flip, brightness, contrast and standardization.
        last, averaged = fit(client.stream("train", batch_size=BATCH_SIZE, recipe="cifar", seed=seed), steps, seed)
        test = client.evaluate("test", batch_size=BATCH_SIZE, recipe="cifar")
        for kind, weights in (("last", last), ("averaged", averaged)):
            correct = np.concatenate([forward(weights, images)[-1].argmax(1) == labels for images, labels in test])
            print(f"accuracy on {len(correct)} test images with the {kind} weights: {correct.mean():.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    try:
        run(**vars(parser.parse_args()))
    except queuesvc.Error as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
