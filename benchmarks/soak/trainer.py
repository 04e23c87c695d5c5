"""One trainer of the soak: `python -m benchmarks.soak.trainer KIND ADDRESS`.

It goes round the same lap of positions until a line comes on standard input, and at least once. Then it prints how
many laps gave each digest.
"""

import contextlib
import hashlib
import itertools
import json
import logging
import select
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import queuesvc
from queuesvc import Batch, Client
from queuesvc._base.types import Array

_LAP = 1200
_MOSAIC_LAP = 150


def _batches(take: Callable[[], Batch]) -> Iterator[Batch]:
    """While storage is stalled, the call is made again."""
    with contextlib.suppress(queuesvc.OutOfRange):
        while True:
            try:
                yield take()
            except queuesvc.Unavailable as error:
                if "storage does not answer" not in str(error):
                    raise


def _plain(client: Client) -> Iterator[Batch]:
    return itertools.islice(_batches(client.stream(batch_size=24, on_error="mask").next_batch), _LAP // 24)


def _twin(client: Client) -> Iterator[Batch]:
    """The positions of `_plain`, so that the two share rows."""
    stream = client.stream(batch_size=50, on_error="mask", layout="NCHW", prefetch=1)
    return itertools.islice(_batches(stream.next_batch), _LAP // 50)


def _rank(client: Client) -> Iterator[Batch]:
    options: dict[str, Any] = {"recipe": "raw", "dtype": "uint8", "on_error": "substitute", "tail": "pad"}
    stream = client.stream(batch_size=16, rank=1, world_size=2, epochs=8, dynamic_pad=True, **options)
    return _batches(stream.next_batch)


def _mosaic(client: Client) -> Iterator[Batch]:
    """Each row has four records, and as many boxes and masks as happen to be in view."""
    stream = client.stream("objects", batch_size=10, recipe="yolo", targets=["boxes", "masks"], on_error="substitute")
    return itertools.islice(_batches(stream.next_batch), _MOSAIC_LAP // 10)


def _queue(client: Client) -> Iterator[Batch]:
    with client.input_queue(recipe="facenet", size=64, on_error="mask") as queue:
        keys, rows = client.keys(), np.arange(_LAP)
        queue.enqueue_many([keys[row * 7 % len(keys)] for row in rows], rows, rows % 32)
        yield from itertools.islice(_batches(lambda: queue.dequeue_many(30)), _LAP // 30)


KINDS: dict[str, Callable[[Client], Iterator[Batch]]] = {
    "plain": _plain,
    "twin": _twin,
    "rank": _rank,
    "queue": _queue,
    "mosaic": _mosaic,
}


def _arrays(batch: Batch) -> Iterator[Array]:
    yield from (batch.images, batch.labels, batch.indices, batch.positions, batch.valid)
    for objects in batch.objects or ():
        yield np.array([len(objects["boxes"])])  # So that an object in the wrong row changes the digest.
        yield from objects.values()


def main(kind: str, address: str) -> None:
    logging.getLogger("queuesvc").setLevel(logging.ERROR)
    laps: Counter[str] = Counter()
    # Most of the trainers use the socket, so that the relay cuts messages in the middle of their rows.
    with queuesvc.connect(address, shared_memory=kind in ("plain", "rank")) as client:
        while not laps or not select.select([sys.stdin], [], [], 0)[0]:
            digest = hashlib.sha256()
            for number, batch in enumerate(KINDS[kind](client)):
                if not laps and not number:
                    # Not sooner: the first batch loads the kernel that makes floats, which would look like a leak.
                    print("started", flush=True)
                for array in _arrays(batch):
                    digest.update(array.data)
            laps[digest.hexdigest()] += 1
    print("laps", json.dumps(laps), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
