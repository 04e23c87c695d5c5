"""Parts of every kind, from a worker's slot through both codecs to collation."""

import numpy as np
import pytest

from queuesvc._client.target_collation import collate, rows_of
from queuesvc._sample.parts import Values
from queuesvc._sample.samples import Samples
from queuesvc._sample.shared import join_shared, split_shared
from queuesvc._sample.targets import PartType
from queuesvc._wire import messages
from queuesvc._wire.children import Made
from queuesvc._wire.codec import Codec
from queuesvc_workers.runtime.slot import Slot
from queuesvc_workers.transforms.layers import allocate

ONE = np.ones(1, np.float32)


def sample(number, free):
    image = allocate((3, 5, 1), np.dtype(np.uint8), free)
    image[...] = number
    return {
        "image": Values(image, ONE, ONE * number),
        "boxes": Values(np.full((number, 4), number, np.float64)),
        "map": Values(np.full((2, number + 1), number, np.uint8)),
        "clip": Values(np.full((1, 2, 2, 1), number, np.int16)),
        "view": Values(np.full((2, 2, 1), number, np.uint8), ONE * 2, ONE),
        "caption": f"number {number}",
    }


def written(numbers, memory):
    slot = Slot(memory)
    for number in numbers:
        if not slot.add(None if number is None else sample(number, slot.free)) or slot.is_full:
            break
    rows = np.arange(len(slot.samples))
    return Samples(rows, rows, slot.parts())


def through(codec, message):
    return codec.decode([bytes(frame) for frame in codec.encode(message)])


def delivered(samples, arena, start, stop):
    samples, shared = split_shared(samples, arena)
    made = through(Codec([Made]), Made(samples, shared, len(samples), None, 0.0, 0.0, {}))
    cut = join_shared(made.samples, made.shared, arena).cut(start, stop)
    return through(messages.REPLIES, messages.Rows(1, 1, messages.WireSamples.of(cut))).samples.unpacked()


def test_every_kind_of_part_arrives():
    arena = np.zeros(1000, np.uint8)
    samples = written([3, 0, None, 2, 1], arena[7:])
    chunks = [delivered(samples, arena, 1, 3), delivered(written([None], arena[:0]), arena, 0, 1)]
    chunks.append(delivered(samples, arena, 3, 5))
    assert [chunk.lacks(row) for chunk in chunks for row in range(len(chunk))] == [False, True, True, False, False]
    assert collate(rows_of(chunks, "caption"), PartType(str, fill="")) == ["number 0", "", "", "number 2", "number 1"]
    boxes = collate(rows_of(chunks, "boxes"), PartType(np.float64, (0, 4), stacked=False))
    assert [each.tolist() for each in boxes] == [[], [], [], [[2] * 4] * 2, [[1] * 4]]
    assert all(each.flags.writeable and each.shape[1] == 4 for each in boxes)
    maps = collate(rows_of(chunks, "map"), PartType(np.uint8, (0, 0), 255))
    assert maps[:, 1].tolist() == [[0, 255, 255], [255] * 3, [255] * 3, [2, 2, 2], [1, 1, 255]]
    assert [clip.shape for clip in rows_of(chunks[2:], "clip")] == [(1, 2, 2, 1)] * 2
    assert chunks[2].parts["view"].scale.tolist() == [[2], [2]]
    assert chunks[2].parts["image"].offset.tolist() == [[2], [1]]


@pytest.mark.parametrize(("room", "rows", "in_slot"), [(10, 1, False), (62, 1, False), (63, 1, True), (130, 2, True)])
def test_arrays_fill_the_start_of_the_slot_or_all_stay_out(room, rows, in_slot):
    arena = np.full(200, 77, np.uint8)
    samples = written([1, 1, 1], arena[:room])
    inline, shared = split_shared(samples, arena)
    assert (len(samples), samples.nbytes) == (rows, 63 * rows)
    assert list(inline.parts) == ["caption"] if in_slot else not shared
    assert (arena[room:] == 77).all()
    if in_slot:
        arena[samples.nbytes :] = 0
    assert all((row == 1).all() for name in ("image", "boxes", "map") for row in samples.parts[name].rows())


def test_a_sample_with_other_parts_or_types_starts_a_new_chunk():
    for other in ({"a": Values(np.ones(2, np.int32))}, {"b": Values(np.ones(2))}, {"a": "text"}):
        slot = Slot(np.empty(100, np.uint8))
        assert slot.add({"a": Values(np.ones(3))})
        assert not slot.add(other)


@pytest.mark.parametrize("lengths", [[4, 4, 4, 4], [4, 4], [4, None, 4, 4], [4, 4, 9, 4], [4, 4, 1, 4], [None, 2, 2]])
def test_views_made_in_their_rooms_stay_whole_if_rows_are_missing_or_differ(lengths):
    memory = np.zeros(100, np.uint8)
    slot, in_place = Slot(memory, rows=4), 0
    for row, length in enumerate(lengths):
        views = {}
        for number, name in enumerate("abc" if length else ""):
            views[name] = Values(allocate((length if name == "a" else 3,), memory.dtype, slot.rooms.get(name)))
            views[name].array[:] = 10 * row + number
            in_place += np.shares_memory(views[name].array, memory)
        assert slot.add(views or None)
    assert in_place
    for number, part in enumerate(slot.parts().values()):
        for row, (length, found) in enumerate(zip(lengths, part.rows(), strict=True)):
            assert found.tolist() == [10 * row + number] * (3 if number else length) if length else found is None
