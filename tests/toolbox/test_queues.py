import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from queuesvc import Cancelled, ConfigError, InvalidArgument
from queuesvc.toolbox.queues import FIFOQueue, RandomShuffleQueue
from support import golden_cases, wait_for
from support.toolbox_cases import raises, start, waiting_calls

both_kinds = pytest.mark.parametrize(
    "make", [FIFOQueue, lambda capacity, *rest: RandomShuffleQueue(capacity, 0, *rest, seed=0)], ids=["fifo", "shuffle"]
)


def perform(queue, step):
    op = step["op"].removeprefix("start_")
    if op == "close_cancel":
        return queue.close(cancel_pending_enqueues=True)
    arguments = [[step["arg"]] if op == "enqueue_many" else step["arg"]] if "arg" in step else []
    return getattr(queue, op)(*arguments)


@golden_cases("queue")
def test_golden_steps(case):
    capacity, floor = case["capacity"], case["min_after_dequeue"]
    queue = FIFOQueue(capacity, np.int32, [()]) if floor is None else RandomShuffleQueue(capacity, floor, np.int32)
    with queue:
        outcomes = []
        for step in case["steps"]:
            outcomes.append(start(queue, perform, queue, step))
            if step.get("error") == "blocks":
                assert not outcomes[-1].done()
            elif not step["op"].startswith("start_"):
                outcomes[-1].exception(30)
    unseen = [value for step in case["steps"] if "enqueue" in step["op"] for value in np.ravel(step["arg"])]
    for step, outcome in zip(case["steps"], outcomes, strict=True):
        if case.get("quirk"):
            assert outcome.result(30) is None  # A second close is harmless.
        elif step.get("error") == "blocks":
            outcome.exception(30)
        elif "error" in step:
            with raises(step["error"]):
                outcome.result(30)
        elif "sample" in step:
            assert np.shape(outcome.result(30)) == np.shape(step["sample"])
            for value in np.ravel(outcome.result()):
                unseen.remove(value)
        else:
            assert np.asarray(outcome.result(30)).tolist() == step["result"]


@both_kinds
def test_many_threads_lose_and_repeat_nothing_and_keep_rows_aligned(make):
    queue, blocks = make(7), np.arange(2000).reshape(4, -1)

    def produce(values):
        for part in np.array_split(values, 45):
            queue.enqueue_many([part, part[:, None] * [1.0, 2.0]])

    with ThreadPoolExecutor(8) as pool:
        taken = [pool.submit(lambda n: [queue.dequeue_many(n) for _ in range(500 // n)], n) for n in (1, 5, 20, 100)]
        list(pool.map(produce, blocks))
    ids, pairs = map(np.concatenate, zip(*(batch for future in taken for batch in future.result()), strict=True))
    assert sorted(ids) == list(range(2000))
    assert np.array_equal(pairs, ids[:, None] * [1, 2])


def test_shuffling_is_uniform():
    queue, counts = RandomShuffleQueue(5, 0, seed=0), np.zeros((5, 5))
    for _ in range(1000):
        queue.enqueue_many(np.arange(5))
        counts[np.arange(5), [*queue.dequeue_many(2), queue.dequeue(), *queue.dequeue_many(2)]] += 1
    assert np.abs(counts - 200).max() < 50


def test_shuffling_is_local():
    queue = RandomShuffleQueue(10, 6, seed=0)
    start(queue, queue.enqueue_many, np.arange(500))
    queue.close()
    output = queue.dequeue_many(500)
    assert sorted(output) == list(range(500))
    assert (output - np.arange(500)).max() == 10 - 1


@both_kinds
def test_arrays_are_copied_in_and_out(make):
    queue, buffer = make(4), np.zeros(3)
    for value in (1, 2):
        buffer[:] = value
        queue.enqueue(buffer)
    first = queue.dequeue()
    first += 10
    assert sorted([first[0] - 10, queue.dequeue()[0]]) == [1, 2]


@both_kinds
def test_bytes_keep_their_trailing_zeros_and_names_make_dicts(make):
    queue = make(4, [bytes, np.int64], None, ["record", "label"])
    queue.enqueue_many({"label": [7], "record": [b"a\0\0"]})
    assert queue.dequeue() == {"record": b"a\0\0", "label": 7}


@both_kinds
def test_shapes_may_vary_but_then_cannot_be_stacked_and_nothing_is_lost(make):
    queue = make(9, np.float32)
    for length in (2, 2, 3, 1):
        queue.enqueue(np.full(length, length))
    with pytest.raises(InvalidArgument, match="one at a time"):
        queue.dequeue_many(4)
    queue.close()
    assert sorted(element.tolist() for element in queue) == [[1], [2, 2], [2, 2], [3, 3, 3]]


@pytest.mark.parametrize("values", [[1, 2], [[1, 2]], ([1, 2],), np.array([1, 2]), [np.array([1, 2])]])
@pytest.mark.parametrize("dtypes", [None, np.int32, [np.int32]])
def test_one_component_need_not_be_wrapped(values, dtypes):
    queue = FIFOQueue(4, dtypes)
    queue.enqueue_many(values)
    assert queue.dequeue_many(2).tolist() == [1, 2]


def test_an_empty_dequeue_has_the_declared_form():
    images, labels = FIFOQueue(1, [np.uint8, np.int64], [(4, 4), ()]).dequeue_many(0)
    assert (images.shape, images.dtype, labels.shape, labels.dtype) == ((0, 4, 4), np.uint8, (0,), np.int64)


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ([[1, 2], 300], "uint8 cannot hold"),
        ([[1, 2], 0.5], "float64, but the queue holds uint8"),
        ([[1, 2], "3"], "text"),
        ([[1, 2, 3], 3], r"component 0 has shape \(3,\)"),
        ([[1, 2]], "2 components, not 1"),
        ([[1, [2]], 3], "equal length"),
        ({"x": [1, 2], "y": 3}, "lists, not dicts"),
    ],
)
def test_a_wrong_element_is_refused(element, message):
    queue = FIFOQueue(4, [np.float32, np.uint8], [(2,), ()])
    with pytest.raises(InvalidArgument, match=message):
        queue.enqueue(element)
    assert queue.size() == 0


@pytest.mark.parametrize("arguments", [(0,), (2.5,), (4, "colour"), (4, [int, int], [()]), (4, int, [(None,)])])
def test_a_wrong_queue_is_refused(arguments):
    with pytest.raises(ConfigError):
        FIFOQueue(*arguments)


def test_a_close_that_waits_for_an_enqueue_refuses_later_ones():
    queue = FIFOQueue(1)
    pending = start(queue, queue.enqueue_many, [1, 2, 3])
    queue.close()
    with pytest.raises(Cancelled):
        queue.enqueue(4)
    assert (list(queue), pending.result(30), queue.is_closed()) == ([1, 2, 3], None, True)


def interrupt_once_waiting(queue):
    def interrupt():
        wait_for(lambda: waiting_calls(queue))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()


@pytest.fixture
def ctrl_c():
    """A test run in the background of a shell inherits an ignored SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield interrupt_once_waiting
    signal.signal(signal.SIGINT, previous)


@both_kinds
def test_ctrl_c_interrupts_a_dequeue_and_gives_back_its_rows(make, ctrl_c):
    queue = make(4)
    queue.enqueue_many([1, 2, 3])
    ctrl_c(queue)
    with pytest.raises(KeyboardInterrupt):
        queue.dequeue_many(4)
    assert sorted(queue.dequeue_many(3)) == [1, 2, 3]


def test_ctrl_c_interrupts_an_enqueue_and_withdraws_the_rest(ctrl_c):
    queue = FIFOQueue(2)
    ctrl_c(queue)
    with pytest.raises(KeyboardInterrupt):
        queue.enqueue_many([1, 2, 3])
    queue.close()
    assert list(queue) == [1, 2]
