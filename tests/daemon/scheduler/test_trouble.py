"""The scheduler's rules for failing storage, abandoned work, slow workers and its own errors."""

import pytest

from queuesvc import Unavailable
from queuesvc._daemon.scheduler import scheduler as scheduler_module
from queuesvc._daemon.scheduler.actions import Assign, Cancel, Fail, Kill, Send
from queuesvc._daemon.scheduler.restart import Exit
from queuesvc._daemon.scheduler.scheduler import Done
from queuesvc._daemon.scheduler.stream_state import STORAGE_RETRY_S
from queuesvc._daemon.scheduler.workers import KEEP_SPARES_S
from support.scheduling import ROW, advance, finish, new_job, new_scheduler, open_stream, run


@pytest.fixture
def scheduler():
    return new_scheduler()


def of_type(kind, actions):
    return [action for action in actions if isinstance(action, kind)]


def hang(scheduler, worker=1, **more):
    chunk = scheduler.workers[worker][0]
    scheduler.worker_lost(worker, Exit("hung", 4, chunk.number, hung=True, waited_for_storage=True, **more), "it hung")
    scheduler.worker_ready(worker)


def test_hung_read_gives_unavailable_the_second_time_and_leaves_no_trace(scheduler):
    job = new_job()
    stream, failures = open_stream(scheduler, job, 10), []
    for minute in (1, 2):
        advance(scheduler)
        scheduler.time_passed(60 * minute)
        hang(scheduler)
        scheduler.time_passed(60 * minute + 0.25)
        failures.append([(type(fail.error), str(fail.error)) for fail in of_type(Fail, advance(scheduler))])
    assert failures == [[], [(Unavailable, "storage does not answer: it hung")]]
    scheduler.stream_closed(stream)
    again = open_stream(scheduler, job, 10)
    run(scheduler, 3)
    assert (again.rows_sent, job.workload.known_bad) == (10, {})


def test_pauses_between_retries_go_to_other_streams(scheduler):
    failing, other = open_stream(scheduler, new_job(1), 1000), open_stream(scheduler, new_job(2), 10**6)
    tries = 0
    for tick in range(100):
        scheduler.time_passed(tick / 4)
        actions = advance(scheduler)
        while scheduler.workers[1] and scheduler.workers[1][0].shard.job is failing.job:
            scheduler.chunk_unreadable(1, "gone")
            tries += 1
        actions += advance(scheduler)
        if failed := of_type(Fail, actions):
            break
        for send in of_type(Send, actions):
            scheduler.frames_released(send.reservation.chunk)
            scheduler.rows_acknowledged(other, 1)
        assert scheduler.workers[1][0].shard.job is other.job
        while scheduler.workers[1]:
            finish(scheduler, 1)
    assert [(fail.stream, str(fail.error)) for fail in failed] == [(failing, "gone")]
    assert STORAGE_RETRY_S <= tick / 4 < 2 * STORAGE_RETRY_S
    assert tries <= tick + 1


def test_rows_before_an_unreadable_record_are_sent_before_the_error(scheduler):
    scheduler.worker_ready(2)
    stream = open_stream(scheduler, new_job(), 20)
    first, _ = advance(scheduler)
    for second in range(30):
        scheduler.chunk_unreadable(2, "gone")
        scheduler.time_passed(second + 1)
        assert not of_type(Fail, advance(scheduler))
    scheduler.chunk_done(first.worker, Done("rows", 10, 10 * ROW, 0.05))
    advance(scheduler)
    assert stream.rows_sent == 10


def test_slot_of_an_unreaped_worker_is_kept_and_their_number_is_bounded(scheduler):
    job = new_job()
    for pid in (101, 102):
        stream = open_stream(scheduler, job, 10)
        assert of_type(Assign, advance(scheduler))
        hang(scheduler, unreaped_pid=pid)
        scheduler.stream_closed(stream)
    refused, other = open_stream(scheduler, job, 10), open_stream(scheduler, new_job(2), 10)
    run(scheduler, 2)
    scheduler.time_passed(STORAGE_RETRY_S)
    (failed,) = advance(scheduler)
    assert (failed.stream, type(failed.error)) == (refused, Unavailable)
    scheduler.time_passed(100)
    assert (other.rows_sent, scheduler.store.used_bytes) == (10, 20 * ROW)
    scheduler.worker_reaped(101)
    scheduler.worker_reaped(102)
    assert scheduler.store.used_bytes == 0


def test_abandoned_chunk_is_cancelled_and_then_its_worker_is_killed(scheduler):
    job = new_job()
    stream = open_stream(scheduler, job, 10)
    (assigned,) = advance(scheduler)
    scheduler.stream_closed(stream)
    seen = []
    for tick in range(11):
        scheduler.time_passed(tick / 4)
        seen += [(tick / 4, action) for action in advance(scheduler)]
    assert seen == [(0.5, Cancel(1, assigned.chunk)), (2.5, Kill(1))]
    newcomer = open_stream(scheduler, job, 10)
    advance(scheduler)
    assert all(reservation.chunk is not assigned.chunk for reservation in newcomer.reservations)


def test_slow_chunk_is_left_alone_while_any_stream_waits_for_it(scheduler):
    job = new_job()
    leaving, _ = open_stream(scheduler, job, 10), open_stream(scheduler, job, 10)
    advance(scheduler)
    scheduler.stream_closed(leaving)
    for second in range(30):
        scheduler.time_passed(second)
        assert (advance(scheduler), scheduler.workers.spares_wanted) == ([], 0)


def test_spare_worker_serves_only_the_others_and_only_while_it_is_needed(scheduler):
    slow = open_stream(scheduler, new_job(1), 10**6)
    advance(scheduler)
    other = open_stream(scheduler, new_job(2), 10**6)
    for second in range(5):
        scheduler.time_passed(second)
    assert scheduler.workers.spares_wanted == 1
    scheduler.worker_ready(2, is_spare=True)
    assert [(action.worker, action.chunk.shard.job) for action in advance(scheduler)] == [(2, other.job)] * 2
    scheduler.stream_closed(slow)
    run(scheduler, 2)
    scheduler.time_passed(5 + KEEP_SPARES_S)
    assert scheduler.workers.spares_wanted == 0


def test_quick_job_does_not_wait_for_all_the_blocks_of_slow_ones(scheduler):
    quick = new_job(0)
    quick.block_s = 0.001
    for job in (*map(new_job, range(1, 25)), quick):
        open_stream(scheduler, job, 10)
    scheduler.advance()
    assert [request.shard.job.number for request in scheduler.blocks.next_requests()] == [0, 1]
    assert scheduler.blocks.next_requests() == []


def test_error_in_planning_one_stream_ends_that_stream_alone(scheduler, monkeypatch):
    broken, other = open_stream(scheduler, new_job(1), 10), open_stream(scheduler, new_job(2), 10)
    real = scheduler_module.chunk_rows
    monkeypatch.setattr(
        scheduler_module, "chunk_rows", lambda stream, *rest: 1 // 0 if stream is broken else real(stream, *rest)
    )
    (failed,) = of_type(Fail, advance(scheduler))
    assert (failed.stream, type(failed.error.__cause__)) == (broken, ZeroDivisionError)
    run(scheduler, 2)
    assert other.rows_sent == 10
