"""How pipelines end: by their input, an error, a coordinator, a close, a drop or the program's exit."""

import gc
import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest

from queuesvc import NotFound, OutOfRange
from queuesvc.toolbox import queues, records
from support import wait_for
from support.toolbox_cases import runner_threads, start, waiting_calls


def failing_after(n, error):
    yield from range(n)
    raise error


def endless_pipeline(source=None):
    numbers = queues.range_input_producer(100) if source is None else source
    return queues.prefetch_queue(queues.shuffle_batch(([n, n] for n in numbers), 4, 20, 10, num_threads=3))


def run_python(code):
    prelude = "import os, threading\nfrom queuesvc.toolbox import queues\n"
    return subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True, timeout=60)


def test_the_last_worker_to_retire_closes_the_queue():
    queue, slow = queues.FIFOQueue(9), queues.FIFOQueue(1)
    quick, _ = queues.QueueRunner(queue, [[1, 2], slow]).create_threads(start=True)
    quick.join()
    assert not queue.is_closed()
    slow.enqueue(3)
    slow.close()
    assert list(queue) == [1, 2, 3]


def test_an_op_may_be_a_function_that_enqueues():
    queue, numbers, coord = queues.FIFOQueue(2), queues.range_input_producer(20, 1), queues.Coordinator()
    queues.add_queue_runner(queues.QueueRunner(queue, [lambda: queue.enqueue(numbers.dequeue())] * 3))
    threads = queues.start_queue_runners(coord=coord)
    assert sorted(queue) == list(range(20))
    coord.join(threads)
    assert coord.joined


@pytest.mark.parametrize("error", [KeyError("bad"), SystemExit(3)])
def test_an_error_travels_down_a_pipeline_after_the_good_batches(error):
    batches = queues.prefetch_queue(queues.batch(failing_after(5, error), 2))
    assert [next(batches).tolist(), next(batches).tolist()] == [[0, 1], [2, 3]]
    for _ in range(2):
        with pytest.raises(type(error)) as caught:
            next(batches)
        assert caught.value is error
        assert "failing_after" in [entry.name for entry in caught.traceback]


def test_one_failing_source_ends_a_join_whose_others_are_idle():
    with pytest.raises(KeyError):
        list(queues.batch_join([queues.FIFOQueue(1), failing_after(1, KeyError())], 2))
    wait_for(lambda: not runner_threads())


def test_a_missing_file_reaches_the_consumer_and_its_producer_stops(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\1\0\2\0")
    reader = records.FixedLengthRecordReader(2)
    rows = reader.read(queues.string_input_producer([tmp_path / "a.bin", tmp_path / "b.bin"], shuffle=False))
    with queues.batch(rows, 2) as batches:
        assert next(batches)[1].tolist() == [b"\1\0", b"\2\0"]
        with pytest.raises(NotFound, match=r"b\.bin"):
            next(batches)
    assert not runner_threads()


def test_with_a_coordinator_an_error_stops_everything_and_is_never_out_of_range():
    coord, failing, other, error = queues.Coordinator(), queues.FIFOQueue(9), queues.FIFOQueue(1), KeyError("bad")
    queues.QueueRunner(other, [itertools.count()]).create_threads(None, coord, start=True)
    runner = queues.QueueRunner(failing, [failing_after(2, error)])
    runner.create_threads(coord, start=True)
    assert failing.dequeue_many(2).tolist() == [0, 1]
    for call in (failing.dequeue, lambda: list(other), coord.join):
        with pytest.raises(KeyError):
            call()
    assert (coord.should_stop(), runner.exceptions_raised, runner_threads()) == (True, [error], [])


def test_the_tutorials_loop_stops_producers_and_batchers():
    batches, coord = endless_pipeline(), queues.Coordinator()
    threads = queues.start_queue_runners(coord=coord)
    assert len(threads) == 5
    next(batches)
    coord.request_stop()
    coord.join(threads)
    assert not runner_threads()
    assert len(list(batches)) <= 8


def test_a_coordinator_keeps_the_first_real_error_until_cleared():
    coord = queues.Coordinator()
    with coord.stop_on_exception():
        raise OutOfRange
    assert coord.wait_for_stop(0)
    coord.join()
    coord.clear_stop()
    assert not coord.should_stop()
    coord.request_stop((KeyError, KeyError("first"), None))
    coord.request_stop(KeyError("second"))
    with pytest.raises(KeyError, match="first"):
        coord.join()


def test_join_names_a_thread_that_outlives_the_grace_period():
    coord, release = queues.Coordinator(), threading.Event()
    thread = threading.Thread(target=release.wait, name="stuck")
    thread.start()
    coord.request_stop()
    coord.join([thread], 0, ignore_live_threads=True)
    with pytest.raises(RuntimeError, match="stuck"):
        coord.join([thread], 0)
    release.set()


def test_closing_the_last_stage_ends_every_thread():
    with endless_pipeline() as batches:
        next(batches)
    batches.close()
    wait_for(lambda: not runner_threads())


def test_closing_ends_threads_that_wait_upstream_and_leaves_that_queue_usable():
    source = queues.FIFOQueue(4)
    with queues.batch(source, 2, num_threads=2) as batches:
        wait_for(lambda: waiting_calls(source))
        consumer = start(batches, batches.dequeue)
    assert isinstance(consumer.exception(30), OutOfRange)
    assert not runner_threads()
    source.enqueue(1)
    assert source.dequeue() == 1


def test_dropping_a_pipeline_ends_every_thread_without_the_garbage_collector():
    gc.disable()
    try:
        for _ in range(10):
            for first, second in endless_pipeline():
                assert np.array_equal(first, second)
                break
        wait_for(lambda: not runner_threads())
    finally:
        gc.enable()


def test_exit_is_clean_with_threads_running_or_stuck():
    result = run_python(
        "a = queues.batch(queues.range_input_producer(9), 2); next(a)\n"
        "b = queues.batch(iter(threading.Event().wait, None), 2)"
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_a_forked_child_gets_an_error_instead_of_waiting_for_ever():
    result = run_python("a = queues.batch(queues.FIFOQueue(1), 2)\nif os.fork(): os.wait()\nelse: next(a)")
    assert "build the pipeline after the fork" in result.stderr
