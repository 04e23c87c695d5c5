import numpy as np

from queuesvc._client.buffer_pool import BufferPool

BYTES = np.dtype(np.uint8)


def test_arrays_of_different_sizes_each_get_their_memory_back():
    pool = BufferPool(4)
    large, small = pool.empty((8 << 20,), BYTES), pool.empty((1 << 20,), BYTES)
    large[0], small[0] = 11, 22
    del large, small
    assert pool.empty((9 << 20,), BYTES)[0] == 11 and pool.empty((1 << 20,), BYTES)[0] == 22


def test_memory_is_not_used_again_while_any_view_of_it_is_alive():
    pool = BufferPool(4)
    view = pool.empty((4, 1 << 20), BYTES)[2:].T
    assert not np.may_share_memory(view, pool.empty((4, 1 << 20), BYTES))
