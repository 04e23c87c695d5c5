"""The worker program: reads, decodes and augments chunks of records, straight into the shared arena."""

import gc

from queuesvc._base import system
from queuesvc._wire import children as wire
from queuesvc_workers.runtime.program import Inbox, Role, WorkerStatus, run_program


def _worker(setup: wire.Setup, status: WorkerStatus, inbox: Inbox) -> Role:
    gc.disable()  # Importing Numba makes many objects and little garbage.
    # Imported here, so that a library that cannot be loaded is reported to the daemon with its traceback.
    from queuesvc_workers.runtime.worker import Worker

    gc.freeze()
    gc.enable()
    return Worker(setup, status, inbox)


if __name__ == "__main__":
    system.keep_freed_memory()
    run_program(_worker)
