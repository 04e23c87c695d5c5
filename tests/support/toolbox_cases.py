"""What the toolbox's tests share."""

import builtins
import threading
from concurrent.futures import Future

import pytest

import queuesvc
from support import wait_for


def raises(name):
    """Expect the error that a golden case names."""
    return pytest.raises(getattr(queuesvc, name, None) or getattr(builtins, name))


def runner_threads():
    return [thread for thread in threading.enumerate() if thread.name == "queuesvc-queue-runner"]


def waiting_calls(queue):
    state = queue._state
    with state._changed:
        return len(state._puts) + len(state._takes)


def start(queue, function, *arguments):
    """Run a call on a thread, and return its future once it has finished or is waiting in `queue`."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    before = waiting_calls(queue)
    threading.Thread(target=run, daemon=True).start()
    wait_for(lambda: future.done() or waiting_calls(queue) > before)
    return future
