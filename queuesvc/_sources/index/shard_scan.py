"""Indexes each shard by itself: from the store if it was indexed before, and otherwise in parallel processes.

Run as a program, this module is such a process. It scans the shards that it is sent until its socket closes.
"""

import contextlib
import hashlib
import importlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from queuesvc._base import errors, launch
from queuesvc._base.system import die_with_parent, usable_cpus
from queuesvc._base.types import JsonDict
from queuesvc._sources.index.shard_index import ShardIndex, ShardIndexBuilder
from queuesvc._sources.index.shard_store import EntryKey
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.scan_context import ScanContext
from queuesvc._storage import Storage
from queuesvc._storage.base import UNSURE

MIN_PARALLEL_BYTES = 64 * 2**20
"""Less than this is scanned in about the time that processes take to start."""
_MODULE = "queuesvc._sources.index.shard_scan"
_DONE, _FAILED = b"done", b"failed"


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


def _scan(scanner: Scanner, jobs: dict[int, ShardJob]) -> Generator[tuple[int, bytes]]:
    """Each job's number and encoded index, as soon as it is done."""
    processes = min(usable_cpus(), len(jobs))
    if processes > 1 and sum(job.shard.size for job in jobs.values()) >= MIN_PARALLEL_BYTES:
        yield from _scan_in_processes(scanner, jobs, processes)
    else:
        for number, job in jobs.items():
            yield number, scanner(job).to_bytes()


def _scan_in_processes(scanner: Scanner, jobs: dict[int, ShardJob], count: int) -> Iterator[tuple[int, bytes]]:
    copies = {job.shard.copy[0] for job in jobs.values() if job.shard.copy}
    waiting = list(reversed(jobs))
    processes: dict[Connection, subprocess.Popen[bytes]] = {}
    running: dict[Connection, int] = {}

    def assign(connection: Connection) -> None:
        running[connection] = waiting.pop()
        with contextlib.suppress(OSError):  # a dead process shows when its result is read
            connection.send_bytes(_request(scanner, jobs[running[connection]]))

    try:
        for _ in range(count):
            ours, theirs = socket.socketpair()
            with ours, theirs:
                process = launch.start_module(_MODULE, str(theirs.fileno()), pass_fds=(theirs.fileno(), *copies))
                connection = Connection(ours.detach())
            processes[connection] = process
            assign(connection)
        while running:
            for ready in wait(list(running)):
                assert isinstance(ready, Connection)
                number = running.pop(ready)
                encoded = _result(ready, processes[ready], jobs[number])
                if waiting:
                    assign(ready)
                yield number, encoded
    finally:
        for connection in processes:
            connection.close()
        launch.stop(list(processes.values()), 0, 1)


def _request(scanner: Scanner, job: ShardJob) -> bytes:
    files = [file and (file.location, file.stamp, file.copy) for file in (job.shard, job.side_file)]
    return json.dumps([scanner.__module__, scanner.__name__, job.name, job.settings, *files]).encode()


def _result(connection: Connection, process: subprocess.Popen[bytes], job: ShardJob) -> bytes:
    try:
        status, content = connection.recv_bytes(), connection.recv_bytes()
    except (EOFError, OSError):
        ending = launch.how_it_ended(process.wait())
        raise errors.Error(f"the process that was indexing {job.shard.location!r} {ending}") from None
    if status == _FAILED:
        kind, message = json.loads(content)
        raise getattr(errors, kind)(message)
    return content


def _serve(connection: Connection) -> None:
    storage = Storage()

    def reopen(location: str, stamp: list[int], copy: Any) -> Shard:
        return Shard(-1, location, (stamp[0], stamp[1]), storage, copy and tuple(copy))

    while True:
        module, function, name, settings, shard, side_file = json.loads(connection.recv_bytes())
        scanner: Scanner = getattr(importlib.import_module(module), function)
        try:
            job = ShardJob(name, reopen(*shard), settings, side_file and reopen(*side_file))
            status, content = _DONE, scanner(job).to_bytes()
        except errors.Error as error:
            public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
            status, content = _FAILED, json.dumps([public.__name__, str(error)]).encode()
        connection.send_bytes(status)
        connection.send_bytes(content)


if __name__ == "__main__":
    die_with_parent()
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
