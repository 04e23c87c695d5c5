"""How many rows make a chunk, how large its slot is, and how much one stream may hold."""

from queuesvc._daemon.scheduler.arena import ALIGNMENT, aligned
from queuesvc._daemon.scheduler.block_queue import BLOCK_ROWS
from queuesvc._daemon.scheduler.chunks import ChunkStore, Workload
from queuesvc._daemon.scheduler.stream_state import Request, StreamState

CHUNK_S = 0.25
"""A chunk is sent whole, so this is about the longest that a finished row waits for its neighbours."""
WORKER_DEPTH = 2
"""How many chunks a worker holds. With its next one in hand it never waits for the collector, and can read ahead."""
# Each chunk costs the collector, a worker and the client about 2 ms of Python in all. Beyond 32 MiB, glibc would give
# the client fresh pages for every one.
_CHUNK_BYTES = 30 << 20
_MIN_SHARE_S = 0.005
_FIRST_ROW_BYTES = 1 << 20


def chunk_rows(stream: StreamState, request: Request, store: ChunkStore, workers: int) -> int:
    """The size of the request's next chunk; 0 if another chunk holds its next row."""
    workload = request.shard.job.workload
    following = store.at_or_after(request.shard, request.planned)
    rows = min(request.stop, following.start if following else request.stop) - request.planned
    if rows <= 0:
        return 0
    if workload.row_bytes is None or workload.row_s is None:
        return 1
    row_s, workers = max(workload.row_s, 1e-9), max(workers, 1)
    room = min(_CHUNK_BYTES, store.slots.capacity // (4 * WORKER_DEPTH * workers))
    # A stream that asks for little at a time should still keep every worker busy.
    share = max(stream.rows_owed / workers, _MIN_SHARE_S / row_s)
    fitting = min(room / workload.row_bytes, CHUNK_S / row_s, share)
    limit = max(1, int(min(fitting, BLOCK_ROWS)))
    # Chunks of equal size, rather than full ones and a small remainder.
    chunks = (rows + limit - 1) // limit
    return (rows + chunks - 1) // chunks


def slot_size(workload: Workload, rows: int, store: ChunkStore) -> int:
    wanted = int(rows * (workload.row_bytes or _FIRST_ROW_BYTES) + 0.5)
    return max(min(aligned(wanted), aligned(store.slots.capacity // 4)), ALIGNMENT)


def has_credit(stream: StreamState, size: int, store: ChunkStore, workers: int) -> bool:
    """Flow control: a stream holds no more than is left for everybody else, but is always allowed one chunk."""
    messages = len(stream.reservations) + len(stream.unacknowledged)
    if messages >= _max_messages(workers):
        return False
    return not messages or stream.held_bytes + size <= store.available_bytes


def credit_is_due(stream: StreamState, store: ChunkStore, workers: int) -> bool:
    """Every credit wakes the collector, so none is asked for while the stream is being served and has room to spare."""
    messages = len(stream.reservations) + len(stream.unacknowledged)
    is_half_spent = 2 * messages > _max_messages(workers)
    return not stream.reservations or is_half_spent or 3 * stream.held_bytes > store.available_bytes


def _max_messages(workers: int) -> int:
    return 2 * WORKER_DEPTH * workers + 12
