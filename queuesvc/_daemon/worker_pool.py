"""Starts the producer and the workers, watches them, and replaces those that die or hang."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import zmq

from queuesvc._base import launch
from queuesvc._base.errors import ConfigError, Unavailable
from queuesvc._daemon.child import Child
from queuesvc._daemon.scheduler import restart
from queuesvc._wire import children as wire

log = logging.getLogger("queuesvc")

PRODUCER = 0
"""The producer's seat. Workers sit in seats 1 to N."""


class WorkerPool:
    def __init__(self, workers: int, setup: wire.Setup, fds: Sequence[int], poller: zmq.Poller) -> None:
        self.children: dict[int, Child] = {}
        self.restarts = 0
        self.pixel_version = ""
        self._workers, self._setup, self._fds, self._poller = workers, setup, fds, poller
        self._budgets = {worker_id: restart.RestartBudget() for worker_id in range(workers + 1)}
        self._was_ready = False
        self._by_fd: dict[int, int] = {}
        self._backed_up: set[int] = set()

    def start(self) -> None:
        for worker_id in range(self._workers + 1):
            self._start(worker_id)

    @property
    def ready(self) -> bool:
        """True from the first moment at which every child has started."""
        self._was_ready = self._was_ready or all(child.ready for child in self.children.values())
        return self._was_ready

    @property
    def reaping(self) -> bool:
        return len(self._by_fd) < len(self.children)

    def send(self, worker_id: int, message: Any) -> None:
        child = self.children[worker_id]
        if child.ending is None:
            child.channel.send(message)
            self._flush(worker_id)

    def answers(self, fd: int) -> Iterator[tuple[int, Any]]:
        """The messages, each with its sender's seat, that came with an event on `fd`."""
        if (worker_id := self._by_fd.get(fd)) is None:
            return
        child = self.children[worker_id]
        self._flush(worker_id)
        try:
            messages = child.channel.receive()
        except EOFError:
            self._kill(worker_id, restart.Exit(""))
            return
        for message in messages:
            if child.ready or self._started(worker_id, message):
                yield worker_id, message

    def inspect(self, now: float, owing: set[int], sample_timeout_s: float) -> None:
        """`owing` are the seats that have been asked for something."""
        for worker_id in list(self._by_fd.values()):
            if ending := self.children[worker_id].trouble(now, worker_id in owing, sample_timeout_s):
                self._kill(worker_id, ending)

    def exits(self) -> Iterator[tuple[int, str, restart.Exit]]:
        """The seat, name and ending of each child that has just been reaped. Its successor is on the way."""
        for worker_id, child in list(self.children.items()):
            if ending := child.reap():
                yield worker_id, child.name, ending
                if child.ready or self._budgets[worker_id].allows_another_try(ending):
                    self.restarts += 1
                    self._start(worker_id)
                else:
                    self._vacate(worker_id, f"it keeps dying before it is ready, and last {ending.how}")

    def forget_all_but(self, jobs: set[int]) -> None:
        for worker_id, child in self.children.items():
            for job in child.jobs - jobs:
                self.send(worker_id, wire.Forget(job))
            child.jobs &= jobs

    def stop(self) -> None:
        for child in self.children.values():
            child.channel.connection.close()
        launch.stop([child.process for child in self.children.values()], asked_s=0.5, terminated_s=0.3)

    def _start(self, worker_id: int) -> None:
        name, module = (
            ("the producer", "index_producer") if worker_id == PRODUCER else (f"worker {worker_id}", "preprocess")
        )
        child = self.children[worker_id] = Child(name, f"queuesvc_workers.{module}", self._setup, self._fds)
        self._by_fd[child.fd] = worker_id
        self._poller.register(child.fd, zmq.POLLIN)
        self._flush(worker_id)

    def _started(self, worker_id: int, message: wire.Ready | wire.Failed) -> bool:
        if isinstance(message, wire.Ready) and worker_id != PRODUCER:
            self.pixel_version = self.pixel_version or message.pixel_version
            if message.pixel_version != self.pixel_version:
                message = wire.Failed("the installed decoders have changed since the daemon started; restart it")
        if isinstance(message, wire.Failed):
            self._kill(worker_id, restart.Exit("could not start"))
            launch.stop([self.children[worker_id].process], asked_s=1, terminated_s=0)
            self._vacate(worker_id, message.reason)
            return False
        self.children[worker_id].ready = True
        self._budgets[worker_id] = restart.RestartBudget()
        return True

    def _vacate(self, worker_id: int, reason: str) -> None:
        """Give up on a seat. The daemon goes on only if it has been serving, and has another worker."""
        problem = f"{self.children.pop(worker_id).name} cannot start: {reason}"
        if not self._was_ready:
            raise ConfigError(problem)
        if worker_id == PRODUCER or len(self.children) == 1:
            raise Unavailable(problem)
        log.error("%s", problem)

    def _kill(self, worker_id: int, ending: restart.Exit) -> None:
        child = self.children[worker_id]
        self._poller.unregister(child.fd)
        del self._by_fd[child.fd]
        self._backed_up.discard(worker_id)
        child.kill(ending)

    def _flush(self, worker_id: int) -> None:
        child = self.children[worker_id]
        if child.channel.flush() == (worker_id in self._backed_up):
            self._backed_up ^= {worker_id}
            self._poller.modify(child.fd, zmq.POLLIN | (zmq.POLLOUT if worker_id in self._backed_up else 0))
