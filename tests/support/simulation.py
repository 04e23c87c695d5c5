"""A simulation for the scheduler: workers, storage, a producer, clients and a socket that act in a seeded random order.

The arena is a list of cells. A worker scribbles over its slot when it starts, and may do so again until it is reaped;
a message is read from the arena only when the socket lets go of it. So a slot that is reused too soon shows up as a
wrong row at a client. As in a real slot, a chunk's images come first and its rows' objects, none or several, behind
them. While storage is down, reads fail or hang, and a killed worker may stay unreaped for long.
"""

import itertools
import random
from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from queuesvc._base.errors import Unavailable
from queuesvc._daemon.scheduler.actions import Assign, Cancel, Fail, Kill, Send
from queuesvc._daemon.scheduler.arena import ALIGNMENT
from queuesvc._daemon.scheduler.block_queue import BLOCK_ROWS
from queuesvc._daemon.scheduler.chunks import Job, Workload
from queuesvc._daemon.scheduler.restart import Exit
from queuesvc._daemon.scheduler.scheduler import Done, Scheduler
from queuesvc._order.sharding import Sharding, Span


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
    def __init__(self, seed, has_objects=False):
        rng = self.rng = random.Random(seed)
        self.capacity = ALIGNMENT * rng.choice([4, 16, 64, 400])
        self.scheduler = Scheduler(self.capacity, keep_bytes=rng.choice([0, self.capacity]))
        self.arena = [None] * (self.capacity // ALIGNMENT)
        self.ragged = rng.random() < 0.4
        self.has_objects = has_objects
        self.stamped = rng.random() < 0.7
        self.version = 0
        """Goes up whenever the files change."""
        self.now = 0.0
        self.numbers = iter(range(1, 10**9))
        self.workers = {worker_id: deque() for worker_id in range(rng.randint(1, 4))}
        self.dying, self.starting, self.begun = set(), set(self.workers), {}
        self.regular = len(self.workers)
        self.orders = deque()
        self.storage_down, self.storage_has_failed = set(), False
        """The jobs whose records cannot be read."""
        self.cancelled, self.unreaped = set(), {}
        self.seen = Counter()
        """How often each kind of action or rare event has come up."""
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

    def cells(self, position, record):
        """Of each part. The objects depend on the position too, as they do after a random crop or in a mosaic."""
        return {
            "image": 1 + (record % 5) ** 2 // 3 if self.ragged else 1,
            "objects": (0, 0, 1, 2, 7)[(position + record // 3) % 5] if self.has_objects else 0,
        }

    def run(self):
        work = [self.ask, self.deliver, self.deliver, self.acknowledge, self.work, self.work, self.produce, self.reap]
        faults = [self.kill, self.kill_producer, self.reconnect, self.cancel, self.pause, self.change_files, self.wait]
        faults += [self.wait, self.wait, self.toggle_storage, self.reap_late]
        for _ in range(self.rng.randint(50, 300)):
            self.rng.choice(faults if self.rng.random() < 0.15 else work)()
            self.advance()
        self.storage_down.clear()
        while self.unreaped:
            self.reap_late()
        work.append(self.tick)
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
            self.seen[type(action).__name__] += 1
            match action:
                case Assign(worker_id, chunk):
                    self.seen["spare used"] += worker_id >= self.regular
                    self.workers[worker_id].append(chunk)
                case Send():
                    self.client_of(action.stream).socket.append(action)
                case Fail(stream, error):
                    assert isinstance(error, Unavailable), error
                    assert self.storage_has_failed
                    self.disconnect(self.client_of(stream))
                case Cancel(_, chunk):
                    assert not chunk.is_wanted
                    self.cancelled.add(chunk)
                case Kill(worker_id):
                    self.dying.add(worker_id)
        self.orders.extend(self.scheduler.blocks.next_requests())
        assert not any(client.job.workload.known_bad for client in self.clients)
        store = self.scheduler.store
        assert 0 <= store.kept_bytes <= store.slots.used <= self.capacity
        assert len(self.scheduler.blocks) <= 64 + 4 * len(self.clients)
        assert all(len(chunks) <= 2 for chunks in self.scheduler.workers.values())
        # Only rows too large for their slot lie outside the arena, and each is pinned by a slot-sized reservation.
        assert store.used_bytes == store.slots.used or self.ragged or self.has_objects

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
        assert self.scheduler.store.slots.allocate(self.capacity) == 0
        assert not self.scheduler.jobs_in_use()

    # Clients.

    def client_of(self, stream):
        return next(client for client in self.clients if client.stream is stream)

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
        self.scheduler.rows_requested(client.stream, number, Span(first, count, client.sharding, indices))
        client.fetches.add(number)
        client.asked += count

    def deliver(self):
        if (client := self.some_client()) is None or not client.socket:
            return
        reservation = client.socket.popleft().reservation
        chunk = reservation.chunk
        cells = chunk.result["spilled"] or self.arena[chunk.offset // ALIGNMENT :][: chunk.size // ALIGNMENT]
        wanted = slice(reservation.start - chunk.start, reservation.stop - chunk.start)
        parts = {part: [cells[place] for place in places[wanted]] for part, places in chunk.result["places"].items()}
        self.scheduler.frames_released(chunk)
        client.unacknowledged += 1
        if reservation.request.number in client.fetches:
            for image, objects in zip(parts["image"], parts["objects"], strict=True):
                _, job, position, record, version = image[0]
                for part, found in (("image", image), ("objects", objects)):
                    assert found == [(part, job, position, record, version)] * self.cells(position, record)[part]
                self.seen["objects"] += len(objects)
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
            self.scheduler.worker_ready(worker_id, is_spare=worker_id >= self.regular)
        elif self.workers[worker_id] and (worker_id in self.dying or worker_id not in self.begun):
            self.scribble(self.workers[worker_id][0])
            self.begun[worker_id] = self.version
        elif self.workers[worker_id]:
            chunk, version = self.workers[worker_id].popleft(), self.begun.pop(worker_id)
            if chunk in self.cancelled and self.rng.random() < 0.5:
                self.scheduler.chunk_cancelled(worker_id)
            elif chunk.shard.job in self.storage_down and self.rng.random() < 0.5:
                self.scheduler.chunk_unreadable(worker_id, "storage is down")
            elif chunk.shard.job in self.storage_down:
                self.workers[worker_id].appendleft(chunk)
                self.hang(worker_id, chunk)
            elif chunk.result is None:
                self.scheduler.chunk_done(worker_id, self.make(chunk, version))
            else:
                self.scheduler.chunk_checked(worker_id, chunk.stamp == bytes([version]))

    def make(self, chunk, version):
        rows, used, room = [], 0, chunk.size // ALIGNMENT
        for row in zip(chunk.span.positions().tolist(), chunk.span.indices.tolist(), strict=True):
            used += sum(self.cells(*row).values())
            if rows and used > room:
                break
            rows.append(row)
        cells, places = [], {"image": [], "objects": []}
        for part, row in itertools.product(places, rows):
            start = len(cells)
            cells += [(part, chunk.shard.job, *row, version)] * self.cells(*row)[part]
            places[part].append(slice(start, len(cells)))
        if len(cells) <= room:
            self.arena[chunk.offset // ALIGNMENT : chunk.offset // ALIGNMENT + len(cells)] = cells
        else:
            self.seen["spilled by its objects"] += not self.ragged
        result = {"spilled": cells if len(cells) > room else None, "places": places}
        stamp, busy_s = bytes([version]) if self.stamped else None, len(rows) * self.rng.choice([0.001, 0.01])
        return Done(result, len(rows), len(cells) * ALIGNMENT, busy_s, stamp)

    def kill(self):
        if (worker_id := self.rng.choice(list(self.workers))) not in self.starting:
            self.dying.add(worker_id)

    def reap(self):
        if self.dying:
            worker_id = self.dying.pop()
            chunks = self.workers[worker_id]
            self.lose(worker_id, Exit("was killed", chunk=chunks[0].number if chunks else None, from_outside=True))

    def hang(self, worker_id, chunk):
        pid = next(self.numbers) if self.rng.random() < 0.5 else None
        if pid:
            self.unreaped[pid] = chunk
            self.seen["unreaped"] += 1
        record = int(chunk.span.indices[0])
        self.lose(worker_id, Exit("hung", record, chunk.number, hung=True, waited_for_storage=True, unreaped_pid=pid))

    def lose(self, worker_id, ending):
        self.workers[worker_id] = deque()
        self.begun.pop(worker_id, None)
        self.scheduler.worker_lost(worker_id, ending)
        self.starting.add(worker_id)
        if worker_id >= self.regular + self.scheduler.workers.spares_wanted:
            self.starting.remove(worker_id)
            del self.workers[worker_id]

    def reap_late(self):
        if self.unreaped:
            pid, chunk = self.unreaped.popitem()
            self.scribble(chunk)
            self.scheduler.worker_reaped(pid)

    def produce(self):
        if self.orders:
            order = self.orders.popleft()
            assert order == self.scheduler.blocks.at_producer[0]
            indices = np.asarray(record_at(order.shard.job, order.span.positions()))
            self.scheduler.blocks.block_produced(indices, self.rng.choice([0.001, 1.0]))

    def kill_producer(self):
        self.orders.clear()
        assert self.scheduler.blocks.producer_lost(Exit("was killed", from_outside=True)) is None

    # Storage and time.

    def toggle_storage(self):
        self.storage_down ^= {self.rng.choice(self.clients).job}
        self.storage_has_failed = True

    def change_files(self):
        self.version += 1

    def wait(self):
        self.tick(self.rng.choice([0.25, 2, 40]))

    def tick(self, seconds=0.02):
        self.now += seconds
        self.scheduler.time_passed(self.now)
        wanted = set(range(self.regular + self.scheduler.workers.spares_wanted))
        for worker_id in wanted - set(self.workers):
            self.workers[worker_id] = deque()
            self.starting.add(worker_id)
        self.dying |= set(self.workers) - wanted - self.starting
