import numpy as np
import pytest

from queuesvc._daemon.scheduler.arena import Slots
from queuesvc._daemon.scheduler.block_queue import BLOCK_ROWS
from queuesvc._daemon.scheduler.chunks import Job, Workload
from queuesvc._daemon.scheduler.restart import Budget, Loss, Watch
from queuesvc._daemon.scheduler.scheduler import Assign, Done, Scheduler, Send
from queuesvc._order.sharding import Sharding

ROW = 1024


def new_job(number=1, row_s=0.005):
    return Job(number, Workload(row_bytes=ROW, row_s=row_s))


def advance(join):
    actions = join.advance()
    while orders := join.blocks.orders():
        for order in orders:
            join.blocks.block_produced(order.lane.sharding.positions(order.first, BLOCK_ROWS))
        actions += join.advance()
    return actions


def finish(join, worker, stamp=b"same"):
    chunk = join.workers[worker][0]
    rows = len(chunk.indices)
    join.chunk_done(worker, Done("rows", rows, rows * ROW, rows * chunk.lane.job.workload.row_s, stamp))


def stream(join, job, rows):
    demand = join.stream_opened(job, Sharding(), 0)
    join.rows_requested(demand, 1, 0, rows)
    return demand


def run(join, turns, reading=None):
    """Worker 1 finishes a chunk each turn, and the streams in `reading` take what is sent to them."""
    for _ in range(turns):
        for action in advance(join):
            if isinstance(action, Send) and (reading is None or action.demand in reading):
                join.frames_released(action.claim.chunk)
                join.rows_acknowledged(action.demand, 1)
        if join.workers[1] and join.workers[1][0].result is None:
            finish(join, 1)
        elif join.workers[1]:
            join.chunk_checked(1, unchanged=True)


@pytest.fixture
def join():
    join = Scheduler(1 << 20, spare_bytes=1 << 18)
    join.worker_ready(1)
    return join


@pytest.mark.parametrize(
    ("is_remote", "row_s", "held"), [(False, 0.005, [50] * 2), (True, 0.005, [25] * 4), (True, 1, [1] * 2)]
)
def test_remote_work_is_held_in_more_and_smaller_chunks(join, is_remote, row_s, held):
    demand = stream(join, new_job(row_s=row_s), 1)
    advance(join)
    join.chunk_done(1, Done("rows", 1, ROW, row_s, is_remote=is_remote))
    join.worker_ready(2)
    join.rows_requested(demand, 2, 1, 1000)
    advance(join)
    assert [[len(chunk.indices) for chunk in chunks] for chunks in join.workers.values()] == [held, held]


def test_chunk_of_a_dead_worker_goes_to_the_next_one(join):
    stream(join, new_job(), 10)
    (assigned,) = advance(join)
    join.worker_lost(1, Loss("was killed", chunk=assigned.chunk.number, from_outside=True))
    join.worker_ready(2)
    assert advance(join) == [Assign(2, assigned.chunk)]


@pytest.mark.parametrize(
    ("loss", "times", "kind"),
    [({}, 3, "record"), ({"hung": True}, 2, "record"), ({"hung": True, "reading": True}, 2, "storage")],
)
def test_record_that_keeps_ending_workers_is_poisoned(join, loss, times, kind):
    job = new_job()
    stream(join, job, 10)
    for _ in range(times):
        assert not job.workload.poisoned
        (assigned,) = advance(join)
        assert join.worker_lost(1, Loss("fell", record=4, chunk=assigned.chunk.number, **loss)) == []
        join.worker_ready(1)
    assert {record: verdict[0] for record, verdict in job.workload.poisoned.items()} == {4: kind}


def test_record_is_not_blamed_for_a_worker_that_was_stopped(join):
    job = new_job()
    stream(join, job, 10)
    for _ in range(50):
        (assigned,) = advance(join)
        assert join.worker_lost(1, Loss("was stopped", record=4, chunk=assigned.chunk.number, stopped=True)) == []
        join.worker_ready(1)
    assert not job.workload.poisoned


def test_stream_fails_if_workers_keep_crashing_outside_any_record(join):
    demand, failed = stream(join, new_job(), 10), []
    for _ in range(3):
        (assigned,) = advance(join)
        failed.append(join.worker_lost(1, Loss("crashed", chunk=assigned.chunk.number)))
        join.worker_ready(1)
    assert failed == [[], [], [demand]]


def test_streams_share_worker_time_not_rows(join):
    cheap, dear = stream(join, new_job(1, 0.001), 10**6), stream(join, new_job(2, 0.01), 10**6)
    run(join, 200)
    assert cheap.rows_sent / dear.rows_sent == pytest.approx(10, rel=0.1)


def test_stream_that_does_not_read_soon_stops_taking_workers_and_memory(join):
    greedy, other = stream(join, new_job(1), 10**9), stream(join, new_job(2), 10**9)
    run(join, 400, reading=[other])
    assert greedy.rows_sent < 0.05 * other.rows_sent
    assert greedy.held_bytes <= join.store.slots.capacity // 2


@pytest.mark.parametrize(("memory", "most_credits"), [(1 << 24, 30), (1 << 18, 400), (ROW, 3000)])
def test_stream_that_acknowledges_only_when_asked_never_leaves_the_worker_idle(memory, most_credits):
    join = Scheduler(memory)
    join.worker_ready(1)
    demand, credits = stream(join, new_job(), 3000), 0
    while demand.requests:
        for action in advance(join):
            if isinstance(action, Send):
                join.frames_released(action.claim.chunk)
        if demand.in_transit:
            join.rows_acknowledged(demand, len(demand.in_transit))
            credits += 1
        elif demand.requests:
            assert join.workers[1] or (advance(join) and join.workers[1])
            finish(join, 1)
    assert not demand.unacknowledged
    assert 0 < credits <= most_credits


def test_streams_on_the_same_positions_cost_one(join):
    job = new_job()
    demands = [stream(join, job, 500) for _ in range(4)]
    run(join, 100)
    assert [demand.rows_sent for demand in demands] == [500] * 4
    assert join.samples_computed == 500


@pytest.mark.parametrize(("unchanged", "computed"), [(True, 10), (False, 20)])
def test_latecomer_gets_kept_rows_only_if_their_files_are_unchanged(join, unchanged, computed):
    job = new_job()
    stream(join, job, 10)
    run(join, 3)
    late = stream(join, job, 10)
    (check,) = advance(join)
    assert check.chunk.stamp == b"same"
    join.chunk_checked(1, unchanged)
    run(join, 3)
    assert (late.rows_sent, join.samples_computed) == (10, computed)


def test_slots_never_overlap_and_merge_when_freed():
    rng, slots, held = np.random.RandomState(0), Slots(64 * 100), {}
    for _ in range(3000):
        size = 64 * rng.randint(1, 20)
        if (offset := slots.take(size)) is not None:
            assert all(offset + size <= start or start + length <= offset for start, length in held.items())
            held[offset] = size
        else:
            start = list(held)[rng.randint(len(held))]
            slots.give_back(start, held.pop(start))
        assert slots.used == sum(held.values())
    for start, size in held.items():
        slots.give_back(start, size)
    assert slots.take(6400) == 0


def test_crashes_at_start_end_the_attempts_sooner_than_kills_from_outside():
    crashing, killed = Budget(), Budget()
    assert [crashing.allows_another_try(Loss("crashed")) for _ in range(3)] == [True, True, False]
    assert all(killed.allows_another_try(Loss("was killed", from_outside=True)) for _ in range(20))


def test_pause_of_the_daemon_itself_is_no_hang():
    watch = Watch()
    assert [watch.still_s("record 4", now) for now in (0, 0.5, 7200)] == [0, 0.5, 1.5]
    assert watch.still_s("record 5", 7201) == 0
