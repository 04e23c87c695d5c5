"""The worker program: reads, decodes and augments chunks of records, straight into the shared arena."""

from queuesvc import _system
from queuesvc._wire import children as wire
from queuesvc_workers.program import Board, Inbox, Role, run_program


def _worker(setup: wire.Setup, board: Board, inbox: Inbox) -> Role:
    # Imported here, so that a library that cannot be loaded is reported to the daemon with its traceback.
    from queuesvc_workers.worker import Worker

    return Worker(setup, board, inbox)


if __name__ == "__main__":
    _system.keep_freed_memory()
    run_program(_worker)
