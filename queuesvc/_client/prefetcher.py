"""Keeps one stream's buffer filled: how far to fetch ahead, from which replica, and when to send a hedged request.

Every method is called with the network's lock held. Those that send are called only on the network thread.
"""

import dataclasses
import logging
import math
import threading
from collections.abc import Iterable, Iterator

from queuesvc._base.errors import Error, Unavailable
from queuesvc._client.connection import Connection
from queuesvc._client.reorder_buffer import ReceivedRows, ReorderBuffer, Segment
from queuesvc._client.replicas import PendingFetch, Replica, difference
from queuesvc._wire import messages as wire

log = logging.getLogger("queuesvc")

_AHEAD_S = 1.25
_AHEAD_BYTES = 56 << 20
_AHEAD_BYTES_PER_WORKER = 60 << 20  # A worker holds two chunks.
_MAX_AHEAD_BYTES = 2 << 30
_INITIAL_BATCHES = 16
_SEGMENTS_PER_REPLICA = 3
_MAX_INCOMPLETE_SEGMENTS = 256
_MAX_SEGMENT_ROWS = 16384
_HEDGE_AFTER_S = 0.2
_HEDGE_IF_FASTER_BY = 1.5
_REPORT_EVERY_S = 0.2
_MIN_RATE = 1e-6
_REOPEN_AFTER_S = 5.0


class Prefetcher:
    def __init__(self, request: wire.Open, prefetch: int | None, lock: threading.RLock) -> None:
        self.request = request
        self.buffer = ReorderBuffer()
        self.opened: wire.Opened | None = None
        """What the first daemon said of the stream. Every other must agree."""
        self.replicas: dict[Connection, Replica] = {}
        self.changed = threading.Condition(lock)
        self.closed = False
        self.batch_rows = 0
        self.wanted = 0
        """Rows that the trainer is waiting for right now."""
        self.rows_taken = 0
        self.row_bytes: float | None = None
        """The moving average of a row's size."""
        self.waited_s = 0.0
        self._prefetch = prefetch
        self._refill_below = 0
        self._updated_at: float | None = None

    # On the trainer's thread.

    @property
    def needs_refill(self) -> bool:
        return self.buffer.rows < max(self._refill_below, self.wanted)

    def forget_refusals(self, kind: type[Error] = Error, before: float = math.inf) -> bool:
        """Have the stream opened again at the daemons that refused it. Returns whether there were any."""
        refused = [each for each in self.replicas.values() if isinstance(each.refusal, kind)]
        forgotten = [self.replicas.pop(each.connection) for each in refused if each.refused_at < before]
        return bool(forgotten)

    # On the network thread.

    def is_open_at(self, connection: Connection) -> bool:
        return connection in self.replicas and self.replicas[connection].is_open

    def handle(self, connection: Connection, reply: wire.Opened | ReceivedRows | wire.Failure) -> None:
        replica = self.replicas.get(connection)
        if replica is None:
            return
        if isinstance(reply, ReceivedRows):
            self._receive(replica, reply)
            # Only while rows are arriving: replicas that all fail must end in an error, not take turns for ever.
            self.forget_refusals(Unavailable, before=connection.heard_at - _REOPEN_AFTER_S)
            if not (self.wanted and self.buffer.has(self.wanted)):
                return
        elif isinstance(reply, wire.Opened):
            self.opened = self.opened or reply
            if refusal := difference(self.opened, reply, connection.address):
                connection.send(wire.Close(self.request.id))
                self._leave_out(replica, refusal)
            replica.is_open = not refusal
        elif reply.code != wire.UNKNOWN_STREAM:
            self._leave_out(replica, reply.error())
        elif replica.is_open:
            del self.replicas[connection]  # The daemon has forgotten the stream, so `send_requests` opens it again.
        self.changed.notify_all()

    def send_requests(self, connections: Iterable[Connection], request_ids: Iterator[int], now: float) -> None:
        """Send whatever is due: opens, cancellations, fetches and credit."""
        elapsed_s = min(now - (self._updated_at or now), 1.0)
        self._updated_at = now
        incomplete = self.buffer.incomplete()
        for connection in connections:
            if connection.welcome and connection not in self.replicas:
                self.replicas[connection] = Replica(connection)
                if refusal := connection.welcome.refusal(self.request.features(), connection.address):
                    self._leave_out(self.replicas[connection], refusal)
                    self.changed.notify_all()
                    continue
                start = incomplete[0].span.first if incomplete else self.request.start
                connection.send(dataclasses.replace(self.request, start=start))
        replicas = [replica for replica in self.replicas.values() if replica.is_open]
        if not replicas:
            return
        for replica in replicas:
            replica.update_averages(elapsed_s)
            self._cancel_fetches(replica, keep=set(incomplete))
        responsive = [replica for replica in replicas if not replica.is_silent(now)]
        self._send_fetches(responsive or replicas, incomplete, request_ids, now)
        for replica in replicas:
            if replica.credit_due or now - replica.reported_at >= _REPORT_EVERY_S:
                self._return_credit(replica, now)

    def close(self) -> None:
        for connection in self.replicas:
            connection.send(wire.Close(self.request.id))
        self.replicas.clear()
        self.buffer = self.buffer.emptied()
        self.changed.notify_all()

    def _leave_out(self, replica: Replica, error: Error) -> None:
        replica.is_open, replica.refusal = False, error
        replica.refused_at = replica.connection.heard_at
        replica.fetches.clear()
        if any(other.is_open for other in self.replicas.values()):
            log.warning("going on without %s: %s", replica.connection.address, error)

    def _receive(self, replica: Replica, rows: ReceivedRows) -> None:
        replica.unacknowledged += 1
        replica.credit_due |= rows.credit_due
        fetch, samples = replica.fetches.get(rows.id), rows.samples
        if fetch is None or not len(samples):
            return
        fetch.segment.receive(rows, fetch.offset)
        fetch.offset += len(samples)
        replica.rows += len(samples)
        size = max(samples.nbytes / len(samples), 64)
        self.row_bytes = size if self.row_bytes is None else 0.8 * self.row_bytes + 0.2 * size
        if fetch.rows_left <= 0:
            del replica.fetches[rows.id]

    def _cancel_fetches(self, replica: Replica, keep: set[Segment]) -> None:
        """A fetch is needless once another replica has answered it, or the buffer has been replaced."""
        needless = [fetch_id for fetch_id, fetch in replica.fetches.items() if fetch.segment not in keep]
        if needless:
            replica.connection.send(wire.Cancel(self.request.id, needless))
        for fetch_id in needless:
            del replica.fetches[fetch_id]

    def _return_credit(self, replica: Replica, now: float) -> None:
        replica.credit_due = False
        report = self.rows_taken, self.waited_s
        if replica.unacknowledged or report != replica.reported:
            replica.connection.send(wire.Credit(self.request.id, replica.unacknowledged, *report))
            replica.unacknowledged = 0
            replica.reported, replica.reported_at = report, now

    def _send_fetches(
        self, replicas: list[Replica], incomplete: list[Segment], request_ids: Iterator[int], now: float
    ) -> None:
        rates = [replica.rows / replica.busy_s for replica in replicas if replica.rows and replica.busy_s]
        # The rate of a replica that has been stuck for an hour decays to zero, and this is a divisor.
        mean_rate = max(sum(rates) / len(rates), _MIN_RATE) if rates else 1.0

        def soonest_for(segment: Segment) -> Replica:
            return min(replicas, key=lambda each: each.seconds_for(each.rows_pending + segment.missing, mean_rate))

        def send(segment: Segment, replica: Replica) -> None:
            fetch_id, span = next(request_ids), segment.span[segment.received :]
            replica.fetches[fetch_id] = PendingFetch(segment, segment.received, now)
            replica.credit_due |= replica.unacknowledged > 0  # The fetch wakes the daemon anyway.
            replica.connection.send(
                wire.Fetch(fetch_id, self.request.id, span.first, span.count, span.indices, span.controls)
            )

        # Segments whose replica has gone.
        pending = {fetch.segment for replica in self.replicas.values() for fetch in replica.fetches.values()}
        for segment in incomplete:
            if segment not in pending:
                send(segment, soonest_for(segment))

        rows_ahead = self._rows_ahead(replicas)
        segment_rows = min(max(1, rows_ahead // (_SEGMENTS_PER_REPLICA * len(replicas))), _MAX_SEGMENT_ROWS)
        self._refill_below = rows_ahead - segment_rows + 1
        for _ in range(_MAX_INCOMPLETE_SEGMENTS - len(incomplete)):
            room = min(segment_rows, rows_ahead - self.buffer.rows)
            if not self.needs_refill or not (new := self.buffer.add_segment(room)):
                break
            send(new, soonest_for(new))

        if len(self.replicas) > 1:
            for idle in replicas:
                if not idle.fetches and (late := self._segment_to_hedge(idle, incomplete, mean_rate, now)):
                    send(late, idle)

    def _segment_to_hedge(
        self, idle: Replica, incomplete: list[Segment], mean_rate: float, now: float
    ) -> Segment | None:
        """The first segment that the idle replica would finish well before any that is already fetching it."""
        expected_s: dict[Segment, float] = {}
        for replica in self.replicas.values():
            queued_rows = 0
            for fetch in replica.fetches.values():
                queued_rows += fetch.rows_left
                if now - fetch.sent_at <= _HEDGE_AFTER_S:
                    wait_s = 0.0
                elif replica.is_silent(now):
                    wait_s = math.inf
                else:
                    wait_s = replica.seconds_for(queued_rows, mean_rate)
                expected_s[fetch.segment] = min(expected_s.get(fetch.segment, wait_s), wait_s)
        for segment in incomplete:
            if expected_s.get(segment, 0.0) > _HEDGE_IF_FASTER_BY * idle.seconds_for(segment.missing, mean_rate):
                return segment
        return None

    def _rows_ahead(self, replicas: list[Replica]) -> int:
        """How many rows to keep buffered or requested."""
        if not self.batch_rows:
            return 0
        # The depth grows with what the trainer has read, so one that reads nothing takes little from the others.
        if self._prefetch is not None:
            rows = min(self._prefetch * self.batch_rows, _INITIAL_BATCHES * self.batch_rows + self.rows_taken)
            max_bytes = _MAX_AHEAD_BYTES
        else:
            workers = sum(replica.connection.welcome.workers for replica in replicas if replica.connection.welcome)
            rate = sum(replica.rate for replica in replicas)
            rows = min(int(rate * _AHEAD_S), 2 * self.rows_taken)
            rows = max(rows, 2 * self.batch_rows, 4 * workers)
            two_batches = int(2 * self.batch_rows * (self.row_bytes or 0))
            max_bytes = min(max(_AHEAD_BYTES + _AHEAD_BYTES_PER_WORKER * workers, two_batches), _MAX_AHEAD_BYTES)
        if self.row_bytes is not None:
            rows = min(rows, int(max_bytes / self.row_bytes))
        return max(rows, self.wanted)
