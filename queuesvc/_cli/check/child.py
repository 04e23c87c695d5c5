"""The program that reads and decodes records for `scan`. It answers for each record before it starts the next, so
whoever sees it crash or hang knows which record did that."""

import contextlib
import hashlib
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

import msgpack
import numpy as np

from queuesvc._base.errors import BadRecord, Error, StorageError
from queuesvc._base.limits import Limits
from queuesvc._base.system import die_with_parent, keep_freed_memory
from queuesvc._decoders import DecodeOptions, decode
from queuesvc._sources import attach
from queuesvc._sources.base import Source
from queuesvc._sources.python.source import PythonSource

DIGEST_BYTES = 16
READY, GOOD, BAD, FAILED = range(4)


def send(channel: Connection, message: object) -> None:
    channel.send_bytes(msgpack.packb(message, unicode_errors="surrogateescape"))


def receive(channel: Connection) -> Any:
    return msgpack.unpackb(channel.recv_bytes(), unicode_errors="surrogateescape")


def examine(source: Source, index: int, limits: Limits) -> list[Any]:
    try:
        record = source.read(index)
        pixels = decode(record.data, DecodeOptions(channels=None), limits)
    except BadRecord as error:
        return [BAD, str(error)]
    except StorageError as error:
        return [FAILED, str(error)]
    except Exception as error:
        return [BAD, f"reading it raised {type(error).__name__}: {error}"]
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        return [BAD, "some pixels are NaN or infinite"]
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    label = record.label if isinstance(record.label, int) else -1
    return [GOOD, pixels.shape[:2], label, digest.digest()[:DIGEST_BYTES]]


def serve(channel: Connection) -> None:
    setup = receive(channel)
    limits = Limits(**setup["limits"])
    try:
        sources = [attach(plain, limits) for plain in setup["datasets"]]
        for source in sources:
            if isinstance(source, PythonSource):
                source.prepare()  # not on the first record's time
    except Exception as error:
        send(channel, [FAILED, str(error) if isinstance(error, Error) else traceback.format_exc()])
        return
    send(channel, [READY])
    while True:
        dataset, start, stop = receive(channel)
        for index in range(start, stop):
            send(channel, examine(sources[dataset], index, limits))


def main() -> None:
    die_with_parent()
    keep_freed_memory()
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv.pop())))


if __name__ == "__main__":
    main()
