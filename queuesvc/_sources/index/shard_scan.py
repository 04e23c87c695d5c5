"""Indexes each shard by itself: from the store if it was indexed before, and otherwise in parallel processes."""

import contextlib
import hashlib
import importlib
import json
import os
import selectors
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base import errors, launch
from queuesvc._base.system import die_with_parent, usable_cpus
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.index.shard_index import ShardIndex, ShardIndexBuilder
from queuesvc._sources.index.shard_store import EntryKey
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.scan_context import ScanContext
from queuesvc._storage import Storage
from queuesvc._storage.base import UNSURE
from queuesvc._wire.channel import Channel, parent_channel, start_child
from queuesvc._wire.codec import Codec

MIN_PARALLEL_BYTES = 64 * 2**20
"""Less than this is scanned in about the time that processes take to start."""
_MODULE = "queuesvc._sources.index.scan_program"
_PIECE_BYTES = 1 << 18


class ShardJob(NamedTuple):
    name: str
    shard: Shard
    settings: JsonDict
    """All that the scan depends on, besides the shard. Tuples in it may arrive as lists."""
    side_file: Shard | None = None
    """A second file that the scan reads."""


class IndexedShard(NamedTuple):
    job: ShardJob
    index: ShardIndex  # type: ignore[assignment]


Scanner = Callable[[ShardJob], ShardIndexBuilder]
"""A function at the top of a module, so that another process can import it."""


def index_shards(context: ScanContext, scanner: Scanner, jobs: Sequence[ShardJob]) -> list[IndexedShard]:
    """An index for each job. What the scans warned of or ignored is passed on to the context."""
    store = context.shard_store()
    keys = [_key(context, scanner, job) for job in jobs]
    indexes = {number: index for number, key in enumerate(keys) if (index := store.find(key))}
    pending = {number: job for number, job in enumerate(jobs) if number not in indexes}
    with contextlib.closing(_scan(scanner, pending)) as results:
        for _ in context.progress(range(len(pending)), "indexing", "shards"):
            number, encoded = next(results)
            indexes[number] = store.add(keys[number], encoded)
            del encoded  # or two indexes would be in memory at once
    ordered = [IndexedShard(job, indexes[number]) for number, job in enumerate(jobs)]
    for _, index in ordered:
        for warning in index.warnings:
            context.warn(warning)
        for name, reason in index.ignored.items():
            context.ignore(name, reason)
    return ordered


def _key(context: ScanContext, scanner: Scanner, job: ShardJob) -> EntryKey:
    def digest(*facts: object) -> bytes:
        return hashlib.blake2b(json.dumps(facts, sort_keys=True).encode(), digest_size=16).digest()

    versions = [context.versions[file.location] for file in (job.shard, job.side_file) if file]
    state = os.urandom(16) if UNSURE in versions else digest(versions, job.shard.stamp)
    return EntryKey(digest(scanner.__module__, scanner.__name__, job.name, job.settings), state)


def _scan(scanner: Scanner, jobs: dict[int, ShardJob]) -> Generator[tuple[int, list[Array]]]:
    """Each job's number and encoded index, as soon as it is done."""
    processes = min(usable_cpus(), len(jobs))
    if processes > 1 and sum(job.shard.size for job in jobs.values()) >= MIN_PARALLEL_BYTES:
        yield from _scan_in_processes(scanner, jobs, processes)
    else:
        for number, job in jobs.items():
            yield number, scanner(job).encode()


@dataclass(frozen=True)
class _Request:
    job: str
    """As JSON, which carries file names that are not UTF-8."""


@dataclass(frozen=True)
class _Piece:
    """Part of an encoded index. An empty one ends it."""

    content: Array


@dataclass(frozen=True)
class _Failure:
    error_class: str
    message: str


_REQUESTS, _REPLIES = Codec([_Request]), Codec([_Piece, _Failure])


class _ScanProcess:
    def __init__(self, fds: Sequence[int]) -> None:
        self.process, self.channel = start_child(_MODULE, _REQUESTS, _REPLIES, fds)

    def start(self, scanner: Scanner, job: ShardJob) -> None:
        self._location = job.shard.location
        files = [file and (file.location, file.stamp, file.copy) for file in (job.shard, job.side_file)]
        self.channel.send(_Request(json.dumps([scanner.__module__, scanner.__name__, job.name, job.settings, *files])))

    def result(self) -> list[Array]:
        pieces: list[Array] = []
        for message in self.channel.receive_until_exit(self.process):
            if isinstance(message, _Failure):
                raise getattr(errors, message.error_class)(message.message)
            if not message.content.size:
                return pieces
            pieces.append(message.content)
        ending = launch.how_it_ended(self.process.wait())
        raise errors.Error(f"the process that was indexing {self._location!r} {ending}")


def _scan_in_processes(scanner: Scanner, jobs: dict[int, ShardJob], count: int) -> Iterator[tuple[int, list[Array]]]:
    copies = list({job.shard.copy[0] for job in jobs.values() if job.shard.copy})
    waiting = deque(jobs)
    children: list[_ScanProcess] = []
    selector = selectors.DefaultSelector()

    def start_next_job(child: _ScanProcess) -> None:
        number = waiting.popleft()
        child.start(scanner, jobs[number])
        selector.register(child.channel.connection, selectors.EVENT_READ, (child, number))

    try:
        for _ in range(count):
            children.append(_ScanProcess(copies))
            start_next_job(children[-1])
        while selector.get_map():
            for ready, _ in selector.select():
                child, number = selector.unregister(ready.fileobj).data
                pieces = child.result()
                if waiting:
                    start_next_job(child)
                yield number, pieces
                del pieces
    finally:
        selector.close()
        for child in children:
            child.channel.connection.close()
        launch.stop([child.process for child in children], 0, 1)


def _answer(request: _Request, channel: Channel, storage: Storage) -> None:
    def reopen(location: str, stamp: list[int], copy: Any) -> Shard:
        return Shard(-1, location, (stamp[0], stamp[1]), storage, copy and tuple(copy))

    module, function, name, settings, shard, side_file = json.loads(request.job)
    scanner: Scanner = getattr(importlib.import_module(module), function)
    try:
        encoded = scanner(ShardJob(name, reopen(*shard), settings, side_file and reopen(*side_file))).encode()
    except errors.Error as error:
        public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        channel.send(_Failure(public.__name__, str(error)))
        return
    for content in encoded:
        for start in range(0, len(content), _PIECE_BYTES):
            channel.send(_Piece(content[start : start + _PIECE_BYTES]))
    channel.send(_Piece(np.empty(0, np.uint8)))


def serve_scans() -> None:
    die_with_parent()
    channel, storage = parent_channel(_REPLIES, _REQUESTS), Storage()
    with contextlib.suppress(EOFError):
        while True:
            _answer(channel.receive_only(), channel, storage)
