import contextlib
import socket

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuesvc._sample.parts import Arrays, Texts
from queuesvc._sample.samples import Fault
from queuesvc._wire import children, messages
from queuesvc._wire.channel import Channel
from queuesvc._wire.codec import ProtocolError
from queuesvc._wire.messages import REPLIES, REQUESTS

ROWS = messages.Rows(
    3,
    1,
    messages.WireSamples(
        np.arange(2),
        np.int32([4, 5]),
        np.ones((2, 2, 2, 3), np.uint8),
        np.ones((2, 3), np.float32),
        np.zeros((2, 3), np.float32),
        faults=[Fault(1, "a.jpg", "cut", "record")],
        fields={"name": ["x", "y"], "age": np.float32([1, 2])},
        parts={"boxes": Arrays(np.ones(4, np.float32), shapes=[[1, 4], [0, 4]]), "caption": Texts(["a", None])},
    ),
)
OPEN = messages.Open(1, "train", [{"op": "flip"}], [3, 4], sampler={"kind": "balanced"}, indices=np.arange(3))
EXAMPLES = [(REPLIES, ROWS), (REQUESTS, OPEN), (REQUESTS, messages.Fetch(2, 1, 0, 3, np.arange(3), np.arange(3)))]

anything = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=4) | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


def as_bytes(frames):
    return [bytes(frame) for frame in frames]


@pytest.mark.parametrize(("codec", "message"), EXAMPLES)
def test_message_survives_the_trip(codec, message):
    frames = as_bytes(codec.encode(message))
    assert repr(codec.decode(frames)) == repr(message)


def test_version_1_headers_are_pinned():
    header, indices = as_bytes(REQUESTS.encode(messages.Fetch(2, 1, 40, 2, np.array([7, 9])), token="t"))
    assert indices == b"\7\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0"
    assert msgpack.unpackb(header) == {
        "version": 1,
        "kind": "fetch",
        "token": "t",
        "id": 2,
        "stream": 1,
        "first": 40,
        "count": 2,
        "indices": {"frame": 1, "dtype": "<i8", "shape": [2]},
        "controls": None,
    }


def test_unknown_keys_are_passed_over_and_defaults_filled_in():
    header = msgpack.packb({"version": 1, "kind": "open", "id": 5, "from_the_future": [1]})
    assert REQUESTS.decode([header]) == messages.Open(5)


def test_credit_is_due_at_once_unless_the_daemon_says_otherwise():
    header, *arrays = as_bytes(REPLIES.encode(ROWS))
    silent = {key: value for key, value in msgpack.unpackb(header).items() if key != "credit_due"}
    assert REPLIES.decode([msgpack.packb(silent), *arrays]).credit_due


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"version": 2, "kind": "hello", "id": 1}, "protocol version 2; this side speaks 1"),
        ({"version": 1, "kind": "hullo"}, "unknown kind of message 'hullo'"),
        ({"version": 1, "kind": "hello"}, "id is missing"),
        ({"version": 1, "kind": "hello", "id": True}, "id: expected int, got bool"),
        ({"version": 1, "kind": "keys", "id": 1, "indices": {"frame": 1, "dtype": "|O", "shape": [1]}}, "not allowed"),
        ({"version": 1, "kind": "keys", "id": 1, "indices": {"frame": 1, "dtype": "<i8", "shape": [9]}}, "8 bytes are"),
        ({"version": 1, "kind": "keys", "id": 1, "indices": {"frame": 2, "dtype": "<i8", "shape": [1]}}, "is missing"),
    ],
)
def test_malformed_message_is_explained(header, message):
    with pytest.raises(ProtocolError, match=message):
        REQUESTS.decode([msgpack.packb(header), bytes(8)])


@settings(max_examples=300)
@given(st.lists(st.binary(max_size=60), max_size=3))
def test_arbitrary_bytes_give_only_protocol_errors(frames):
    with pytest.raises(ProtocolError):
        REQUESTS.decode(frames)


@settings(max_examples=500)
@given(st.sampled_from(EXAMPLES), st.data())
def test_damaged_bytes_give_a_message_or_a_protocol_error(example, data):
    codec, message = example
    frames = [bytearray(frame) for frame in as_bytes(codec.encode(message))]
    frame = data.draw(st.sampled_from([frames[0], *frames]))
    start = data.draw(st.integers(0, len(frame) - 1))
    frame[start : start + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    with contextlib.suppress(ProtocolError):
        assert type(codec.decode(frames)) in vars(messages).values()


@settings(max_examples=500)
@given(st.sampled_from(EXAMPLES), anything, st.data())
def test_any_value_in_any_place_gives_a_message_or_a_protocol_error(example, value, data):
    codec, message = example
    header, *arrays = as_bytes(codec.encode(message))
    place = root = msgpack.unpackb(header)
    while isinstance(place[key := data.draw(st.sampled_from(list(place)))], dict) and data.draw(st.booleans()):
        place = place[key]
    place[key] = value
    with contextlib.suppress(ProtocolError):
        assert type(codec.decode([msgpack.packb(root), *arrays])) is type(message)


def test_claimed_lengths_and_depths_are_refused_before_memory_is_spent():
    for header in (b"\xdd\xff\xff\xff\xff", b"\xdf\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff", b"\x91" * 100_000):
        with pytest.raises(ProtocolError):
            REQUESTS.decode([header])


def test_channel_never_blocks_the_daemon_and_loses_nothing():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        daemon = Channel(ours, children.FROM_CHILD, children.TO_CHILD)
        child = Channel(theirs, children.TO_CHILD, children.FROM_CHILD)
        for size in (10**6, 0, 3):
            daemon.send(children.Block(np.arange(size), 0.0))
        assert not daemon.flush()
        blocks = []
        while len(blocks) < 3:
            daemon.flush()
            blocks += child.receive()
        assert [block.indices.sum() for block in blocks] == [499_999_500_000, 0, 3]
        ours.close()
        with pytest.raises(EOFError):
            child.receive()
