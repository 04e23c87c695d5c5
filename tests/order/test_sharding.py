import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from queuesvc._order.sharding import Sharding, Span


@given(
    sharding=st.builds(Sharding, st.integers(1, 4), st.integers(1, 4)),
    first=st.integers(0, 50),
    count=st.integers(0, 20),
    rows=st.builds(slice, st.none() | st.integers(0, 25), st.none() | st.integers(0, 25)),
)
def test_span_is_sliced_like_the_list_of_its_positions(sharding, first, count, rows):
    rank = first // sharding.group % sharding.stride
    own = [position for position in range(400) if position // sharding.group % sharding.stride == rank]
    span = Span(first, count, sharding, np.arange(count), np.arange(count) * 2)
    assert (span.phase, own[span.start], own[span.stop]) == (own[0], first, span.next_first)
    assert span.positions().tolist() == own[span.start : span.stop]

    part = span[rows]
    assert part.positions().tolist() == own[span.start : span.stop][rows]
    assert (part.controls // 2).tolist() == part.indices.tolist() == list(range(count))[rows]
