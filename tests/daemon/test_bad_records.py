import itertools
import shutil

import numpy as np
import pytest

import queuesvc
from queuesvc import SampleError, Unavailable
from support.daemons import Served, digest, picture, write_folder

BAD = {3: "class000/00003.jpg", 9: "class001/00009.jpg", 10: "class001/00010.jpg"}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    root = write_folder(tmp_path_factory.mktemp("bad"), suffix=".jpg")
    (root / BAD[3]).write_bytes((root / BAD[3]).read_bytes()[:-400])
    (root / BAD[9]).write_text("not a picture")
    with Served(root, "--size", 16, "--workers", 2) as daemon:
        (root / BAD[10]).unlink()
        yield daemon


def test_raise_comes_in_the_batchs_place_and_the_stream_goes_on(client):
    stream, outcomes = client.stream(batch_size=3, shuffle=False), []
    epoch = stream.epoch()
    for _ in range(7):
        try:
            outcomes.append(next(epoch).indices[0])
        except SampleError as error:
            assert error.key in str(error)
            outcomes.append(error.key)
    assert outcomes == [0, BAD[3], 6, BAD[9], 12, 15, 18]
    assert (stream.position, next(epoch, None)) == (21, None)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_mask_gives_zeros_marked_not_valid(client, dtype):
    batch = next(client.stream(batch_size=21, shuffle=False, on_error="mask", dtype=dtype))
    images = batch.images if dtype == "float32" else batch.images * batch.scale + batch.offset
    assert np.flatnonzero(~batch.valid).tolist() == np.flatnonzero(batch.labels == -100).tolist() == list(BAD)
    assert not images[list(BAD)].any()
    assert np.array_equal(images[:3], next(client.stream(batch_size=3, shuffle=False)).images)


def test_batch_of_nothing_but_masked_rows_has_the_recipes_shape(client):
    batch = next(client.stream(batch_size=2, indices=[9, 10], on_error="mask"))
    assert (batch.images.shape, batch.valid.any()) == ((2, 16, 16, 3), False)


def test_substitute_is_the_same_at_any_batch_size_and_rank(client):
    whole = next(client.stream(batch_size=84, on_error="substitute"))
    assert whole.valid.all()
    assert not set(whole.indices) & set(BAD)
    assert np.array_equal(whole.labels, whole.indices // 7)
    for rank in range(2):
        batches = itertools.islice(client.stream(batch_size=6, on_error="substitute", rank=rank, world_size=2), 7)
        assert digest(batches) == digest([(whole.images[rank::2], whole.labels[rank::2])])


def test_substitute_stays_in_the_class_and_the_subset(client):
    options = {"batch_size": 240, "sampler": {"kind": "people", "people": 2, "images": 4}, "indices": range(2, 18)}
    batch = next(client.stream(on_error="substitute", **options))
    assert (batch.labels.reshape(-1, 4) == batch.labels[::4, None]).all()
    assert set(batch.indices) <= set(range(2, 18)) - set(BAD)


def test_substitute_with_nothing_good_left_raises(client):
    with pytest.raises(SampleError, match="no good record"):
        next(client.stream(batch_size=2, indices=[9, 10], on_error="substitute"))


@pytest.mark.parametrize("on_error", ["mask", "substitute"])
def test_too_many_bad_records_raise(client, on_error):
    with pytest.raises(SampleError, match=r"over max_errors \(2\)"):
        list(client.stream(batch_size=1, epochs=1, on_error=on_error, max_errors=2))


def test_each_bad_file_is_logged_once(client, daemon, caplog):
    list(client.stream(batch_size=7, epochs=5, on_error="mask"))
    assert [(daemon.log.count(key), caplog.text.count(key)) for key in BAD.values()] == [(1, 1)] * 3


def test_input_queue_goes_on_after_a_bad_row(client):
    queue = client.input_queue()
    queue.enqueue_many([0, 9, 1, 2], [10, 11, 12, 13])
    with pytest.raises(SampleError):
        queue.dequeue_many(2)
    assert queue.dequeue_many(2).labels.tolist() == [12, 13]


def test_failing_storage_is_raised_never_substituted_and_loses_nothing(tmp_path):
    root = write_folder(tmp_path / "mounted", classes=1, per_class=3)
    with queuesvc.serve(root, recipe="raw", workers=2, cache=0) as daemon, queuesvc.connect(daemon.address) as client:
        stream = client.stream(batch_size=1, shuffle=False, on_error="substitute", prefetch=0)
        shutil.move(root, tmp_path / "away")
        with pytest.raises(Unavailable, match=r"00000\.png.*mounted"):
            next(stream)
        shutil.move(tmp_path / "away", root)
        assert np.array_equal(next(stream).images[0], picture(0))
