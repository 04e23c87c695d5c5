import numpy as np
import pytest

from queuesvc._daemon.scheduler.actions import Assign, Fail, Send
from queuesvc._daemon.scheduler.arena import Slots
from queuesvc._daemon.scheduler.restart import Exit, RestartBudget, StallTimer
from queuesvc._daemon.scheduler.scheduler import Scheduler
from support.scheduling import ROW, advance, finish, new_job, new_scheduler, open_stream, run


@pytest.fixture
def scheduler():
    return new_scheduler()


def test_each_worker_holds_two_chunks_of_a_quarter_second(scheduler):
    scheduler.worker_ready(2)
    open_stream(scheduler, new_job(row_s=0.005), 1000)
    advance(scheduler)
    assert [[chunk.span.count for chunk in chunks] for chunks in scheduler.workers.values()] == [[50, 50]] * 2


def test_chunk_of_a_dead_worker_goes_to_the_next_one(scheduler):
    open_stream(scheduler, new_job(), 10)
    (assigned,) = advance(scheduler)
    scheduler.worker_lost(1, Exit("was killed", chunk=assigned.chunk.number, from_outside=True))
    scheduler.worker_ready(2)
    assert advance(scheduler) == [Assign(2, assigned.chunk)]


@pytest.mark.parametrize(("hung", "times", "word"), [(False, 3, "killing"), (True, 2, "hanging")])
def test_record_that_keeps_ending_workers_is_known_bad(scheduler, hung, times, word):
    job = new_job()
    open_stream(scheduler, job, 10)
    for _ in range(times):
        assert not job.workload.known_bad
        (assigned,) = advance(scheduler)
        scheduler.worker_lost(1, Exit("fell", record=4, chunk=assigned.chunk.number, hung=hung))
        scheduler.worker_ready(1)
    assert job.workload.known_bad == {4: f"it keeps {word} workers: the last fell"}
    assert advance(scheduler) == [assigned]


@pytest.mark.parametrize("why", ["stopped", "planned"])
def test_record_is_not_blamed_for_a_worker_that_was_stopped_or_not_needed(scheduler, why):
    job = new_job()
    open_stream(scheduler, job, 10)
    for _ in range(50):
        (assigned,) = advance(scheduler)
        scheduler.worker_lost(1, Exit("ended", record=4, chunk=assigned.chunk.number, **{why: True}))
        scheduler.worker_ready(1)
    assert not job.workload.known_bad


def test_stream_fails_if_workers_keep_crashing_outside_any_record(scheduler):
    stream = open_stream(scheduler, new_job(), 10)
    for _ in range(3):
        (assigned,) = advance(scheduler)
        scheduler.worker_lost(1, Exit("crashed", chunk=assigned.chunk.number))
        scheduler.worker_ready(1)
    (failed,) = advance(scheduler)
    assert (type(failed), failed.stream) == (Fail, stream)
    assert "workers crashed repeatedly on this stream" in str(failed.error)


def test_streams_share_worker_time_not_rows(scheduler):
    cheap, dear = open_stream(scheduler, new_job(1, 0.001), 10**6), open_stream(scheduler, new_job(2, 0.01), 10**6)
    run(scheduler, 200)
    assert cheap.rows_sent / dear.rows_sent == pytest.approx(10, rel=0.1)


def test_stream_that_does_not_read_soon_stops_taking_workers_and_memory(scheduler):
    greedy, other = open_stream(scheduler, new_job(1), 10**9), open_stream(scheduler, new_job(2), 10**9)
    run(scheduler, 400, reading=[other])
    assert greedy.rows_sent < 0.05 * other.rows_sent
    assert greedy.held_bytes <= scheduler.store.slots.capacity // 2


@pytest.mark.parametrize(("memory", "most_credits"), [(1 << 24, 30), (1 << 18, 400), (ROW, 3000)])
def test_stream_that_acknowledges_only_when_asked_never_leaves_the_worker_idle(memory, most_credits):
    scheduler = Scheduler(memory)
    scheduler.worker_ready(1)
    stream, credits = open_stream(scheduler, new_job(), 3000), 0
    while stream.requests:
        for action in advance(scheduler):
            if isinstance(action, Send):
                scheduler.frames_released(action.reservation.chunk)
        if stream.in_transit:
            scheduler.rows_acknowledged(stream, len(stream.in_transit))
            credits += 1
        elif stream.requests:
            assert scheduler.workers[1] or (advance(scheduler) and scheduler.workers[1])
            finish(scheduler, 1)
    assert not stream.unacknowledged
    assert 0 < credits <= most_credits


def test_streams_on_the_same_positions_cost_one(scheduler):
    job = new_job()
    streams = [open_stream(scheduler, job, 500) for _ in range(4)]
    run(scheduler, 100)
    assert [stream.rows_sent for stream in streams] == [500] * 4
    assert scheduler.samples_computed == 500


@pytest.mark.parametrize(("unchanged", "computed"), [(True, 10), (False, 20)])
def test_latecomer_gets_kept_rows_only_if_their_files_are_unchanged(scheduler, unchanged, computed):
    job = new_job()
    open_stream(scheduler, job, 10)
    run(scheduler, 3)
    late = open_stream(scheduler, job, 10)
    (check,) = advance(scheduler)
    assert check.chunk.stamp == b"same"
    scheduler.chunk_checked(1, unchanged)
    run(scheduler, 3)
    assert (late.rows_sent, scheduler.samples_computed) == (10, computed)


def test_slots_never_overlap_and_merge_when_freed():
    rng, slots, held = np.random.RandomState(0), Slots(64 * 100), {}
    for _ in range(3000):
        size = 64 * rng.randint(1, 20)
        if (offset := slots.allocate(size)) is not None:
            assert all(offset + size <= start or start + length <= offset for start, length in held.items())
            held[offset] = size
        else:
            start = list(held)[rng.randint(len(held))]
            slots.free(start, held.pop(start))
        assert slots.used == sum(held.values())
    for start, size in held.items():
        slots.free(start, size)
    assert slots.allocate(6400) == 0


def test_crashes_at_start_end_the_attempts_sooner_than_kills_from_outside():
    crashing, killed = RestartBudget(), RestartBudget()
    assert [crashing.allows_another_try(Exit("crashed")) for _ in range(3)] == [True, True, False]
    assert all(killed.allows_another_try(Exit("was killed", from_outside=True)) for _ in range(20))


def test_pause_of_the_daemon_itself_is_no_hang():
    timer = StallTimer()
    assert [timer.unchanged_s("record 4", now) for now in (0, 0.5, 7200)] == [0, 0.5, 1.5]
    assert timer.unchanged_s("record 5", 7201) == 0
