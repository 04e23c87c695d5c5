"""FaceNet's softmax training loop, then LFW verification with flipped pairs, through one daemon's input queues.

    python examples/facenet.py FACES LFW PAIRS    # a folder for each person, LFW's folder, and its pairs.txt

People who are in the pairs are left out of training. The model is tiny: this shows the loop, not face recognition.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import queuesvc
from queuesvc.toolbox import facenet, queues, train

Floats = NDArray[np.float32]
IMAGE_SIZE, BATCH_SIZE, EPOCH_SIZE = 112, 90, 10
SHRUNK, EMBEDDING = 28, 128
FOLDS = 10


def shrink(images: Floats) -> Floats:
    """Gray 28 x 28 pictures of about unit length, flattened."""
    cell = IMAGE_SIZE // SHRUNK
    rows = images.reshape(len(images), SHRUNK, cell, -1).mean(2)
    return rows.reshape(len(images), SHRUNK * SHRUNK, -1).mean(2) / SHRUNK


def loss_and_gradients(weights: list[Floats], images: Floats, labels: NDArray[np.int32]) -> tuple[float, list[Floats]]:
    """The cross-entropy of a classifier on top of a linear embedding."""
    projection, classifier = weights
    pixels = shrink(images)
    embeddings = pixels @ projection
    logits = embeddings @ classifier
    odds = np.exp(logits - logits.max(1, keepdims=True))
    chances, rows = odds / odds.sum(1, keepdims=True), np.arange(len(labels))
    d_logits = chances / len(labels)
    d_logits[rows, labels] -= 1 / len(labels)
    return -np.log(chances[rows, labels]).mean(), [pixels.T @ (d_logits @ classifier.T), embeddings.T @ d_logits]


def fit(
    queue: queuesvc.InputQueue, weights: list[Floats], keys: list[str], labels: list[int], args: argparse.Namespace
) -> None:
    control = facenet.RANDOM_ROTATE | facenet.RANDOM_FLIP | (facenet.RANDOM_CROP if args.random_crop else 0)
    key_array, label_array = np.array(keys), np.array(labels)
    optimizer = train.GradientDescentOptimizer(3.0)
    with queues.range_input_producer(len(keys), seed=args.seed) as index_queue:
        for epoch in range(1, args.epochs + 1):
            # An epoch is a fixed amount of work, not a pass over the data.
            indices = index_queue.dequeue_many(BATCH_SIZE * EPOCH_SIZE)
            queue.enqueue_many(key_array[indices], label_array[indices], np.full(len(indices), control))
            losses = []
            for _ in range(EPOCH_SIZE):
                images, batch_labels = queue.dequeue_many(BATCH_SIZE)
                loss, gradients = loss_and_gradients(weights, images, batch_labels)
                optimizer.apply_gradients(zip(gradients, weights, strict=True))
                losses.append(loss)
            print(f"epoch {epoch}: batches of {images.shape}, loss {np.mean(losses):.3f}", flush=True)


def read_pair_images(queue: queuesvc.InputQueue, keys: list[str]) -> Floats:
    """Each image, shrunk, and then its mirror image."""
    rows, labels, controls = facenet.evaluation_rows(keys, use_flipped_images=True)
    queue.enqueue_many(rows, labels, controls)
    pixels = np.empty((len(rows), SHRUNK * SHRUNK), np.float32)
    for start in range(0, len(rows), BATCH_SIZE):
        images, row_numbers = queue.dequeue_many(min(BATCH_SIZE, len(rows) - start))
        pixels[row_numbers] = shrink(images)
    return pixels


def verify(embeddings: Floats, same: NDArray[np.bool_]) -> str:
    """The accuracy over ten folds, each judged at the distance threshold that is best on the other nine."""
    joined = embeddings.reshape(2 * len(same), -1)  # A flipped embedding is appended to its plain one.
    joined = joined / np.linalg.norm(joined, axis=1, keepdims=True)
    distances = np.square(joined[0::2] - joined[1::2]).sum(1)
    right = (distances < np.arange(0, 4, 0.01)[:, None]) == same
    # Folds are interleaved, because a file may list all its matched pairs first.
    fold = np.arange(len(same)) % FOLDS
    scores = [right[right[:, fold != k].sum(1).argmax(), fold == k].mean() for k in np.unique(fold)]
    return f"{np.mean(scores):.1%} +- {np.std(scores):.1%}"


def write_config(path: Path, **folders: str) -> Path:
    tables = [
        f'[datasets.{name}]\npath = {json.dumps(os.path.abspath(folder), ensure_ascii=False)}\nrecipe = "facenet"\n'
        for name, folder in folders.items()
    ]
    path.write_text("\n".join(tables), encoding="utf-8")
    return path


def keys_of(paths: list[str], root: str) -> list[str]:
    """The daemon knows an image by its path from the dataset's folder."""
    return [os.path.relpath(path, root) for path in paths]


def run(args: argparse.Namespace) -> None:
    pair_paths, same = facenet.get_paths(args.lfw, facenet.read_pairs(args.pairs))
    tested = {Path(path).parent.name for path in pair_paths}
    everyone = facenet.get_dataset(args.faces)
    people = [person for person in everyone if person.name not in tested]
    paths, labels = facenet.get_image_paths_and_labels(people)
    if not paths:
        raise queuesvc.ConfigError(f"{args.faces!r} has no images of people who are not in the pairs")
    print(f"training on {len(paths)} images of {len(people)} people; {len(everyone) - len(people)} left out for LFW")

    projection = np.random.default_rng(args.seed).standard_normal((SHRUNK * SHRUNK, EMBEDDING), np.float32) * 0.2
    weights = [projection.copy(), np.zeros((EMBEDDING, len(people)), np.float32)]
    with (
        tempfile.TemporaryDirectory() as folder,
        queuesvc.serve(write_config(Path(folder, "faces.toml"), train=args.faces, lfw=args.lfw)) as daemon,
        queuesvc.connect(daemon.address) as client,
    ):
        train_queue = client.input_queue("train", size=IMAGE_SIZE, seed=args.seed)
        fit(train_queue, weights, keys_of(paths, args.faces), labels, args)
        pixels = read_pair_images(client.input_queue("lfw", size=IMAGE_SIZE), keys_of(pair_paths, args.lfw))
    for kind, matrix in (("untrained", projection), ("trained", weights[0])):
        print(f"LFW accuracy on {len(same)} pairs, {kind}: {verify(pixels @ matrix, np.array(same))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("faces", "lfw", "pairs"):
        parser.add_argument(name, metavar=name.upper())
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--random-crop", action="store_true", help="for faces aligned to a little over 112 pixels")
    parser.add_argument("--seed", type=int, default=0)
    try:
        run(parser.parse_args())
    except queuesvc.Error as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
