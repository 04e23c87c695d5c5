import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import queuesvc
from queuesvc import ConfigError, OutOfRange
from support import real_data, wait_for
from support.daemons import digest, picture, write_folder

N = 21
PEOPLE = {"kind": "people", "people": 2, "images": 2}


def take(stream, steps):
    return list(itertools.islice(stream, steps))


def joined(batches, name):
    return np.concatenate([getattr(batch, name) for batch in batches])


def positions(batches):
    return [batch.positions.tolist() for batch in batches]


def test_every_record_comes_once_an_epoch_with_its_own_pixels_and_label(client):
    batches = list(client.stream(batch_size=5, recipe="raw", epochs=3))
    epochs = joined(batches, "indices").reshape(3, N)
    assert (np.sort(epochs) == np.arange(N)).all()
    assert len({epoch.tobytes() for epoch in epochs}) == 3
    assert np.array_equal(joined(batches, "labels"), epochs.ravel() // 7)
    assert np.array_equal(joined(batches, "images"), [picture(index) for index in epochs.ravel()])
    assert joined(batches, "positions").tolist() == list(range(3 * N))


def test_bytes_do_not_depend_on_workers_memory_cache_or_transport(folder, client):
    expected = digest(client.stream(batch_size=7, epochs=4, seed=3))
    for options in ({"workers": 1, "cache": 0}, {"workers": 4, "memory": "1MB", "bind": "tcp://127.0.0.1:0"}):
        with queuesvc.serve(folder, size=16, **options) as other, queuesvc.connect(other.address) as elsewhere:
            assert digest(elsewhere.stream(batch_size=7, epochs=4, seed=3)) == expected


@pytest.mark.parametrize("options", [{"batch_size": 1}, {"batch_size": 64}, {"batch_size": 5, "prefetch": 0}])
def test_bytes_do_not_depend_on_batch_size_or_prefetch(client, options):
    assert digest(client.stream(epochs=4, **options)) == digest(client.stream(batch_size=7, epochs=4))


@pytest.mark.parametrize(
    ("ranks", "sampler", "group"), [(2, None, 1), (3, None, 1), (5, "balanced", 1), (3, PEOPLE, 4)]
)
def test_interleaved_ranks_give_the_one_rank_stream(client, ranks, sampler, group):
    options = {"batch_size": 4, "sampler": sampler, "start": 8}
    parts = [take(client.stream(rank=rank, world_size=ranks, **options), 6) for rank in range(ranks)]
    whole = joined(take(client.stream(**options), 6 * ranks), "images")
    by_group = np.stack([joined(part, "images").reshape(-1, group, 16, 16, 3) for part in parts], axis=1)
    assert np.array_equal(by_group.reshape(whole.shape), whole)


def test_seed_changes_order_and_shuffle_can_be_off(client):
    orders = [next(client.stream(batch_size=N, **o)).indices.tolist() for o in ({}, {"seed": 1}, {"shuffle": False})]
    assert orders[0] != orders[1]
    assert orders[2] == list(range(N))


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("wrap", [[0, 1, 2], [3, 4, 5], [6, 7]]),
        ("drop", [[0, 1, 2], [4, 5, 6]]),
        ("short", [[0, 1, 2], [3], [4, 5, 6], [7]]),
        ("pad", [[0, 1, 2], [3, -1, -1], [4, 5, 6], [7, -1, -1]]),
    ],
)
def test_tails(client, tail, expected):
    stream = client.stream(batch_size=3, indices=[2, 9, 15, 20], epochs=2, tail=tail)
    batches = list(stream)
    assert positions(batches) == expected
    assert np.array_equal(joined(batches, "valid"), joined(batches, "positions") >= 0)
    assert set(joined(batches, "indices")) <= {2, 9, 15, 20}
    with pytest.raises(OutOfRange):
        stream.next_batch()


def test_finite_stream_ends_padded_on_every_rank(client):
    last = [list(client.stream(batch_size=2, epochs=1, rank=rank, world_size=5))[-1] for rank in range(5)]
    assert positions(last) == [[20, -1]] + [[-1, -1]] * 4
    assert all(np.array_equal(batch.images[1], last[0].images[0]) for batch in last)


def test_next_batch_takes_a_size_at_run_time(client):
    stream = client.stream(batch_size=4)
    batches = [stream.next_batch(n) for n in (3, 0, 50, None, 1)]
    assert [len(batch.images) for batch in batches] == [3, 0, 50, 4, 1]
    assert digest(batches) == digest([next(client.stream(batch_size=58))])
    assert (stream.position, stream.epochs_completed) == (58, 2)


@pytest.mark.parametrize(("tail", "steps", "position"), [("wrap", 3, 24), ("drop", 2, 21), ("short", 3, 21)])
def test_epoch_runs_to_the_end_of_the_current_one(client, tail, steps, position):
    stream = client.stream(batch_size=8, tail=tail)
    assert len(list(stream.epoch())) == stream.steps_per_epoch == steps
    assert (stream.position, stream.epochs_completed) == (position, 1)
    stream.set_epoch(5)
    assert digest(stream.epoch()) == digest(take(client.stream(batch_size=8, tail=tail, start=5 * N), steps))


@pytest.mark.parametrize("steps", [0, 2, 3, 7])
def test_resuming_at_another_batch_size_and_world_size(client, steps):
    stream = client.stream(batch_size=7, seed=9)
    take(stream, steps)
    state = json.loads(json.dumps(stream.state_dict()))
    expected = next(client.stream(batch_size=8, seed=9, start=7 * steps))
    for rank in range(2):
        resumed = client.stream(batch_size=4, seed=9, rank=rank, world_size=2)
        next(resumed)
        resumed.load_state_dict(state)
        assert np.array_equal(next(resumed).images, expected.images[rank::2])


def test_resuming_far_out_computes_nothing_before_it(client):
    stream = client.stream(batch_size=3, prefetch=0)
    stream.load_state_dict(stream.state_dict() | {"position": 10**15})
    before = client.status()["samples_computed"]
    assert next(stream).positions.tolist() == [10**15, 10**15 + 1, 10**15 + 2]
    assert client.status()["samples_computed"] - before < 100


def test_state_can_name_an_earlier_batch(client):
    stream = client.stream(batch_size=4)
    first, _, _ = take(stream, 3)
    assert (stream.state_dict(after=first)["position"], stream.state_dict()["position"]) == (4, 12)


def test_state_of_format_version_1_still_loads(tmp_path):
    stored = json.loads((Path(__file__).parent / "state_v1.json").read_text())
    with queuesvc.serve(write_folder(tmp_path, suffix=".ppm"), workers=1, recipe="raw") as daemon:
        stream = queuesvc.connect(daemon.address).stream(batch_size=4, **stored["options"])
        stream.load_state_dict(stored["state"])
        assert next(stream).indices.tolist() == stored["next_indices"]


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"seed": 1}, {}, "seed is 0, and this stream's is 1"),
        ({"shuffle": False}, {}, "shuffle is True"),
        ({"sampler": "balanced"}, {}, "sampler is None"),
        ({"indices": [1, 2]}, {}, r"subset \(indices\)"),
        ({}, {"fingerprint": "other", "size": 50}, "50 records.*now has 21"),
        ({}, {"version": 2}, "version 2"),
        ({}, {"position": -1}, "position"),
    ],
)
def test_state_of_another_stream_is_refused_by_name(client, options, change, message):
    state = client.stream(batch_size=2).state_dict() | change
    with pytest.raises(ConfigError, match=message):
        client.stream(batch_size=2, **options).load_state_dict(state)


FLAT = [{"op": "center_crop", "size": 8}, {"op": "standardize"}, {"op": "flatten"}]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("recipe", ["imagenet", "facenet", "mnist", "raw", FLAT])
def test_every_dtype_and_layout_holds_the_same_values(client, recipe, layout):
    def first(**options):
        return next(client.stream(batch_size=30, recipe=recipe, **options))

    plain = first().images
    expected = plain.transpose(0, 3, 1, 2) if layout == "NCHW" and plain.ndim == 4 else plain
    floats, halves, small = (first(layout=layout, dtype=dtype) for dtype in ("float32", np.float16, "uint8"))
    assert (floats.images.dtype, halves.images.dtype, small.images.dtype) == (np.float32, np.float16, np.uint8)
    assert np.array_equal(floats.images, expected)
    assert np.array_equal(halves.images, expected.astype(np.float16))
    assert (small.images * small.scale + small.offset).tobytes() == expected.tobytes()


def test_recipe_that_gives_floats_for_some_rows(client):
    kept = [{"op": "normalize", "mean": [0.1, 0.2, 0.3], "std": 0.5}]
    options = {"batch_size": 40, "recipe": [*kept, {"op": "random_erasing", "p": 0.5}]}
    erased, plain = next(client.stream(**options)).images, next(client.stream(batch_size=40, recipe=kept)).images
    assert ((erased == plain) | (erased == 0)).all()
    assert 5 < (erased != plain).any(axis=(1, 2, 3)).sum() < 35
    with pytest.raises(ConfigError, match="uint8"):
        client.stream(dtype="uint8", **options)


def test_kept_batches_are_the_callers_own(client):
    options = {"batch_size": 16, "size": 160}
    stream, kept, digests = client.stream(**options), [], []
    for step in range(24):
        batch = next(stream)
        assert all(a.flags.writeable and a.flags.c_contiguous for a in (*batch, batch.indices, batch.positions))
        digests.append(digest([batch]))
        kept.append((batch.images[3:], batch.images[3:].copy()) if step % 3 == 0 else None)
        wait_for(lambda: stream._reader.is_ahead(16))  # So that the next one is collated in the background.
    assert all(np.array_equal(*pair) for pair in kept if pair)
    assert digests == [digest([batch]) for batch in take(client.stream(prefetch=0, **options), 24)]


def test_batch_is_a_tuple_that_can_be_pickled(client):
    batch = next(client.stream(batch_size=2))
    copy = pickle.loads(pickle.dumps(batch))
    assert isinstance(batch, tuple)
    assert (digest([copy]), copy.positions.tolist(), copy.labels.dtype) == (digest([batch]), [0, 1], np.int32)


def test_rows_are_fetched_while_the_trainer_is_away(client):
    stream = client.stream(batch_size=4, prefetch=5, seed=77)
    next(stream)
    wait_for(lambda: any(each["rows_sent"] >= 20 for each in client.status()["streams"]))
    assert stream.position == 4


def test_four_trainers_on_the_same_positions_cost_one(client):
    wait_for(lambda: not any(worker["chunks"] for worker in client.status()["workers"]))
    before = client.status()["samples_computed"]
    streams = [client.stream(batch_size=size, seed=41, epochs=20) for size in (7, 14, 20, 21)]
    rounds = list(itertools.zip_longest(*streams))
    assert len({digest(filter(None, batches)) for batches in zip(*rounds, strict=True)}) == 1
    assert client.status()["samples_computed"] - before <= 1.2 * 20 * N


def test_evaluation_counts_each_record_once_on_three_ranks(client):
    ranks = [client.evaluate(batch_size=2, rank=rank, world_size=3, indices=range(20)) for rank in range(3)]
    batches = [batch for rank in ranks for batch in rank]
    valid = joined(batches, "valid")
    assert [len(rank) for rank in ranks] == [4] * 3
    assert sorted(joined(batches, "indices")[valid]) == list(range(20))
    assert joined(batches, "labels")[~valid].tolist() == [-100]
    assert digest(ranks[0]) == digest(ranks[0])
    plain = client.stream(batch_size=5, recipe="imagenet-eval", shuffle=False, epochs=1)
    assert digest(client.evaluate(batch_size=8)) == digest(plain)


def test_rank_auto_reads_the_launchers_variables(client, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert next(client.stream(batch_size=2, rank="auto")).positions.tolist() == [1, 5]


def test_describe_keys_and_labels(client):
    described = client.describe()
    assert (described.size, described.classes) == (N, ["class000", "class001", "class002"])
    assert client.keys("train", [8, 0]) == ["class001/00008.png", "class000/00000.png"]
    assert client.labels("train").tolist() == [index // 7 for index in range(N)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "trian"}, "did you mean 'train'"),
        ({"recipe": "facnet"}, "did you mean 'facenet'"),
        ({"recipe": [{"op": "rezise", "size": 3}]}, "did you mean 'resize'"),
        ({"recipe": [{"op": "python", "call": "os:getcwd"}]}, "daemon's own configuration"),
        ({"recipe": [{"op": "resize", "size": object()}]}, "cannot send the recipe"),
        ({"shufle": False}, "did you mean 'shuffle'"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 10**8}, "max_batch_bytes"),
        ({"size": 60_000}, "max_image"),
        ({"batch_size": 22, "tail": "drop"}, "leaves no step"),
        ({"tail": "short", "world_size": 2}, "unequal"),
        ({"rank": 2, "world_size": 2}, "rank 2"),
        ({"indices": [0, 21]}, "21, which is outside"),
        ({"indices": []}, "empty"),
        ({"indices": [True, False]}, "integers"),
        ({"sampler": PEOPLE, "batch_size": 6}, "multiple"),
        ({"sampler": PEOPLE, "start": 2}, "multiple"),
        ({"sampler": "weighted"}, "column 'weight'"),
        ({"dtype": "float64"}, "dtype"),
        ({"epochs": 0}, "epochs"),
    ],
)
def test_wrong_call_is_named(client, options, message):
    with pytest.raises(ConfigError, match=message):
        client.stream(**{"batch_size": 4} | options)


def test_the_first_two_lines_on_real_photographs():
    with queuesvc.serve(real_data("faces"), recipe="facenet", size=112) as daemon:
        images, labels = next(queuesvc.connect(daemon.address).stream(batch_size=90, control=14))
    assert (images.shape, images.dtype, labels.shape) == ((90, 112, 112, 3), np.float32, (90,))
    assert np.array_equal(images * 128 + 127.5, np.round(images * 128 + 127.5))


def test_every_cache_state_gives_the_same_bytes_on_real_photographs(tmp_path):
    digests = set()
    for cache in (0, 1, 1, "20MB", "1GB"):
        with queuesvc.serve(real_data("imagenet"), size=64, cache=cache, cache_dir=tmp_path) as daemon:
            digests.add(digest(queuesvc.connect(daemon.address).stream(batch_size=50, epochs=2)))
    assert len(digests) == 1
