import itertools
import os
import threading

import pytest

import queuesvc
from queuesvc._base.errors import BadRecord
from queuesvc_workers.runtime.read_ahead import ReadAhead
from support.daemons import Served, write_folder

# A hit in the decoded cache asks for the file's length and time, which a network file system is slow to give too.
SLOW_PNGS = """
import os, time

def slowed(call):
    def slow(path, *arguments, **options):
        if isinstance(path, bytes) and path.endswith(b".png"):
            time.sleep(0.002)
        return call(path, *arguments, **options)
    return slow

os.open, os.stat = slowed(os.open), slowed(os.stat)
"""


def square(key):
    if key == 7:
        raise BadRecord("seven")
    return key * key


def test_reads_overlap_and_come_back_in_order():
    together = threading.Barrier(4)
    reader = ReadAhead(lambda key: (together.wait(30), square(key))[1])
    reader.expect(range(8))
    assert [reader.take(key) for key in range(7)] == [key * key for key in range(7)]
    with pytest.raises(BadRecord, match="seven"):
        reader.take(7)


def test_reads_out_of_turn_and_changed_plans_give_the_right_record():
    reader, announced = ReadAhead(square), []
    reader.burst([1, 2, 7, 3], announced.append)
    reader.expect([1, 2, 4, 5])
    reader.expect([1, 2, 4, 6])
    assert [reader.take(key) for key in (1, 9, 2, 4, 6)] == [1, 81, 4, 16, 36]
    assert reader.is_empty
    assert announced == [1, 2, 7][: len(announced)]


def leads(reader, rows_a_chunk, chunks=8):
    """How many reads are started beyond each row, for a worker that knows this chunk and the next."""
    for row in range(rows_a_chunk * chunks):
        if reader.runs_low:
            reader.expect(range(row, (row // rows_a_chunk + 2) * rows_a_chunk))
        reader.take(row)
        yield len(reader._pending)


@pytest.mark.parametrize("rows_a_chunk", [8, 50, 80, 128, 500])
def test_every_thread_has_a_read_as_far_as_records_are_known(rows_a_chunk):
    reader = ReadAhead(str)
    reader._wanted_threads = 64
    assert min(leads(reader, rows_a_chunk)) >= min(rows_a_chunk, 96)


@pytest.mark.parametrize(("record_bytes", "most"), [(1 << 20, 64), (1 << 30, 16)])
def test_fewer_large_records_are_read_ahead(record_bytes, most):
    reader = ReadAhead(str, bytes_of=lambda value: record_bytes)
    reader.take(-1)
    assert max(leads(reader, 200, chunks=2)) == most - 1


def test_what_was_read_but_not_taken_is_forgotten_at_rest():
    version = [1]
    reader = ReadAhead(lambda key: version[0])
    reader.burst(["a"], lambda key: None)
    version[0] = 2
    reader.rest()
    assert reader.take("a") == 2


def test_average_size_may_decay_to_nothing():
    """Hits in the decoded cache read no bytes, so the moving average passes through every tiny number."""
    reader = ReadAhead(str, bytes_of=lambda value: 1000 * (value == "first"))
    reader.take("first")
    for key in range(12_000):
        reader.expect([])
        assert reader.take(key) == str(key)


def test_daemon_goes_on_when_the_cache_of_slow_storage_is_warm(tmp_path):
    folder = write_folder(tmp_path / "slow", classes=4, per_class=100, height=20, width=20)
    (tmp_path / "sitecustomize.py").write_text(SLOW_PNGS)
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))}
    with Served(folder, "--workers", 1, "--size", 16, env=env) as daemon, queuesvc.connect(daemon.address) as client:
        batches = itertools.islice(client.stream(batch_size=100), 300)
        assert sum(len(labels) for _, labels in batches) == 30_000
        assert "OverflowError" not in daemon.log
