"""Starts the producer and the workers, watches them, and replaces those that die or hang."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import zmq

from queuesvc import _launch
from queuesvc._core import restart
from queuesvc._daemon.child import Child
from queuesvc._errors import ConfigError, Unavailable
from queuesvc._wire import children as wire

log = logging.getLogger("queuesvc")

PRODUCER = 0
"""The producer's seat. Workers sit in seats 1 to N."""


class Crew:
    def __init__(self, workers: int, setup: wire.Setup, fds: Sequence[int], poller: zmq.Poller) -> None:
        self.seats: dict[int, Child] = {}
        self.restarts = 0
        self.pixel_version = ""
        self._workers, self._setup, self._fds, self._poller = workers, setup, fds, poller
        self._budgets = {seat: restart.Budget() for seat in range(workers + 1)}
        self._was_ready = False
        self._by_fd: dict[int, int] = {}
        self._backed_up: set[int] = set()

    def start(self) -> None:
        for seat in range(self._workers + 1):
            self._start(seat)

    @property
    def ready(self) -> bool:
        """True from the first moment at which every child has started."""
        self._was_ready = self._was_ready or all(child.ready for child in self.seats.values())
        return self._was_ready

    @property
    def reaping(self) -> bool:
        return len(self._by_fd) < len(self.seats)

    def send(self, seat: int, message: Any) -> None:
        child = self.seats[seat]
        if child.ending is None:
            child.channel.send(message)
            self._flush(seat)

    def answers(self, fd: int) -> Iterator[tuple[int, Any]]:
        """The messages, each with its sender's seat, that came with an event on `fd`."""
        if (seat := self._by_fd.get(fd)) is None:
            return
        child = self.seats[seat]
        self._flush(seat)
        try:
            messages = child.channel.receive()
        except EOFError:
            self._kill(seat, restart.Loss(""))
            return
        for message in messages:
            if child.ready or self._started(seat, message):
                yield seat, message

    def inspect(self, now: float, owing: set[int], sample_timeout_s: float) -> None:
        """`owing` are the seats that have been asked for something."""
        for seat in list(self._by_fd.values()):
            if loss := self.seats[seat].trouble(now, seat in owing, sample_timeout_s):
                self._kill(seat, loss)

    def losses(self) -> Iterator[tuple[int, str, restart.Loss]]:
        """The seat, name and loss of each child that has just been reaped. Its successor is on the way."""
        for seat, child in list(self.seats.items()):
            if loss := child.reap():
                yield seat, child.name, loss
                if child.ready or self._budgets[seat].allows_another_try(loss):
                    self.restarts += 1
                    self._start(seat)
                else:
                    self._vacate(seat, f"it keeps dying before it is ready, and last {loss.how}")

    def forget_all_but(self, jobs: set[int]) -> None:
        for seat, child in self.seats.items():
            for job in child.jobs - jobs:
                self.send(seat, wire.Forget(job))
            child.jobs &= jobs

    def stop(self) -> None:
        for child in self.seats.values():
            child.channel.connection.close()
        _launch.stop([child.process for child in self.seats.values()], asked_s=0.5, terminated_s=0.3)

    def _start(self, seat: int) -> None:
        name, module = ("the producer", "index_producer") if seat == PRODUCER else (f"worker {seat}", "preprocess")
        child = self.seats[seat] = Child(name, f"queuesvc_workers.{module}", self._setup, self._fds)
        self._by_fd[child.fd] = seat
        self._poller.register(child.fd, zmq.POLLIN)
        self._flush(seat)

    def _started(self, seat: int, message: wire.Ready | wire.Failed) -> bool:
        if isinstance(message, wire.Ready) and seat != PRODUCER:
            self.pixel_version = self.pixel_version or message.pixel_version
            if message.pixel_version != self.pixel_version:
                message = wire.Failed("the installed decoders have changed since the daemon started; restart it")
        if isinstance(message, wire.Failed):
            self._kill(seat, restart.Loss("could not start"))
            _launch.stop([self.seats[seat].process], asked_s=1, terminated_s=0)
            self._vacate(seat, message.reason)
            return False
        self.seats[seat].ready = True
        self._budgets[seat] = restart.Budget()
        return True

    def _vacate(self, seat: int, reason: str) -> None:
        """Give up on a seat. The daemon goes on only if it has been serving, and has another worker."""
        problem = f"{self.seats.pop(seat).name} cannot start: {reason}"
        if not self._was_ready:
            raise ConfigError(problem)
        if seat == PRODUCER or len(self.seats) == 1:
            raise Unavailable(problem)
        log.error("%s", problem)

    def _kill(self, seat: int, loss: restart.Loss) -> None:
        child = self.seats[seat]
        self._poller.unregister(child.fd)
        del self._by_fd[child.fd]
        self._backed_up.discard(seat)
        child.kill(loss)

    def _flush(self, seat: int) -> None:
        child = self.seats[seat]
        if child.channel.flush() == (seat in self._backed_up):
            self._backed_up ^= {seat}
            self._poller.modify(child.fd, zmq.POLLIN | (zmq.POLLOUT if seat in self._backed_up else 0))
