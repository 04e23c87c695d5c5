"""A client's background thread. It owns every socket, so rows keep coming while the trainer computes."""

import contextlib
import itertools
import logging
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import zmq

from queuesvc._base.errors import Cancelled, ConfigError, Error, Unavailable
from queuesvc._base.limits import Limits
from queuesvc._base.text import printable
from queuesvc._client.connection import Connection, Credentials
from queuesvc._client.prefetcher import Prefetcher
from queuesvc._client.reorder_buffer import ReceivedRows
from queuesvc._client.resolver import Resolver
from queuesvc._wire import messages as wire
from queuesvc._wire.transport import Address

log = logging.getLogger("queuesvc")

_TICK_S, _IDLE_TICK_S = 0.05, 0.25
_HEDGE_CALL_AFTER_S = 1.0
_RECONNECT_AFTER_SILENCE_S = 30.0


@dataclass
class _Call:
    request: Any
    prefetcher: Prefetcher | None
    """If given, only daemons that serve this stream may answer."""
    features: list[str]
    """Only daemons that have these are asked."""
    sent_at: dict[Connection, float] = field(default_factory=dict)
    reply: Any = None


class Network:
    def __init__(
        self, addresses: Sequence[Address], credentials: Credentials, timeout_s: float, shared_memory: bool
    ) -> None:
        # A wait on a plain lock can be interrupted while it takes the lock back, and then frees another thread's hold.
        self.lock = threading.RLock()
        self.request_ids = itertools.count(1)
        self.connections: dict[Address, Connection] = {}
        self.limits = Limits()
        self._where = ", ".join(map(str, addresses))
        self._credentials, self._timeout_s, self._shared_memory = credentials, timeout_s, shared_memory
        self._pid = os.getpid()
        self._changed = threading.Condition(self.lock)
        self._calls: dict[int, _Call] = {}
        self._prefetchers: dict[int, Prefetcher] = {}
        self._due: deque[Prefetcher] = deque()
        self._stopping: Error | None = None
        self._poller = zmq.Poller()
        self._wake_receiver, self._wake_sender = socket.socketpair()
        self._wake_sender.setblocking(False)
        self._resolver = Resolver(addresses, self.wake)
        self._thread = threading.Thread(target=self._run, name="queuesvc-client", daemon=True)
        self._thread.start()

    # For the trainer's threads.

    def wait_until_connected(self) -> None:
        with self.lock:
            connections = self.connections.values()
            self.wait(self._changed, lambda: any(each.welcome for each in connections))
            self._changed.wait_for(lambda: all(each.has_been_tried for each in connections), 0.5)

    def call(
        self, make_request: Callable[[int], Any], prefetcher: Prefetcher | None = None, features: Sequence[str] = ()
    ) -> Any:
        """Send the request that `make_request` makes of an id, as often as it takes, and return the reply."""
        self.check_process()
        request_id = next(self.request_ids)
        call = _Call(make_request(request_id), prefetcher, list(features))
        with self.lock:
            self._calls[request_id] = call
            try:
                self.wake()
                self.wait(self._changed, lambda: call.reply is not None, prefetcher)
            finally:
                del self._calls[request_id]
        if isinstance(call.reply, wire.Failure):
            raise call.reply.error()
        return call.reply

    def open_stream(self, prefetcher: Prefetcher) -> wire.Opened:
        """Daemons that answer now must all agree, for nothing says which of them is right."""
        self.check_process()
        with self.lock:
            self._prefetchers[prefetcher.request.id] = prefetcher
            self.wake(prefetcher)
            self.wait(prefetcher.changed, lambda: prefetcher.opened is not None, prefetcher)
            replicas = prefetcher.replicas.values()
            prefetcher.changed.wait_for(lambda: all(each.is_open or each.refusal for each in replicas), 1.0)
            for replica in replicas:
                if isinstance(replica.refusal, ConfigError):
                    raise replica.refusal
            return cast(wire.Opened, prefetcher.opened)

    def wait(
        self,
        condition: threading.Condition,
        done: Callable[[], bool],
        prefetcher: Prefetcher | None = None,
        timed: bool = False,
    ) -> None:
        """With the lock held, wait until `done`, a refusal, or `timeout_s` of silence. `timed` adds to `waited_s`."""
        silent_s, last = 0.0, time.monotonic()
        self.check_open(prefetcher)
        while not done():
            if refusal := self._reason_to_stop(prefetcher, timed_out=silent_s >= self._timeout_s):
                raise type(refusal)(*refusal.args)
            condition.wait(min(self._timeout_s / 4, _IDLE_TICK_S))
            self.check_open(prefetcher)
            now = time.monotonic()
            heard = any(
                each.heard_at > last and not _refusal_of(each, prefetcher) for each in self.connections.values()
            )
            # A long gap means that this process was paused, and that is not the daemon's silence.
            silent_s = 0.0 if heard else silent_s + min(now - last, 1.0)
            if prefetcher is not None and timed:
                prefetcher.waited_s += now - last
            last = now

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise Error("a client cannot be used across a fork; call queuesvc.connect again in the child process")

    def wake(self, prefetcher: Prefetcher | None = None) -> None:
        """Takes no lock, so a finaliser may call it."""
        if os.getpid() == self._pid:
            if prefetcher is not None:
                self._due.append(prefetcher)
            with contextlib.suppress(OSError):
                self._wake_sender.send(b"!")

    def close_stream(self, prefetcher: Prefetcher) -> None:
        prefetcher.closed = True
        self.wake(prefetcher)

    def close(self, wait: bool = True) -> None:
        self._stopping = self._stopping or Cancelled("the client is closed")
        self.wake()
        if wait and os.getpid() == self._pid and threading.current_thread() is not self._thread:
            self._thread.join(2)

    def check_open(self, prefetcher: Prefetcher | None) -> None:
        if self._stopping:
            raise type(self._stopping)(*self._stopping.args)
        if prefetcher is not None and prefetcher.closed:
            raise Cancelled("the stream is closed")

    def _reason_to_stop(self, prefetcher: Prefetcher | None, timed_out: bool) -> Error | None:
        """The reason to stop waiting: every daemon that has been found refuses, or the timeout has passed."""
        connections = [each for each in self.connections.values() if each.has_answered or not each.has_been_tried]
        reasons = [_refusal_of(connection, prefetcher) for connection in connections]
        all_refuse = reasons and all(reasons)
        if not (timed_out or all_refuse):
            return None
        if prefetcher is not None:
            prefetcher.forget_refusals()
        unknown = "".join(f"; the name {host!r} is not known" for host in self._resolver.unknown_hosts)
        silence = f"no answer from {self._where} for {self._timeout_s:g} s{unknown or '; is the daemon running?'}"
        return next(filter(None, reasons), Unavailable(silence))

    # The thread.

    def _run(self) -> None:
        self._poller.register(self._wake_receiver, zmq.POLLIN)
        next_tick = 0.0
        try:
            while not self._stopping:
                events = dict(self._poller.poll(int(max(next_tick - time.monotonic(), 0) * 1000) + 1))
                if self._wake_receiver.fileno() in events:
                    self._wake_receiver.recv(4096)
                for connection in self.connections.values():
                    if connection.socket in events or connection.monitor in events:
                        connection.read()
                    connection.release_leases()
                now = time.monotonic()
                with self.lock:
                    for connection in self.connections.values():
                        if connection.socket in events or connection.monitor in events:
                            self._receive(connection, connection.monitor in events, now)
                    if now >= next_tick or not self.connections:
                        next_tick = now + self._tick(now)
                    self._send_requests(now)
        except Exception as error:
            log.exception("the client's network thread has failed")
            self._stopping = Error(f"the client's network thread has failed: {error!r}")
        finally:
            self._shut_down()

    def _receive(self, connection: Connection, has_events: bool, now: float) -> None:
        was_refused = connection.refusal is not None
        before = connection.welcome, connection.refusal, connection.has_been_tried
        for reply in connection.replies(now):
            request_id = reply.stream if isinstance(reply, ReceivedRows) else getattr(reply, "id", None)
            if prefetcher := self._prefetchers.get(request_id or 0):
                prefetcher.handle(connection, reply)
                self._due.append(prefetcher)
            elif call := self._calls.get(request_id or 0):
                call.reply = reply
                self._changed.notify_all()
        if has_events:
            connection.handle_events(now)
        if connection.refusal and not was_refused and len(self.connections) > 1:
            log.warning("leaving out a replica: %s", printable(str(connection.refusal)))
        if (connection.welcome, connection.refusal, connection.has_been_tried) != before:
            self._connection_changed(connection)

    def _connection_changed(self, connection: Connection) -> None:
        if connection.welcome:
            known = vars(Limits())
            self.limits = Limits(**{name: value for name, value in connection.welcome.limits.items() if name in known})
        for call in self._calls.values():
            call.sent_at.pop(connection, None)
        for prefetcher in self._prefetchers.values():
            prefetcher.replicas.pop(connection, None)
            prefetcher.changed.notify_all()
        self._due.extend(self._prefetchers.values())
        self._changed.notify_all()

    def _tick(self, now: float) -> float:
        """Returns the time until the next tick."""
        addresses = self._resolver.addresses
        for address in addresses:
            if address not in self.connections:
                self.connections[address] = Connection(address, self._credentials, self._poller, self._shared_memory)
        for address, connection in list(self.connections.items()):
            # A daemon sends something every second to a client whose streams it has. This one may have dropped them.
            is_silent = now - connection.heard_at > _RECONNECT_AFTER_SILENCE_S
            if is_silent and any(each.is_open_at(connection) for each in self._prefetchers.values()):
                connection.close()
                self._connection_changed(connection)
            # A replica that its host name has stopped resolving to is used for as long as it answers.
            if address in addresses or connection.welcome:
                connection.ensure_connected(now)
            else:
                self.connections.pop(address).close()
        self._due.extend(self._prefetchers.values())
        is_steady = len(self.connections) == 1 and all(connection.welcome for connection in self.connections.values())
        return _IDLE_TICK_S if is_steady else _TICK_S

    def _send_requests(self, now: float) -> None:
        for prefetcher in {self._due.popleft() for _ in range(len(self._due))}:
            if not prefetcher.closed:
                prefetcher.send_requests(self.connections.values(), self.request_ids, now)
            elif self._prefetchers.pop(prefetcher.request.id, None):
                prefetcher.close()
        for call in self._calls.values():
            # A call that stays unanswered is hedged: it goes to one more replica each time.
            if call.reply is None and all(now - when > _HEDGE_CALL_AFTER_S for when in call.sent_at.values()):
                connections = [each for each in self.connections.values() if each.welcome and each not in call.sent_at]
                if call.prefetcher is not None:
                    connections = list(filter(call.prefetcher.is_open_at, connections))
                refusals = [each.welcome and each.welcome.refusal(call.features, each.address) for each in connections]
                connections = [each for each, refusal in zip(connections, refusals, strict=True) if not refusal]
                if not (connections or call.sent_at) and (refusal := next(filter(None, refusals), None)):
                    call.reply = wire.Failure.of(refusal, None)
                    self._changed.notify_all()
                if connections:
                    call.sent_at[connections[0]] = now
                    connections[0].send(call.request)

    def _shut_down(self) -> None:
        self._resolver.stop()
        with self.lock:
            for prefetcher in self._prefetchers.values():
                prefetcher.close()
            for connection in self.connections.values():
                connection.close(linger_ms=100 if connection.welcome else 0)
            self._changed.notify_all()
        self._wake_receiver.close()
        self._wake_sender.close()


def _refusal_of(connection: Connection, prefetcher: Prefetcher | None) -> Error | None:
    replica = prefetcher.replicas.get(connection) if prefetcher else None
    return connection.refusal or (replica.refusal if replica else None)
