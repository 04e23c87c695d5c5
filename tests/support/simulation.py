"""The core in a world of its own: workers, a producer, clients and a socket that act in a seeded random order.

The arena is a list of cells. A worker scribbles over its slot when it starts, and may do so again until it is reaped;
a message is read from the arena only when the socket lets go of it. So a slot that is reused too soon shows up as a
wrong row at a client.
"""

import random
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from queuesvc._daemon.scheduler.arena import ALIGNMENT
from queuesvc._daemon.scheduler.block_queue import BLOCK_ROWS
from queuesvc._daemon.scheduler.chunks import Job, Workload
from queuesvc._daemon.scheduler.restart import Exit
from queuesvc._daemon.scheduler.scheduler import Assign, Done, Scheduler
from queuesvc._order.sharding import Sharding


def record_at(job, position):
    return (position * 7 + job.number) % 101


@dataclass
class Client:
    job: Job
    sharding: Sharding
    first: int
    total: int
    chooses_rows: bool
    stream: object = None
    opened_at_version: int = 0
    asked: int = 0
    received: list = field(default_factory=list)
    socket: deque = field(default_factory=deque)
    fetches: set = field(default_factory=set)
    unacknowledged: int = 0
    paused: bool = False


class World:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.capacity = ALIGNMENT * rng.choice([4, 16, 64, 400])
        self.scheduler = Scheduler(self.capacity, spare_bytes=rng.choice([0, self.capacity]))
        self.arena = [None] * (self.capacity // ALIGNMENT)
        self.ragged = rng.random() < 0.4
        self.stamped = rng.random() < 0.7
        self.remote = rng.random() < 0.4
        self.version = 0
        """Goes up whenever the files change."""
        self.now = 0.0
        self.numbers = iter(range(1, 10**9))
        self.workers = {worker_id: deque() for worker_id in range(rng.randint(1, 4))}
        self.dying, self.starting, self.begun = set(), set(self.workers), {}
        self.orders = deque()
        jobs = [Job(number, Workload()) for number in range(rng.randint(1, 2))]
        shardings = [Sharding(), Sharding(), Sharding(3), Sharding(2, 4)]
        self.clients = [
            Client(
                rng.choice(jobs),
                rng.choice(shardings),
                rng.choice([0, 0, 0, 4, BLOCK_ROWS - 12]),
                rng.randint(1, 60),
                rng.random() < 0.2,
            )
            for _ in range(rng.randint(1, 4))
        ]

    def cells(self, record):
        return 1 + (record % 5) ** 2 // 3 if self.ragged else 1

    def run(self):
        work = [self.ask, self.deliver, self.deliver, self.acknowledge, self.work, self.work, self.produce, self.reap]
        faults = [self.kill, self.kill_producer, self.reconnect, self.cancel, self.pause, self.change_files, self.wait]
        for _ in range(self.rng.randint(50, 300)):
            self.rng.choice(faults if self.rng.random() < 0.15 else work)()
            self.advance()
        # One client may stay paused for a long while: the others must finish without it.
        sleeper = self.clients[0] if self.capacity >= 400 * ALIGNMENT else None
        for awake in ([client for client in self.clients if client is not sleeper], self.clients):
            for client in self.clients:
                client.paused = not any(client is other for other in awake)
            for _ in range(50_000):
                if all(len(client.received) == client.total for client in awake):
                    break
                self.rng.choice(work)()
                self.advance()
            else:
                raise AssertionError("the scheduler has stopped making progress")
        self.check_the_end()

    def advance(self):
        for action in self.scheduler.advance():
            if isinstance(action, Assign):
                self.workers[action.worker].append(action.chunk)
            else:
                next(client for client in self.clients if client.stream is action.stream).socket.append(action)
        self.orders.extend(self.scheduler.blocks.orders())
        store = self.scheduler.store
        assert 0 <= store.kept_bytes <= store.slots.used <= self.capacity
        assert len(self.scheduler.blocks) <= 64 + 4 * len(self.clients)
        assert all(len(chunks) <= (4 if self.remote else 2) for chunks in self.scheduler.workers.values())
        # Only rows too large for their slot lie outside the arena, and each is pinned by a slot-sized reservation.
        assert store.used_bytes == store.slots.used or self.ragged

    def check_the_end(self):
        for client in self.clients:
            assert client.received == client.sharding.positions(client.first, client.total).tolist()
            self.disconnect(client)
        while any(self.workers.values()) or self.dying or self.orders:
            self.rng.choice([self.work, self.reap, self.produce])()
            self.advance()
        self.advance()
        self.scheduler.time_passed(self.now + 100)
        assert self.scheduler.store.used_bytes == 0
        assert self.scheduler.store.slots.take(self.capacity) == 0
        assert not self.scheduler.jobs_in_use()

    # Clients.

    def some_client(self):
        client = self.rng.choice(self.clients)
        return None if client.paused else client

    def ask(self):
        if (client := self.some_client()) is None or client.asked == client.total:
            return
        first = client.sharding.advance(client.first, client.asked)
        if client.stream is None:
            client.stream = self.scheduler.stream_opened(client.job, client.sharding, first)
            client.opened_at_version = self.version
        count, number = self.rng.randint(1, client.total - client.asked), next(self.numbers)
        indices = record_at(client.job, client.sharding.positions(first, count)) if client.chooses_rows else None
        self.scheduler.rows_requested(client.stream, number, first, count, indices)
        client.fetches.add(number)
        client.asked += count

    def deliver(self):
        if (client := self.some_client()) is None or not client.socket:
            return
        reservation = client.socket.popleft().reservation
        chunk = reservation.chunk
        cells = chunk.result["spilled"] or self.arena[chunk.offset // ALIGNMENT :][: chunk.size // ALIGNMENT]
        rows = list(dict.fromkeys(cells))[reservation.start - chunk.start : reservation.stop - chunk.start]
        self.scheduler.frames_released(chunk)
        client.unacknowledged += 1
        if reservation.request.number in client.fetches:
            for job, position, record, version in rows:
                assert (job, record) == (client.job, record_at(job, position))
                assert version >= client.opened_at_version, "a stale row"
                client.received.append(position)

    def acknowledge(self):
        if (client := self.some_client()) and client.stream:
            self.scheduler.rows_acknowledged(client.stream, client.unacknowledged)
            client.unacknowledged = 0

    def cancel(self):
        if (client := self.some_client()) and client.stream:
            self.scheduler.rows_cancelled(client.stream, client.fetches)
            client.fetches, client.asked = set(), len(client.received)

    def reconnect(self):
        self.disconnect(self.rng.choice(self.clients))

    def disconnect(self, client):
        if client.stream:
            self.scheduler.stream_closed(client.stream)
        while client.socket:
            self.scheduler.frames_released(client.socket.popleft().reservation.chunk)
        client.stream, client.fetches, client.asked, client.unacknowledged = None, set(), len(client.received), 0

    def pause(self):
        client = self.rng.choice(self.clients)
        client.paused = not client.paused

    # Children.

    def scribble(self, chunk):
        if chunk.result is None:
            start = chunk.offset // ALIGNMENT
            self.arena[start : start + chunk.size // ALIGNMENT] = ["rubbish"] * (chunk.size // ALIGNMENT)

    def work(self):
        worker_id = self.rng.choice(list(self.workers))
        if worker_id in self.starting:
            self.starting.remove(worker_id)
            self.scheduler.worker_ready(worker_id)
        elif self.workers[worker_id] and (worker_id in self.dying or worker_id not in self.begun):
            self.scribble(self.workers[worker_id][0])
            self.begun[worker_id] = self.version
        elif self.workers[worker_id]:
            chunk, version = self.workers[worker_id].popleft(), self.begun.pop(worker_id)
            if chunk.result is None:
                self.scheduler.chunk_done(worker_id, self.make(chunk, version))
            else:
                self.scheduler.chunk_checked(worker_id, chunk.stamp == bytes([version]))

    def make(self, chunk, version):
        cells, rows, room = [], 0, chunk.size // ALIGNMENT
        positions = chunk.shard.sharding.positions(chunk.first, len(chunk.indices))
        for position, record in zip(positions.tolist(), chunk.indices.tolist(), strict=True):
            if rows and len(cells) + self.cells(record) > room:
                break
            cells += [(chunk.shard.job, position, record, version)] * self.cells(record)
            rows += 1
        if len(cells) <= room:
            self.arena[chunk.offset // ALIGNMENT : chunk.offset // ALIGNMENT + len(cells)] = cells
        result = {"spilled": cells if len(cells) > room else None}
        stamp, busy_s = bytes([version]) if self.stamped else None, rows * self.rng.choice([0.001, 0.01])
        shareable, is_remote = self.rng.random() < 0.95, self.remote and self.rng.random() < 0.9
        return Done(result, rows, len(cells) * ALIGNMENT, busy_s, stamp, shareable, is_remote)

    def kill(self):
        if (worker_id := self.rng.choice(list(self.workers))) not in self.starting:
            self.dying.add(worker_id)

    def reap(self):
        if self.dying:
            worker_id = self.dying.pop()
            chunks, self.workers[worker_id] = self.workers[worker_id], deque()
            self.begun.pop(worker_id, None)
            ending = Exit("was killed", chunk=chunks[0].number if chunks else None, from_outside=True)
            assert self.scheduler.worker_lost(worker_id, ending) == []
            self.starting.add(worker_id)

    def produce(self):
        if self.orders:
            order = self.orders.popleft()
            assert order == self.scheduler.blocks.awaited
            positions = order.shard.sharding.positions(order.first, BLOCK_ROWS)
            self.scheduler.blocks.block_produced(np.asarray(record_at(order.shard.job, positions)))

    def kill_producer(self):
        self.orders.clear()
        assert self.scheduler.blocks.producer_lost(Exit("was killed", from_outside=True)) is None

    def change_files(self):
        self.version += 1

    def wait(self):
        self.now += self.rng.choice([0.25, 40])
        self.scheduler.time_passed(self.now)
