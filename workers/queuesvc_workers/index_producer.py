"""The index producer: turns spans of positions into blocks of record indices."""

import time

from queuesvc._wire import children as wire
from queuesvc_workers.runtime.jobs import Jobs
from queuesvc_workers.runtime.program import Inbox, WorkerStatus, run_program
from queuesvc_workers.runtime.sources import collect_garbage


class Producer:
    def __init__(self, setup: wire.Setup, status: WorkerStatus, inbox: Inbox) -> None:
        self._jobs, self._status, self._inbox = Jobs(setup), status, inbox

    def ready(self) -> wire.Ready:
        return wire.Ready()

    def answer(self, message: wire.Define | wire.Forget | wire.DequeueMany | wire.Update) -> wire.Block | None:
        if isinstance(message, wire.Update):
            self._status.show(wire.PREPARING)
            self._jobs.apply_update(message, self._inbox)
            collect_garbage(message)
            return None
        if not isinstance(message, wire.DequeueMany):
            self._jobs.apply(message)
            return None
        self._status.show(wire.PREPARING)
        began = time.perf_counter()
        indices = self._jobs[message.job].order.records(message.span.positions())
        return wire.Block(indices, time.perf_counter() - began)

    def rest(self) -> None:
        """It holds nothing that could go stale."""


if __name__ == "__main__":
    run_program(Producer)
