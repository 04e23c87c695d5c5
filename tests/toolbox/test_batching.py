import itertools

import numpy as np
import pytest

from queuesvc import ConfigError, OutOfRange
from queuesvc._order.permutation import epoch_order
from queuesvc.toolbox import queues
from support import golden_cases, wait_for
from support.toolbox_cases import raises


def plain(value):
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    return [plain(part) for part in value] if isinstance(value, list) else np.asarray(value).tolist()


def components(element):
    if isinstance(element, dict):
        return [element[key] for key in sorted(element)]
    return element if isinstance(element, list) else [element]


def examples(elements, many=True):
    columns = [plain(components(element)) for element in elements]
    return [list(row) for parts in columns for row in zip(*parts, strict=True)] if many else columns


@golden_cases("producer")
def test_producers(case):
    make = queues.range_input_producer if case["source"] == "range" else queues.string_input_producer
    arguments = case["items"], case["num_epochs"], case["shuffle"], 0, case["capacity"]
    if str(case["end"]).startswith("build:"):
        with raises(case["end"].removeprefix("build:")):
            make(*arguments)
        return
    with make(*arguments) as queue:
        call, size = getattr(queue, case["op"]), [] if case["arg"] is None else [case["arg"]]
        results = [plain(call(*size)) for _ in case["sizes"]]
        if case["end"]:  # Where the original blocks for ever on no items, this ends too.
            with pytest.raises(OutOfRange):
                call(*size)
    assert [np.size(result) for result in results] == case["sizes"]
    if not case["shuffle"]:
        assert results == case["results"]
        return
    items = list(range(case["items"])) if case["source"] == "range" else case["items"]
    flat = np.hstack(results).tolist()
    assert flat == [items[i] for epoch in range(len(flat)) for i in epoch_order(len(items), 0, epoch)][: len(flat)]
    assert sorted(flat[: len(items)]) == sorted(items)


@golden_cases("batch")
@pytest.mark.parametrize("form", [list, iter])
def test_batchers(case, form):
    def build():
        sources = [form(source) for source in case["sources"]]
        return getattr(queues, case["fn"])(sources if "join" in case["fn"] else sources[0], **case["kwargs"])

    if case["end"] != "OutOfRange":
        # The quirk is a division by zero where the other batchers refuse the capacity.
        with raises("ValueError" if case.get("quirk") else case["end"].partition(":")[2]):
            list(build())
        return
    with build() as queue:
        batches = list(queue)
        with pytest.raises(OutOfRange):
            queue.dequeue()
    assert [[list(part.shape) for part in components(batch)] for batch in batches] == case["shapes"]
    assert all(type(batch).__name__ == case["container"] for batch in batches)
    assert {part.dtype.name for batch in batches for part in components(batch)} <= {"int32", "float32", "object"}
    if case["ordered"]:
        assert plain(batches) == case["batches"]
        return
    sources = [examples(source, case["kwargs"].get("enqueue_many")) for source in case["sources"]]
    rows, unseen = examples(batches), list(itertools.chain(*sources))
    for row in rows:
        unseen.remove(row)
    for source in sources if case["fn"] == "batch_join" else ():
        own = [row for row in rows if row in source]
        assert own == source[: len(own)]


@golden_cases("prefetch")
def test_prefetch(case):
    assert plain(list(queues.prefetch_queue(queues.batch(case["items"], case["batch_size"])))) == case["batches"]
    with queues.prefetch_queue(queues.batch(itertools.cycle(case["items"]), case["batch_size"])) as idle:
        wait_for(lambda: idle._state._puts)
        assert idle.size() == case["idle_size_at_capacity_8"]


def test_prefetch_hands_over_the_very_batches():
    batches = [(np.zeros(n), "any", object()) for n in (1, 2)]
    assert all(got is given for got, given in zip(queues.prefetch_queue(batches), batches, strict=True))


def test_the_batch_size_may_change_at_each_pull():
    with queues.batch(itertools.count(), [1, 3]) as batches:
        assert batches.dequeue_many(2).tolist() == [0, 1]
        assert plain(list(batches)) == [[2], [3, 4, 5]]


def test_a_join_can_be_built_before_its_input_arrives_and_keeps_triplets_together():
    paths = queues.FIFOQueue(100, [str, np.int64], [(3,), (3,)])
    sources = [([np.char.str_len(names.astype(str)), labels] for names, labels in paths) for _ in range(4)]
    with queues.batch_join(sources, 90, capacity=5, enqueue_many=True) as batches:
        paths.enqueue_many([np.full((30, 3), "a.png"), np.arange(90).reshape(30, 3)])
        lengths, labels = next(batches)
    assert set(lengths) == {5}
    assert sorted(labels.reshape(30, 3).tolist()) == np.arange(90).reshape(30, 3).tolist()


def test_a_yield_of_no_examples_fixes_nothing():
    (batch,) = queues.batch([[[]], [[[1, 2]]]], 1, enqueue_many=True)
    assert (batch.tolist(), batch.dtype) == ([[1, 2]], np.int32)


def test_threads_share_a_generator():
    source = (number for number in range(300))
    assert sorted(np.concatenate(list(queues.batch_join([source] * 4, 10)))) == list(range(300))


def test_padding_keeps_declared_sizes_and_pads_bytes_with_bytes():
    (batch,) = queues.batch([[[b"a"]], [[b"b", b"c"]]], 2, shapes=[[None]], dynamic_pad=True)
    assert batch.tolist() == [[b"a", b""], [b"b", b"c"]]
    with pytest.raises(ValueError, match=r"\(None, 2\)"):
        list(queues.batch([np.ones((1, 2)), np.ones((1, 3))], 2, shapes=[[None, 2]], dynamic_pad=True))
    with pytest.raises(ValueError, match="shape"):
        list(queues.batch([np.ones(2), np.ones((2, 2))], 2, dynamic_pad=True))


def test_facenet_sized_epochs_are_whole():
    with queues.range_input_producer(428_268, seed=1) as indices:
        taken = np.concatenate([indices.dequeue_many(90_000) for _ in range(5)])
    assert taken.dtype == np.int32
    assert np.array_equal(np.sort(taken[:428_268]), np.arange(428_268))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: queues.string_input_producer("a.bin"), r"write \['a.bin'\]"),
        (lambda: queues.range_input_producer(-1), "limit"),
        (lambda: queues.batch([1], 0), "batch_size"),
        (lambda: queues.batch([1], 1, num_threads=0), "num_threads"),
        (lambda: queues.batch({"image": [1]}, 1), "one element at a time"),
        (lambda: queues.batch_join(iter([1]), 1), "one source for each thread"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises(ConfigError, match=message):
        call()
