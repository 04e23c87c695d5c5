"""A user's program, which runs under every release: `trainer.py ADDRESS KEYS [STATES]`. Prints what it got, as JSON."""

import hashlib
import itertools
import json
import sys

import numpy as np

import queuesvc

ATTRIBUTES = ("images", "labels", "indices", "positions", "valid", "sizes", "scale", "offset", "next_position")
STREAMS = {
    "default": {"dataset": "train", "seed": 3},
    "ranks": {"dataset": "train", "rank": 1, "world_size": 3, "tail": "pad", "start": 6},
    "uint8": {"dataset": "train", "dtype": "uint8", "layout": "NCHW", "size": (16, 24)},
    "subset": {"dataset": "train", "indices": [9, 1, 4, 4, 7], "tail": "drop", "dtype": "float16"},
    "balanced": {"dataset": "train", "sampler": {"kind": "balanced"}},
    "people": {"dataset": "train", "sampler": {"kind": "people", "people": 2, "images": 2}},
    "ragged": {"dataset": "train", "recipe": "raw", "dynamic_pad": True},
    "floats": {"dataset": "train", "recipe": "halved"},
    "compressed": {"dataset": "shard"},
    "fields, masked": {"dataset": "table", "on_error": "mask", "shuffle": False},
    "fields, substituted": {"dataset": "table", "on_error": "substitute", "shuffle": False},
    "weighted": {"dataset": "table", "on_error": "mask", "sampler": {"kind": "weighted", "column": "weight"}},
}


def summary(batch):
    """The type, shape and digest of everything in a batch."""
    values = {name: getattr(batch, name) for name in ATTRIBUTES} | batch.fields
    result = {}
    for name, value in values.items():
        array = np.asarray(value)
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        result[name] = f"{array.dtype} {array.shape} {hashlib.sha256(content).hexdigest()[:16]}"
    return result


def take(batches, count=None):
    return [summary(batch) for batch in itertools.islice(batches, count)]


def error_of(call):
    try:
        call()
    except queuesvc.Error as error:
        return [type(error).__name__, getattr(error, "key", None)]
    return None


def main(address, keys, states=None):
    states = json.loads(states) if states else {}
    got = {"streams": {}, "states": {}, "resumed": {}, "datasets": {}}
    with queuesvc.connect(address, keys=keys, token="secret", timeout_s=200) as client:
        for name in ("train", "table", "shard"):
            description = client.describe(name)
            facts = [getattr(description, fact) for fact in ("name", "size", "classes", "fingerprint", "recipe")]
            got["datasets"][name] = [*facts, client.keys(name), client.labels(name).tolist()]

        for name, options in STREAMS.items():
            with client.stream(batch_size=4, **options) as stream:
                got["streams"][name] = take(stream, 4)
                got["states"][name] = stream.state_dict()
            with client.stream(batch_size=4, **options) as stream:
                stream.load_state_dict(states.get(name, got["states"][name]))
                got["resumed"][name] = take(stream, 1)

        got["evaluation"] = take(client.evaluate("train", batch_size=5, rank=1, world_size=2, tail="pad"))

        with client.input_queue("train", start=7) as queue:
            queue.enqueue_many(client.keys("train", [5, 0, 11]), labels=[7, 8, 9], controls=[0, queuesvc.FLIP, 0])
            queue.enqueue_many([[2, 3, 4]])
            queue.close()
            got["input queue"] = take([queue.dequeue_many(4), queue.dequeue_up_to(4)])

        with client.stream("table", batch_size=4, shuffle=False) as stream:
            got["errors"] = {
                "bad record": error_of(stream.next_batch),
                "dataset": error_of(lambda: client.describe("absent")),
                "recipe": error_of(lambda: client.stream("train", batch_size=1, recipe="absent")),
                "token": error_of(lambda: queuesvc.connect(address, keys=keys, token="wrong")),
                "keys": error_of(lambda: queuesvc.connect(address, token="secret")),
            }
            got["after a bad record"] = take(stream, 1)
    print(json.dumps(got | {"package": queuesvc.__file__}))


if __name__ == "__main__":
    main(*sys.argv[1:])
