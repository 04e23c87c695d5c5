"""Keeps one stream supplied: how far to fetch ahead, which daemon to ask, and when to ask another.

Every method is called with the network's lock held. Those that send are called only on the network's thread.
"""

import dataclasses
import logging
import threading
from collections.abc import Iterable, Iterator

from queuesvc._base.errors import Error
from queuesvc._client.connection import Connection
from queuesvc._client.reorder_buffer import Piece, ReorderBuffer
from queuesvc._client.replicas import PendingFetch, Replica, difference
from queuesvc._order.sharding import Sharding
from queuesvc._wire import messages as wire

log = logging.getLogger("queuesvc")

_AHEAD_S = 1.25
_AHEAD_BYTES, _AHEAD_BYTES_A_WORKER, _MAX_AHEAD_BYTES = 56 << 20, 60 << 20, 2 << 30  # A worker holds two chunks.
_FIRST_BATCHES = 16
_PIECES_A_DAEMON = 3
_MAX_UNFINISHED = 256
_MAX_PIECE_ROWS = 16384
_STRAGGLING_S = 0.2
_REPORT_EVERY_S = 0.2


class Prefetcher:
    def __init__(self, request: wire.Open, sharding: Sharding, prefetch: int | None, lock: threading.RLock) -> None:
        self.request = request
        self.pieces = ReorderBuffer(sharding)
        self.opened: wire.Opened | None = None
        """What the first daemon said of the stream. Every other must agree."""
        self.suppliers: dict[Connection, Replica] = {}
        self.changed = threading.Condition(lock)
        self.closed = False
        self.batch_rows = 0
        self.wanted = 0
        """Rows that the trainer is waiting for right now."""
        self.rows_taken = 0
        self.row_bytes: float | None = None
        self.waited_s = 0.0
        self._prefetch = prefetch
        self._refill_below = 0
        self._stale = False
        self._served_at: float | None = None

    # On the trainer's thread.

    @property
    def needs_service(self) -> bool:
        return self._stale or self.pieces.rows < max(self._refill_below, self.wanted)

    def disown_requests(self) -> None:
        """Call it when the pieces have been thrown away."""
        self._stale = True

    def forget_refusals(self) -> None:
        self.suppliers = {link: supplier for link, supplier in self.suppliers.items() if not supplier.refusal}

    # On the network's thread.

    def is_open_at(self, link: Connection) -> bool:
        return link in self.suppliers and self.suppliers[link].is_open

    def hear(self, link: Connection, reply: wire.Opened | wire.Rows | wire.Failure) -> None:
        supplier = self.suppliers.get(link)
        if supplier is None:
            return
        if isinstance(reply, wire.Rows):
            self._receive(supplier, reply)
            if not self.wanted or self.pieces.ready(self.wanted) < self.wanted:
                return
        elif isinstance(reply, wire.Opened):
            self.opened = self.opened or reply
            if refusal := difference(self.opened, reply, link.address):
                link.send(wire.Close(self.request.id))
                self._refused(supplier, refusal)
            supplier.is_open = not refusal
        elif reply.code != wire.UNKNOWN_STREAM:
            self._refused(supplier, reply.error())
        elif supplier.is_open:
            del self.suppliers[link]
        self.changed.notify_all()

    def serve(self, links: Iterable[Connection], numbers: Iterator[int], now: float) -> None:
        """Send whatever is due. `numbers` gives ids for requests."""
        elapsed_s, self._served_at = min(now - (self._served_at or now), 1.0), now
        for link in links:
            if link.welcome and link not in self.suppliers:
                self.suppliers[link] = Replica(link)
                incomplete = self.pieces.incomplete()
                link.send(
                    dataclasses.replace(self.request, start=incomplete[0].run.first) if incomplete else self.request
                )
        suppliers = [supplier for supplier in self.suppliers.values() if supplier.is_open]
        for supplier in suppliers:
            supplier.time_passed(elapsed_s)
            self._cancel_needless(supplier)
        self._stale = False
        if suppliers:
            self._ask([supplier for supplier in suppliers if not supplier.is_silent(now)] or suppliers, numbers, now)
        for supplier in suppliers:
            if supplier.credit_due or now - supplier.reported_at >= _REPORT_EVERY_S:
                self._return_credit(supplier, now)

    def hang_up(self) -> None:
        for link in self.suppliers:
            link.send(wire.Close(self.request.id))
        self.suppliers.clear()
        self.pieces.replan(())
        self.changed.notify_all()

    def _refused(self, supplier: Replica, error: Error) -> None:
        supplier.is_open, supplier.refusal, supplier.asks = False, error, {}
        if any(other.is_open for other in self.suppliers.values()):
            log.warning("going on without %s: %s", supplier.link.address, error)

    def _receive(self, supplier: Replica, rows: wire.Rows) -> None:
        supplier.unacknowledged += 1
        supplier.credit_due |= rows.credit_due
        ask, samples = supplier.asks.get(rows.id), rows.samples
        if ask is None or self._stale or not len(samples):
            return
        ask.piece.receive(samples, ask.offset)
        ask.offset += len(samples)
        supplier.rows += len(samples)
        size = max(samples.pixels.nbytes / len(samples), 64)
        self.row_bytes = size if self.row_bytes is None else 0.8 * self.row_bytes + 0.2 * size
        if ask.offset >= ask.piece.run.size:
            del supplier.asks[rows.id]

    def _cancel_needless(self, supplier: Replica) -> None:
        if needless := [number for number, ask in supplier.asks.items() if self._stale or not ask.piece.missing]:
            supplier.link.send(wire.Cancel(self.request.id, needless))
            for number in needless:
                del supplier.asks[number]

    def _return_credit(self, supplier: Replica, now: float) -> None:
        report, supplier.credit_due = (self.rows_taken, self.waited_s), False
        if supplier.unacknowledged or report != supplier.reported:
            supplier.link.send(wire.Credit(self.request.id, supplier.unacknowledged, *report))
            supplier.unacknowledged, supplier.reported, supplier.reported_at = 0, report, now

    def _ask(self, suppliers: list[Replica], numbers: Iterator[int], now: float) -> None:
        rates = [supplier.rows / supplier.busy_s for supplier in suppliers if supplier.rows and supplier.busy_s]
        usual = sum(rates) / len(rates) if rates else 1.0

        def send(piece: Piece, supplier: Replica | None = None) -> None:
            supplier = supplier or min(
                suppliers, key=lambda other: other.seconds_for(other.owed + piece.missing, usual)
            )
            number, rest = next(numbers), piece.run.cut(self.pieces.sharding, piece.received, piece.run.size)
            supplier.asks[number] = PendingFetch(piece, piece.received, now)
            # The fetch wakes the daemon anyway.
            supplier.credit_due |= supplier.unacknowledged > 0
            supplier.link.send(wire.Fetch(number, self.request.id, *rest))

        asked = {ask.piece for supplier in self.suppliers.values() for ask in supplier.asks.values()}
        incomplete = self.pieces.incomplete()
        for piece in incomplete:
            if piece not in asked:
                send(piece)
        ahead = self._rows_ahead(suppliers)
        size = min(max(1, ahead // (_PIECES_A_DAEMON * len(suppliers))), _MAX_PIECE_ROWS)
        self._refill_below = ahead - size + 1
        for _ in range(_MAX_UNFINISHED - len(incomplete)):
            if not self.needs_service or not (new := self.pieces.cut_piece(min(size, ahead - self.pieces.rows))):
                break
            send(new)
        for idle in (supplier for supplier in suppliers if not supplier.asks and len(self.suppliers) > 1):
            if late := self._straggler(idle, incomplete, usual, now):
                send(late, idle)

    def _straggler(self, idle: Replica, incomplete: list[Piece], usual: float, now: float) -> Piece | None:
        """The first piece that the idle daemon would finish well before any that has been asked for it."""
        due_s: dict[Piece, float] = {}
        for supplier in self.suppliers.values():
            queued = 0
            for ask in supplier.asks.values():
                queued += ask.piece.run.size - ask.offset
                wait_s = float("inf") if supplier.is_silent(now) else supplier.seconds_for(queued, usual)
                wait_s = wait_s if now - ask.asked_at > _STRAGGLING_S else 0.0
                due_s[ask.piece] = min(due_s.get(ask.piece, wait_s), wait_s)
        return next((p for p in incomplete if due_s.get(p, 0.0) > 1.5 * idle.seconds_for(p.missing, usual)), None)

    def _rows_ahead(self, suppliers: list[Replica]) -> int:
        """How many rows to have in hand or on order."""
        workers = sum(supplier.link.welcome.workers for supplier in suppliers if supplier.link.welcome)
        if self._prefetch is not None:
            # A deep prefetch is earned by reading, so a trainer that reads nothing takes little from the others.
            rows = min(self._prefetch * self.batch_rows, _FIRST_BATCHES * self.batch_rows + self.rows_taken)
            room = _MAX_AHEAD_BYTES
        else:
            rate = sum(supplier.rate for supplier in suppliers)
            rows = max(min(int(rate * _AHEAD_S), 2 * self.rows_taken), 2 * self.batch_rows, 4 * workers)
            room = max(_AHEAD_BYTES + _AHEAD_BYTES_A_WORKER * workers, int(2 * self.batch_rows * (self.row_bytes or 0)))
        if self.row_bytes is not None:
            rows = min(rows, int(min(room, _MAX_AHEAD_BYTES) / self.row_bytes))
        return max(rows, self.wanted) if self.batch_rows else 0
