"""Starts the producer and the workers, watches them, and replaces those that die or hang. It never waits for one."""

import dataclasses
import logging
import subprocess
import time
from collections import defaultdict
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
"""The producer's id. Workers have 1 to N, and spare workers those above."""
WORKER_MODULE = "queuesvc_workers.preprocess"


class WorkerPool:
    def __init__(
        self,
        workers: int,
        setup: wire.Setup,
        fds: Sequence[int],
        poller: zmq.Poller,
        worker_module: str = WORKER_MODULE,
        with_producer: bool = True,
    ) -> None:
        self.children: dict[int, Child] = {}
        self.restarts = 0
        self.pixel_version = ""
        self.setup = setup
        self.dataset_fds: Sequence[int] = ()
        """A new child inherits these besides `fds`. A reload changes them together with `setup`."""
        self._workers, self._spares = workers, 0
        self._fds, self._poller = fds, poller
        self._worker_module, self._with_producer = worker_module, with_producer
        self._budgets: defaultdict[int, restart.RestartBudget] = defaultdict(restart.RestartBudget)
        self._was_ready = False
        self._running: dict[int, int] = {}
        """The id of each child that has not been killed, by the descriptor of its channel."""
        self._dying: set[int] = set()
        self._given_up: set[int] = set()
        self._unreaped: list[subprocess.Popen[bytes]] = []
        self._backed_up: set[int] = set()
        """Those whose channel has bytes that could not be sent yet."""

    @property
    def ready(self) -> bool:
        """True from the first moment at which every child has started."""
        self._was_ready = self._was_ready or all(child.ready for child in self.children.values())
        return self._was_ready

    @property
    def reaping(self) -> bool:
        """Whether `exits` will soon have something to say. No descriptor tells when."""
        return bool(self._dying)

    @property
    def size(self) -> int:
        """The number of workers, spares aside."""
        return sum(not self.is_spare(worker_id) for worker_id in self.children if worker_id != PRODUCER)

    def is_spare(self, worker_id: int) -> bool:
        return worker_id > self._workers

    def start(self) -> None:
        """Start every child that is missing."""
        wanted = range(PRODUCER if self._with_producer else 1, self._workers + self._spares + 1)
        taken = {*self._running.values(), *self._dying, *self._given_up}
        for worker_id in wanted:
            try:
                if worker_id not in taken:
                    self._start(worker_id)
            except OSError as error:
                if not self._was_ready:
                    raise
                log.error("cannot start a child process, and will try again: %s", error)
                return

    def set_spares(self, count: int) -> None:
        """The change is made by the next `inspect`."""
        self._spares = count

    def send(self, worker_id: int, message: Any, fds: Sequence[int] = ()) -> None:
        child = self.children[worker_id]
        if child.ending is None:
            child.channel.send(message, fds)
            self._flush(worker_id)

    def broadcast(self, message: wire.Update, fds: Sequence[int] = ()) -> None:
        """A child that cannot be told is replaced, and learns it from `setup`."""
        for worker_id in self.children:
            try:
                self.send(worker_id, message, fds)
            except OSError as error:
                self.kill(worker_id, restart.Exit(f"was replaced, since it could not be told of a reload ({error})"))

    def id_of(self, fd: int) -> int | None:
        return self._running.get(fd)

    def receive(self, fd: int) -> Iterator[tuple[int, Any]]:
        """The messages, each with its sender's id, that came with an event on `fd`."""
        if (worker_id := self.id_of(fd)) is None:
            return
        child = self.children[worker_id]
        self._flush(worker_id)
        try:
            messages = child.channel.receive()
        except EOFError:
            self.kill(worker_id, restart.Exit())
            return
        for message in messages:
            if child.ready or self._accept_first_message(worker_id, message):
                yield worker_id, message

    def inspect(self, now: float, busy: set[int], sample_timeout_s: float) -> None:
        """Call it a few times a second. `busy` are the ids of the children that have been asked for something."""
        for worker_id in list(self._running.values()):
            if worker_id > self._workers + self._spares:
                self.kill(worker_id, restart.Exit("was a spare, and is no longer needed", planned=True))
            elif ending := self.children[worker_id].reason_to_replace(now, worker_id in busy, sample_timeout_s):
                self.kill(worker_id, ending)
        self.start()

    def kill(self, worker_id: int, ending: restart.Exit) -> None:
        """`exits` reports it once it can run no more code."""
        child = self.children[worker_id]
        if child.ending is None:
            self._poller.unregister(child.fd)
            del self._running[child.fd]
            self._backed_up.discard(worker_id)
            self._dying.add(worker_id)
            child.kill(ending)

    def exits(self) -> Iterator[tuple[int, str, restart.Exit]]:
        """The id, name and exit of each child that has just ended. Its replacement is started."""
        for worker_id in list(self._dying):
            child = self.children[worker_id]
            if (ending := child.reap(time.monotonic())) is None:
                continue
            self._dying.remove(worker_id)
            if ending.unreaped_pid is not None:
                self._unreaped.append(child.process)
            if child.start_error is not None:
                self._give_up(worker_id, child.start_error)
                continue
            yield worker_id, child.name, ending
            if worker_id > self._workers + self._spares:
                del self.children[worker_id]
            elif child.ready or self._budgets[worker_id].allows_another_try(ending):
                self.restarts += not ending.planned
                self.start()
            else:
                self._give_up(worker_id, f"it keeps dying before it is ready, and last {ending.how}")

    def reaped_late(self) -> list[int]:
        """Each `unreaped_pid` whose process has gone since the last call."""
        gone = [process.pid for process in self._unreaped if process.poll() is not None]
        self._unreaped = [process for process in self._unreaped if process.pid not in gone]
        return gone

    def forget_all_but(self, jobs: set[int]) -> None:
        for worker_id, child in self.children.items():
            for job in child.jobs - jobs:
                self.send(worker_id, wire.Forget(job))
            child.jobs &= jobs

    def stop(self) -> None:
        for child in self.children.values():
            child.channel.close()
        launch.stop([child.process for child in self.children.values()], asked_s=0.5, terminated_s=0.3)

    def _start(self, worker_id: int) -> None:
        if worker_id == PRODUCER:
            name, module = "the producer", "queuesvc_workers.index_producer"
        else:
            name, module = f"worker {worker_id}", self._worker_module
        setup = dataclasses.replace(self.setup, is_replacement=self._was_ready)
        child = self.children[worker_id] = Child(name, module, setup, [*self._fds, *self.dataset_fds])
        self._running[child.fd] = worker_id
        self._poller.register(child.fd, zmq.POLLIN)
        self._flush(worker_id)

    def _accept_first_message(self, worker_id: int, message: wire.Ready | wire.Failed) -> bool:
        child = self.children[worker_id]
        if isinstance(message, wire.Failed):
            child.start_error = message.reason
        elif worker_id != PRODUCER:
            self.pixel_version = self.pixel_version or message.pixel_version
            if message.pixel_version != self.pixel_version:
                child.start_error = "the installed decoders have changed since the daemon started; restart it"
        if child.start_error is not None:
            self.kill(worker_id, restart.Exit("could not start"))
            return False
        child.ready = True
        self._budgets.pop(worker_id, None)
        return True

    def _give_up(self, worker_id: int, reason: str) -> None:
        """The daemon goes on without this child only if it has been serving, and has another worker."""
        problem = f"{self.children.pop(worker_id).name} cannot start: {reason}"
        self._given_up.add(worker_id)
        if not self._was_ready:
            raise ConfigError(problem)
        if worker_id == PRODUCER or not self.size:
            raise Unavailable(problem)
        log.error("%s", problem)

    def _flush(self, worker_id: int) -> None:
        """Send what can be sent, and poll for room only while something is left."""
        child = self.children[worker_id]
        is_backed_up = not child.channel.flush()
        if is_backed_up != (worker_id in self._backed_up):
            self._backed_up ^= {worker_id}
            self._poller.modify(child.fd, zmq.POLLIN | (zmq.POLLOUT if is_backed_up else 0))
