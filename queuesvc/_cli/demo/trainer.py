"""The demo's trainer: an ordinary client, which knows the data only through its daemon."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from queuesvc import Batch, Client, SampleError, Stream
from queuesvc._base.types import Array, JsonDict
from queuesvc._cli.demo.console import if_slow, say
from queuesvc._cli.demo.model import SIDE, Model
from queuesvc._cli.demo.split import MAX_TRAINED, NothingToLearn, Split, choose

_BATCH_SIZE, _MAX_STEPS, _MAX_EPOCHS, _PEAK_RATE = 32, 500, 100, 0.004
_MAX_WAIT_S = 10.0  # On huge photographs or slow storage, the demo does less instead of taking longer.
_HELD_OUT_NAMES = ("val", "valid", "validation", "test")

# No flip, because the pictures may be of digits. `standardize` suits bytes and floats on any scale alike.
_FIRST: JsonDict = {"op": "decode", "min_side": 2 * SIDE}
_LAST: JsonDict = {"op": "standardize"}
_TRAINING: list[JsonDict] = [_FIRST, {"op": "random_resized_crop", "size": SIDE, "scale": [0.6, 1]}, _LAST]
_EVALUATION: list[JsonDict] = [_FIRST, {"op": "resize", "size": SIDE + 4}, {"op": "center_crop", "size": SIDE}, _LAST]


def run(client: Client) -> None:
    name, other = _datasets(client)
    try:
        with if_slow("for the labels: a Python source without `targets` is read through to learn them"):
            split = choose(client.labels(name), None if other is None else client.labels(other))
    except NothingToLearn as reason:
        size = client.describe(name).size
        say("data", f"{name!r} has {size:,} pictures")
        say("model", f"not trained: {reason}")
        with _open(client, name, np.arange(0, size, math.ceil(size / MAX_TRAINED))) as stream:
            _time_loader(stream)
        return
    held_out_name = other if other is not None and split.is_separate else name
    _print_split(split, name, held_out_name, client.describe(name).size)
    model = Model(len(split.classes))
    with _open(client, name, split.trained) as stream:
        _train(model, stream, split)
        _time_loader(stream)
    _evaluate(model, client, held_out_name, split)


def _datasets(client: Client) -> tuple[str, str | None]:
    """The dataset to train on, and one to hold out whose labels mean the same, if there is one."""
    names = sorted(client.status()["datasets"], key=lambda name: (name != "train", name.lower() in _HELD_OUT_NAMES))
    others = (other for wanted in _HELD_OUT_NAMES for other in names[1:] if other.lower() == wanted)
    classes = client.describe(names[0]).classes
    return names[0], next((other for other in others if client.describe(other).classes == classes), None)


def _print_split(split: Split, name: str, held_out_name: str, size: int) -> None:
    say("data", f"{name!r} has {size:,} pictures in {split.classes_in_all:,} classes")
    if len(split.classes) < split.classes_in_all:
        say("data", f"keeping to the {len(split.classes)} largest classes")
    held_out = f"{len(split.held_out):,} {f'of {held_out_name!r}' if split.is_separate else 'others'}"
    say("data", f"learning from {len(np.unique(split.trained)):,}, and holding out {held_out}")


def _options(indices: Array) -> dict[str, Any]:
    return {"batch_size": _BATCH_SIZE, "indices": indices, "on_error": "mask", "max_errors": len(indices)}


def _open(client: Client, name: str, indices: Array) -> Stream:
    with if_slow("for the first batch: a recipe's kernels are compiled on its first use"):
        stream = client.stream(name, recipe=_TRAINING, **_options(indices))
        next(stream)
    return stream


def _timed(batches: Iterator[Batch]) -> Iterator[tuple[Batch, float]]:
    """Each batch, with the time spent waiting for it and all before it, until that is too much."""
    waited_s, asked = 0.0, time.perf_counter()
    for batch in batches:
        waited_s += time.perf_counter() - asked
        yield batch, waited_s
        if waited_s > _MAX_WAIT_S:
            say("data", f"stopping early, after {waited_s:.0f} s of waiting for pictures")
            return
        asked = time.perf_counter()


def _good_rows(batch: Batch, split: Split, bad: set[int]) -> tuple[Array, Array]:
    """Images and the model's classes. Records that could not be used are added to `bad`."""
    bad.update(batch.indices[~batch.valid].tolist())
    return batch.images[batch.valid], np.searchsorted(split.classes, batch.labels[batch.valid])


def _report_bad(good: int, bad: set[int], which: str) -> None:
    if not good:
        raise SampleError(f"none of the {which} could be used; `queuesvc check SOURCE` gives the reasons")
    if bad:
        say("data", f"left out {len(bad):,} of the {which} as bad; `queuesvc check SOURCE` gives the reasons")


def _train(model: Model, stream: Stream, split: Split) -> None:
    steps = min(_MAX_STEPS, _MAX_EPOCHS * stream.steps_per_epoch)
    bad: set[int] = set()
    began, seen, waited_s, losses = time.perf_counter(), 0, 0.0, []
    for step, (batch, waited_s) in zip(range(1, steps + 1), _timed(stream), strict=False):
        progress = min(max(step / steps, waited_s / _MAX_WAIT_S), 1)
        images, labels = _good_rows(batch, split, bad)
        if len(labels):
            losses.append(model.learn(images, labels, _PEAK_RATE * min(10 * progress, 1.01 - progress)))
            seen += len(labels)
        if step % (steps // 5) == 0 and losses:
            say("step", f"{step:>{len(str(steps))}} of {steps}: loss {np.mean(losses):.3f}")
            losses.clear()
    _report_bad(seen, bad, "training pictures")
    elapsed_s = time.perf_counter() - began
    share = f"the NumPy model took {1 - waited_s / elapsed_s:.0%} of the time"
    say("training", f"{seen / elapsed_s:,.0f} images/s ({share})")


def _time_loader(stream: Stream) -> None:
    # The first round only uses up what was fetched ahead, which would overstate the rate.
    for duration_s in (0.5, 1.5):
        began, images = time.perf_counter(), 0
        while (elapsed_s := time.perf_counter() - began) < duration_s:
            images += int(stream.next_batch(2 * _BATCH_SIZE).valid.sum())
    _report_bad(images, set(), "pictures")
    what = f"random {SIDE} x {SIDE} crops as float32, with no model, and caches that the run has warmed"
    say("loader", f"{images / elapsed_s:,.0f} images/s ({what})")


def _evaluate(model: Model, client: Client, name: str, split: Split) -> None:
    bad: set[int] = set()
    right, counts = 0, np.zeros(len(split.classes), int)
    for batch, _ in _timed(iter(client.evaluate(name, recipe=_EVALUATION, **_options(split.held_out)))):
        images, labels = _good_rows(batch, split, bad)
        if len(labels):
            right += int((model.predict(images) == labels).sum())
            counts += np.bincount(labels, minlength=len(counts))
    total = int(counts.sum())
    _report_bad(total, bad, "held-out pictures")
    chance = f"chance is {1 / len(counts):.1%}"
    if counts.max() > 1.1 * counts.mean():
        chance += f", and always naming the largest class gives {counts.max() / total:.1%}"
    say("result", f"held-out accuracy {right / total:.1%} on {total:,} pictures; {chance}")
