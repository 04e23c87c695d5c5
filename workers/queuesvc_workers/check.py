"""The worker of `queuesvc check` and of `image_sizes`: reads records, and reports their sizes, digests and faults."""

import hashlib

import numpy as np

from queuesvc._base import system
from queuesvc._base.errors import BadRecord, StorageError
from queuesvc._base.limits import Limits
from queuesvc._base.seeding import call_seeded
from queuesvc._base.types import Array
from queuesvc._decoders import DecodeOptions, decode
from queuesvc._decoders.origin import read_origin
from queuesvc._sources import attach
from queuesvc._sources.base import Record, Source
from queuesvc._wire import children as wire
from queuesvc_workers.runtime.program import Inbox, WorkerStatus, run_program


class Checker:
    def __init__(self, setup: wire.Setup, status: WorkerStatus, inbox: Inbox) -> None:
        self._status, self._limits = status, Limits(**setup.limits)
        self._sources = [attach(plain, self._limits) for plain in setup.datasets if plain]
        for source in self._sources:
            if source.runs_user_code:
                source.prepare()  # Here, so that it does not count against the first record's timeout.

    def ready(self) -> wire.Ready:
        return wire.Ready()

    def answer(self, request: wire.Examine) -> wire.Examined | wire.Unreadable:
        count = request.stop - request.start
        sides, labels = np.zeros((count, 2), np.int32), np.full(count, -1, np.int64)
        digests, bad = np.zeros((count, wire.DIGEST_BYTES), np.uint8), []
        source = self._sources[request.dataset]
        for row, record in enumerate(range(request.start, request.stop)):
            try:
                read = self._read(source, record)
                if request.sizes_only:
                    sides[row] = read_origin(read.data, self._limits).upright_size
                else:
                    pixels, label = self._decode(read)
                    sides[row], labels[row], digests[row] = pixels.shape[:2], label, _digest(pixels)
            except StorageError as error:
                return wire.Unreadable(record, str(error))
            except BadRecord as error:
                bad.append(wire.KnownBad(record, str(error)))
            except Exception as error:
                bad.append(wire.KnownBad(record, f"reading it raised {type(error).__name__}: {error}"))
        return wire.Examined(sides, labels, digests, bad)

    def rest(self) -> None:
        """It reads nothing ahead."""

    def _read(self, source: Source, index: int) -> Record:
        self._status.show(wire.COMPUTING if source.runs_user_code else wire.READING, index)
        record = call_seeded(index, source.read, index) if source.runs_user_code else source.read(index)
        self._status.show(wire.COMPUTING, index)
        return record

    def _decode(self, record: Record) -> tuple[Array, int]:
        pixels = decode(record.data, DecodeOptions(channels=None), self._limits)
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise BadRecord("some pixels are NaN or infinite")
        return pixels, record.label if isinstance(record.label, int) else -1


def _digest(pixels: Array) -> Array:
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    return np.frombuffer(digest.digest(), np.uint8, wire.DIGEST_BYTES)


if __name__ == "__main__":
    system.keep_freed_memory()
    run_program(Checker)
