"""The worker program: reads, decodes and augments chunks of records, straight into the shared arena."""

from queuesvc._base import system
from queuesvc._wire import children as wire
from queuesvc_workers.runtime.program import Inbox, Role, WorkerStatus, run_program


def _worker(setup: wire.Setup, status: WorkerStatus, inbox: Inbox) -> Role:
    # Imported here, so that a library that cannot be loaded is reported to the daemon with its traceback.
    from queuesvc_workers.runtime.worker import Worker

    return Worker(setup, status, inbox)


if __name__ == "__main__":
    system.keep_freed_memory()
    run_program(_worker)
