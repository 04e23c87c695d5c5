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
from queuesvc._client.resolver import Resolver
from queuesvc._wire import messages as wire
from queuesvc._wire.transport import Address

log = logging.getLogger("queuesvc")

_TICK_S, _IDLE_TICK_S = 0.05, 0.25
_ASK_ANOTHER_S = 1.0
_START_AFRESH_S = 30.0


@dataclass
class _Call:
    request: Any
    feed: Prefetcher | None
    """If given, only daemons that serve this stream may answer."""
    asked: dict[Connection, float] = field(default_factory=dict)
    reply: Any = None


class Network:
    def __init__(self, addresses: Sequence[Address], credentials: Credentials, timeout_s: float) -> None:
        # A wait on a plain lock can be interrupted while it takes the lock back, and then frees another thread's hold.
        self.lock = threading.RLock()
        self.request_ids = itertools.count(1)
        self.links: dict[Address, Connection] = {}
        self.limits = Limits()
        self._where = ", ".join(map(str, addresses))
        self._credentials, self._timeout_s = credentials, timeout_s
        self._pid = os.getpid()
        self._changed = threading.Condition(self.lock)
        self._calls: dict[int, _Call] = {}
        self._feeds: dict[int, Prefetcher] = {}
        self._due: deque[Prefetcher] = deque()
        self._stopping: Error | None = None
        self._poller = zmq.Poller()
        self._bell, self._button = socket.socketpair()
        self._button.setblocking(False)
        self._resolver = Resolver(addresses, self.wake)
        self._thread = threading.Thread(target=self._run, name="queuesvc-client", daemon=True)
        self._thread.start()

    # For the trainer's threads.

    def wait_until_connected(self) -> None:
        with self.lock:
            self.wait(self._changed, lambda: any(link.welcome for link in self.links.values()))
            self._changed.wait_for(lambda: all(link.has_been_tried for link in self.links.values()), 0.5)

    def call(self, make_request: Callable[[int], Any], feed: Prefetcher | None = None) -> Any:
        """Send the request that `make_request` makes of an id, as often as it takes, and return the reply."""
        self.check_process()
        number = next(self.request_ids)
        call = _Call(make_request(number), feed)
        with self.lock:
            self._calls[number] = call
            try:
                self.wake()
                self.wait(self._changed, lambda: call.reply is not None, feed)
            finally:
                del self._calls[number]
        if isinstance(call.reply, wire.Failure):
            raise call.reply.error()
        return call.reply

    def open_stream(self, feed: Prefetcher) -> wire.Opened:
        """Daemons that answer now must all agree, for nothing says which of them is right."""
        self.check_process()
        with self.lock:
            self._feeds[feed.request.id] = feed
            self.wake(feed)
            self.wait(feed.changed, lambda: feed.opened is not None, feed)
            feed.changed.wait_for(lambda: all(s.is_open or s.refusal for s in feed.replicas.values()), 1.0)
            for supplier in feed.replicas.values():
                if isinstance(supplier.refusal, ConfigError):
                    raise supplier.refusal
            return cast(wire.Opened, feed.opened)

    def wait(
        self,
        condition: threading.Condition,
        done: Callable[[], bool],
        feed: Prefetcher | None = None,
        timed: bool = False,
    ) -> None:
        """With the lock held, wait until `done`, a refusal, or `timeout_s` of silence. `timed` adds to `waited_s`."""
        silent_s, last = 0.0, time.monotonic()
        self.check_open(feed)
        while not done():
            if refusal := self._refusal(feed, patient=silent_s < self._timeout_s):
                raise type(refusal)(*refusal.args)
            condition.wait(min(self._timeout_s / 4, _IDLE_TICK_S))
            self.check_open(feed)
            now = time.monotonic()
            heard = any(link.heard_at > last and not _refusal_of(link, feed) for link in self.links.values())
            # A long gap means that this process was paused, and that is not the daemon's silence.
            silent_s = 0.0 if heard else silent_s + min(now - last, 1.0)
            if feed is not None and timed:
                feed.waited_s += now - last
            last = now

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise Error("a client cannot be used across a fork; call queuesvc.connect again in the child process")

    def wake(self, feed: Prefetcher | None = None) -> None:
        """Takes no lock, so a finaliser may call it."""
        if os.getpid() == self._pid:
            if feed is not None:
                self._due.append(feed)
            with contextlib.suppress(OSError):
                self._button.send(b"!")

    def close_stream(self, feed: Prefetcher) -> None:
        feed.closed = True
        self.wake(feed)

    def close(self, wait: bool = True) -> None:
        self._stopping = self._stopping or Cancelled("the client is closed")
        self.wake()
        if wait and os.getpid() == self._pid and threading.current_thread() is not self._thread:
            self._thread.join(2)

    def check_open(self, feed: Prefetcher | None) -> None:
        if self._stopping:
            raise type(self._stopping)(*self._stopping.args)
        if feed is not None and feed.closed:
            raise Cancelled("the stream is closed")

    def _refusal(self, feed: Prefetcher | None, patient: bool) -> Error | None:
        """The reason to stop waiting: every daemon that has been found refuses, or patience is at an end."""
        links = [link for link in self.links.values() if link.has_answered or not link.has_been_tried]
        reasons = [_refusal_of(link, feed) for link in links]
        if patient and not (reasons and all(reasons)):
            return None
        if feed is not None:
            feed.forget_refusals()
        unknown = "".join(f"; the name {host!r} is not known" for host in self._resolver.unknown_hosts)
        silence = f"no answer from {self._where} for {self._timeout_s:g} s{unknown or '; is the daemon running?'}"
        return next(filter(None, reasons), Unavailable(silence))

    # The thread.

    def _run(self) -> None:
        self._poller.register(self._bell, zmq.POLLIN)
        next_tick = 0.0
        try:
            while not self._stopping:
                events = dict(self._poller.poll(int(max(next_tick - time.monotonic(), 0) * 1000) + 1))
                if self._bell.fileno() in events:
                    self._bell.recv(4096)
                now = time.monotonic()
                with self.lock:
                    for link in self.links.values():
                        if link.socket in events or link.monitor in events:
                            self._listen(link, link.monitor in events, now)
                    if now >= next_tick or not self.links:
                        next_tick = now + self._tick(now)
                    self._serve(now)
        except Exception as error:
            log.exception("the client's network thread has failed")
            self._stopping = Error(f"the client's network thread has failed: {error!r}")
        finally:
            self._shut_down()

    def _listen(self, link: Connection, has_events: bool, now: float) -> None:
        before = link.welcome, link.refusal, link.has_been_tried
        for reply in link.replies(now):
            number = reply.stream if isinstance(reply, wire.Rows) else getattr(reply, "id", None)
            if feed := self._feeds.get(number or 0):
                feed.handle(link, reply)
                self._due.append(feed)
            elif call := self._calls.get(number or 0):
                call.reply = reply
                self._changed.notify_all()
        if has_events:
            link.watch(now)
        if link.refusal and not before[1] and len(self.links) > 1:
            log.warning("leaving out a replica: %s", printable(str(link.refusal)))
        if (link.welcome, link.refusal, link.has_been_tried) != before:
            self._link_changed(link)

    def _link_changed(self, link: Connection) -> None:
        if link.welcome:
            self.limits = Limits(
                **{name: link.welcome.limits.get(name, usual) for name, usual in vars(Limits()).items()}
            )
        for call in self._calls.values():
            call.asked.pop(link, None)
        for feed in self._feeds.values():
            feed.replicas.pop(link, None)
            feed.changed.notify_all()
        self._due.extend(self._feeds.values())
        self._changed.notify_all()

    def _tick(self, now: float) -> float:
        """Returns the time until the next tick."""
        addresses = self._resolver.addresses
        for address in addresses:
            if address not in self.links:
                self.links[address] = Connection(address, self._credentials, self._poller)
        for address, link in list(self.links.items()):
            # A daemon speaks every second to a client whose streams it has. This one may have dropped them.
            if now - link.heard_at > _START_AFRESH_S and any(feed.is_open_at(link) for feed in self._feeds.values()):
                link.close()
                self._link_changed(link)
            # A replica that has left its name is used for as long as it answers.
            if address in addresses or link.welcome:
                link.keep_up(now)
            else:
                self.links.pop(address).close()
        self._due.extend(self._feeds.values())
        calm = len(self.links) == 1 and all(link.welcome for link in self.links.values())
        return _IDLE_TICK_S if calm else _TICK_S

    def _serve(self, now: float) -> None:
        for feed in {self._due.popleft() for _ in range(len(self._due))}:
            if not feed.closed:
                feed.send_requests(self.links.values(), self.request_ids, now)
            elif self._feeds.pop(feed.request.id, None):
                feed.close()
        for call in self._calls.values():
            if call.reply is None and all(now - when > _ASK_ANOTHER_S for when in call.asked.values()):
                links = [link for link in self.links.values() if link.welcome and link not in call.asked]
                if call.feed is not None:
                    links = list(filter(call.feed.is_open_at, links))
                for link in links[:1]:
                    call.asked[link] = now
                    link.send(call.request)

    def _shut_down(self) -> None:
        self._resolver.stop()
        with self.lock:
            for feed in self._feeds.values():
                feed.close()
            for link in self.links.values():
                link.close(linger_ms=100 if link.welcome else 0)
            self._changed.notify_all()
        self._bell.close()
        self._button.close()


def _refusal_of(link: Connection, feed: Prefetcher | None) -> Error | None:
    return link.refusal or (feed.replicas[link].refusal if feed and link in feed.replicas else None)
