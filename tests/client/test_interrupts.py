"""Ctrl-C in the middle of a call, as in a notebook, after which the same stream or queue is used again."""

import signal
import threading
import time

import numpy as np
import pytest

from queuesvc._client.reorder_buffer import ReorderBuffer


@pytest.fixture(params=["stream", "queue"])
def take(request, client):
    """Gives batches in which position p is record p % 21."""
    if request.param == "stream":
        return client.stream(batch_size=4, shuffle=False).next_batch
    queue = client.input_queue()
    for start in range(0, 90, 9):
        queue.enqueue_many(np.arange(start, start + 9) % 21, np.arange(start, start + 9) % 21 // 7)
    return lambda: queue.dequeue_many(4)


def test_interrupt_while_rows_are_handed_over_moves_no_row(take, monkeypatch):
    drop = ReorderBuffer.drop

    def interrupted(pieces, count):
        drop(pieces, count)
        raise KeyboardInterrupt

    batches = [take() for _ in range(3)]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ReorderBuffer, "drop", interrupted)
        take()
    batches += [take() for _ in range(7)]
    assert [p for batch in batches for p in batch.positions] == list(range(40))
    for batch in batches:
        assert (batch.indices == batch.positions % 21).all()
        assert (batch.labels == batch.indices // 7).all()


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
