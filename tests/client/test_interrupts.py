"""Ctrl-C in the middle of a call, as in a notebook, after which the same stream or queue is used again."""

import inspect
import itertools
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from queuesvc._client.reorder_buffer import ReorderBuffer


@pytest.fixture(params=["stream", "queue"])
def reader(request, client):
    """A stream or queue in which position p is record p % 21, and a function that takes four rows of it."""
    if request.param == "stream":
        stream = client.stream(batch_size=4, shuffle=False)
        return stream, stream.next_batch
    queue = client.input_queue()
    for start in range(0, 9000, 9):
        queue.enqueue_many(np.arange(start, start + 9) % 21, np.arange(start, start + 9) % 21 // 7)
    return queue, lambda: queue.dequeue_many(4)


def is_right(batch):
    return (batch.indices == batch.positions % 21).all() and (batch.labels == batch.indices // 7).all()


def interrupted_at(point, function):
    """Call it with Ctrl-C at the given call or return inside the client. False if it finished before that."""
    events = itertools.count()

    def trace(frame, event, argument):
        if "_client" not in Path(frame.f_code.co_filename).parts or frame.f_code.co_flags & inspect.CO_GENERATOR:
            return None
        if event in ("call", "return") and next(events) == point:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def test_interrupt_while_rows_are_handed_over_moves_no_row(reader, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    _, take = reader
    batches = [take() for _ in range(3)]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ReorderBuffer, "drop", interrupt)
        take()
    batches += [take() for _ in range(7)]
    assert [p for batch in batches for p in batch.positions] == list(range(40))
    assert all(map(is_right, batches))


def test_interrupt_at_any_call_or_return_leaves_the_rows_at_position(reader):
    source, take = reader
    for point in itertools.count():
        before = source.position
        was_interrupted = interrupted_at(point, take)
        assert source.position in (before, before + 4)
        position, batch = source.position, take()
        assert batch.positions.tolist() == list(range(position, position + 4))
        assert is_right(batch)
        if not was_interrupted:
            break
    assert point > 20


def test_interrupted_enqueue_adds_all_its_rows_or_none(client):
    queue = client.input_queue()
    for point in itertools.count():
        was_interrupted = interrupted_at(point, lambda: queue.enqueue_many([1, 2], labels=[101, 102]))
        queue.enqueue_many([7, 14])
        batch = queue.dequeue_many(queue.pending)
        rows = list(zip(batch.indices.tolist(), batch.labels.tolist(), strict=True))
        assert rows in ([(7, 1), (14, 2)], [(1, 101), (2, 102), (7, 1), (14, 2)])
        if not was_interrupted:
            break
    assert point > 10


def test_interrupt_while_another_thread_has_the_lock_leaves_the_client_working(client):
    network, main, failures = client._network, threading.get_ident(), []
    condition = threading.Condition(network.lock)

    def hold():
        try:
            with network.lock:
                condition.notify()
                time.sleep(0.1)  # Nothing tells when the waiter has begun to take the lock back.
                signal.pthread_kill(main, signal.SIGUSR1)
                time.sleep(0.1)
        except RuntimeError as error:
            failures.append(error)

    holder, before = threading.Thread(target=hold), signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), network.lock:
            holder.start()
            network.wait(condition, lambda: False)
    finally:
        holder.join()
        signal.signal(signal.SIGUSR1, before)
    assert (failures, client.describe().size) == ([], 21)
