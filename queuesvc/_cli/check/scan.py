"""Spreads all records over child processes, and replaces a child that a record kills or hangs."""

import dataclasses
import math
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

import numpy as np

from queuesvc._base import launch
from queuesvc._base.errors import Unavailable
from queuesvc._base.limits import Limits
from queuesvc._cli.check import child
from queuesvc._sources.base import Handle
from queuesvc._sources.python.source import start_reader

_MAX_A_RUN = 256
_RUNS_A_CHILD = 8


class Findings:
    """What decoding showed, for each record of one dataset."""

    def __init__(self, size: int) -> None:
        self.sides = np.zeros((size, 2), np.int32)
        """Height and width; zeros for a bad record."""
        self.labels = np.full(size, -1, np.int64)
        """Only from sources whose labels come with their items."""
        self.digests = np.zeros(size, f"V{child.DIGEST_BYTES}")
        self.bad: dict[int, str] = {}


class _Run(NamedTuple):
    dataset: int
    start: int
    stop: int


class _Child:
    def __init__(self, handles: Sequence[Handle], limits: Limits) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            fds = [theirs.fileno(), *(fd for handle in handles for fd in handle.fds)]
            self.process = start_reader(child.__name__, str(theirs.fileno()), fds=fds)
            self.channel = Connection(ours.detach())
        self.run: _Run | None = None
        """What it has yet to answer for. None while it starts."""
        self.deadline = math.inf
        child.send(self.channel, {"limits": dataclasses.asdict(limits), "datasets": [h.plain for h in handles]})

    def end(self, grace_s: float = 0) -> str:
        """Kill and reap it, and say how it ended."""
        launch.stop([self.process], grace_s, 0)
        self.channel.close()
        return launch.how_it_ended(self.process.returncode or 0)


class Scan:
    def __init__(
        self, handles: Sequence[Handle], sizes: Sequence[int], limits: Limits, workers: int, timeout_s: float
    ) -> None:
        self._handles, self._limits, self._workers, self._timeout_s = handles, limits, workers, timeout_s
        self._findings = [Findings(size) for size in sizes]
        step = min(max(sum(sizes) // (workers * _RUNS_A_CHILD), 1), _MAX_A_RUN)
        self._runs = deque(
            _Run(dataset, start, min(start + step, size))
            for dataset, size in enumerate(sizes)
            for start in range(0, size, step)
        )
        self._children: list[_Child] = []
        self._done = 0

    def run(self, progress: Callable[[int], object]) -> list[Findings]:
        """Examine everything. `progress` is told how many more records are done."""
        try:
            while self._runs or any(one.run for one in self._children):
                while self._runs and len(self._children) < self._workers:
                    self._children.append(_Child(self._handles, self._limits))
                self._attend()
                progress(self._done)
                self._done = 0
        finally:
            for one in self._children:
                one.end()
        return self._findings

    def _attend(self) -> None:
        patience_s = min(one.deadline for one in self._children) - time.monotonic()
        readable = wait([one.channel for one in self._children], min(max(patience_s, 0), 1))
        for one in list(self._children):
            if one.channel in readable:
                try:
                    self._hear(one)
                except (EOFError, OSError):
                    self._lose(one, f"the process that read it {one.end(grace_s=1)}")
            elif time.monotonic() > one.deadline:
                one.end()
                self._lose(one, f"it was still not decoded after {self._timeout_s:g} s (sample_timeout_s)")

    def _hear(self, one: _Child) -> None:
        kind, *content = child.receive(one.channel)
        if kind == child.FAILED:
            raise Unavailable(f"cannot finish the check: {content[0]}")
        if one.run:
            findings, index = self._findings[one.run.dataset], one.run.start
            if kind == child.GOOD:
                findings.sides[index], findings.labels[index], findings.digests[index] = content
            else:
                findings.bad[index] = content[0]
            one.run = self._rest(one.run)
        one.deadline = time.monotonic() + self._timeout_s
        if not one.run and self._runs:
            one.run = self._runs.popleft()
            child.send(one.channel, one.run)
        elif not one.run:
            one.end()
            self._children.remove(one)

    def _lose(self, one: _Child, reason: str) -> None:
        self._children.remove(one)
        if not one.run:
            raise Unavailable(f"a process for decoding {one.end()} as it started")
        self._findings[one.run.dataset].bad[one.run.start] = reason
        if rest := self._rest(one.run):
            self._runs.appendleft(rest)

    def _rest(self, run: _Run) -> _Run | None:
        """Count the run's first record as done."""
        self._done += 1
        return run._replace(start=run.start + 1) if run.start + 1 < run.stop else None
