"""Drives the scheduler by hand."""

from queuesvc._daemon.scheduler.actions import Send
from queuesvc._daemon.scheduler.chunks import Job, Workload
from queuesvc._daemon.scheduler.scheduler import Done, Scheduler
from queuesvc._order.sharding import Sharding, Span

ROW = 1024


def new_job(number=1, row_s=0.005):
    return Job(number, Workload(row_bytes=ROW, row_s=row_s))


def advance(scheduler):
    actions = scheduler.advance()
    while orders := scheduler.blocks.next_requests():
        for order in orders:
            scheduler.blocks.block_produced(order.span.positions())
        actions += scheduler.advance()
    return actions


def finish(scheduler, worker, stamp=b"same"):
    chunk = scheduler.workers[worker][0]
    rows = chunk.span.count
    scheduler.chunk_done(worker, Done("rows", rows, rows * ROW, rows * chunk.shard.job.workload.row_s, stamp))


def open_stream(scheduler, job, rows):
    stream = scheduler.stream_opened(job, Sharding(), 0)
    scheduler.rows_requested(stream, 1, Span(0, rows))
    return stream


def run(scheduler, turns, reading=None):
    """Worker 1 finishes a chunk each turn, and the streams in `reading` take what is sent to them."""
    for _ in range(turns):
        for action in advance(scheduler):
            if isinstance(action, Send) and (reading is None or action.stream in reading):
                scheduler.frames_released(action.reservation.chunk)
                scheduler.rows_acknowledged(action.stream, 1)
        if scheduler.workers[1] and scheduler.workers[1][0].result is None:
            finish(scheduler, 1)
        elif scheduler.workers[1]:
            scheduler.chunk_checked(1, unchanged=True)


def new_scheduler():
    scheduler = Scheduler(1 << 20, keep_bytes=1 << 18)
    scheduler.worker_ready(1)
    return scheduler
