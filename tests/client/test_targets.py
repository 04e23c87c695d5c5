"""The `transform` target, from a daemon to the trainer."""

import pickle

import msgpack
import numpy as np
import pytest
import torch
from PIL import Image

import queuesvc
from queuesvc import ConfigError
from queuesvc._client.connection import Connection
from queuesvc._sample.parts import Arrays
from queuesvc._sample.samples import Samples
from queuesvc._wire import messages
from queuesvc.torch import Loader
from support.transforms.marks import check_marks, marked

SIZES = [(130 + 7 * number, 170 - 5 * number) for number in range(7)]
BAD = 4
CONFIG = """
workers = 1
cache = "64MB"

[datasets.train]
path = "pictures"
recipe = "plain"

[datasets.arrays]
path = "arrays.npz"

[recipes.plain]
steps = [
  { op = "decode", min_side = 60 },
  { op = "random_resized_crop", size = [48, 56], scale = [0.8, 1] },
  { op = "random_flip" },
]
eval_steps = [{ op = "resize", size = 52 }, { op = "center_crop", size = 48 }]

[recipes.tracked]
steps = [{ op = "resize", size = [40, 40] }]
targets = ["transform"]
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """Record i is a marked JPEG of SIZES[i]. The odd ones are stored on their side."""
    root = tmp_path_factory.mktemp("marked")
    (root / "pictures" / "a").mkdir(parents=True)
    for number, size in enumerate(SIZES):
        tags = Image.Exif()
        tags[0x0112] = 6 if number % 2 else 1
        stored = Image.fromarray(np.rot90(marked(*size, 12)[0], number % 2))
        stored.save(root / "pictures" / "a" / f"{number}.jpg", exif=tags, quality=100, subsampling=0)
    (root / "pictures" / "a" / f"{BAD}.jpg").write_bytes(b"not a picture")
    np.savez(root / "arrays.npz", images=np.stack([marked(32, 32, 3)[0]] * 50), labels=np.arange(50))
    (root / "queuesvc.toml").write_text(CONFIG)
    with queuesvc.serve(root / "queuesvc.toml") as daemon:
        yield daemon


def check_batch(batch):
    """Padding repeats a sample, and its matrix with it."""
    assert np.asarray(batch.transform).dtype == np.float64
    for image, record, matrix, size in zip(batch[0], batch.indices, batch.transform, batch.source_sizes, strict=True):
        if record == BAD:
            assert np.isnan(np.asarray(matrix)).all()
            assert size.tolist() == [0, 0]
        else:
            assert tuple(size.tolist()) == SIZES[record]
            assert check_marks(image, matrix, marked(*SIZES[record], 12)[1], 0.2) == 3


@pytest.mark.parametrize("on_error", ["mask", "substitute"])
def test_stream_has_the_same_pixels_and_their_matrices(client, on_error):
    options = {"batch_size": 35, "on_error": on_error}  # Later epochs come from the decoded cache.
    batch, plain = next(client.stream(targets=["transform"], **options)), next(client.stream(**options))
    check_batch(batch)
    assert (BAD in batch.indices) == (on_error == "mask")
    assert np.array_equal(batch.images, plain.images)
    assert np.array_equal(batch[1], plain.labels)
    assert (plain.transform, plain.source_sizes) == (None, None)


def test_evaluation_with_padding_rows(client):
    batches = list(client.evaluate(batch_size=5, targets=["transform"], tail="pad", on_error="mask"))
    assert [batch.valid.sum() for batch in batches] == [4, 2]
    for batch in batches:
        check_batch(batch)


def test_input_queue_with_its_own_labels(client):
    with client.input_queue(targets=["transform"], on_error="mask") as queue:
        queue.enqueue_many([BAD, 3, 0], labels=[7, 8, 9])
        for rows in (1, 2):
            batch = queue.dequeue_many(rows)
            check_batch(batch)
    assert batch.labels.tolist() == [8, 9]


def test_empty_and_ragged_batches(client):
    stream = client.stream(batch_size=3, recipe="raw", targets=["transform"], indices=[0, 1, 2], dynamic_pad=True)
    empty, batch = stream.next_batch(0), stream.next_batch()
    assert (empty.transform.shape, empty.source_sizes.shape) == ((0, 3, 3), (0, 2))
    assert np.array_equal(batch.source_sizes, batch.sizes)
    check_batch(batch)


def test_array_records(client):
    steps = [{"op": "random_crop", "size": 30, "padding": 3}, {"op": "random_flip"}]
    batch = next(client.stream("arrays", batch_size=200, recipe=steps, targets=["transform"]))
    assert (batch.source_sizes == 32).all()
    for image, matrix in zip(batch.images, batch.transform, strict=True):
        assert check_marks(image, matrix, marked(32, 32, 3)[1], 0) == 3


def test_a_recipe_names_the_default_targets(client):
    def first(recipe, **options):
        return next(client.stream(batch_size=2, recipe=recipe, indices=[0, 1], **options))

    assert client.describe().targets == ["transform"]
    check_batch(first("tracked"))
    check_batch(first({"steps": [{"op": "resize", "size": [50, 44]}], "targets": ["transform"]}))
    assert first("tracked", targets=[]).transform is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": ["transfrom"]}, "unknown target 'transfrom'; did you mean 'transform'"),
        ({"targets": True}, "targets must be a list of names"),
        ({"recipe": {"steps": [], "targets": ["box"]}}, "the recipe: unknown target 'box'"),
        ({"recipe": {"steps": [], "target": []}}, "did you mean 'targets'"),
        ({"recipe": {"steps": [{"op": "python", "call": "a:b"}]}}, "only the daemon's own configuration"),
    ],
)
def test_a_mistake_is_named(client, options, message):
    with pytest.raises(ConfigError, match=message):
        client.stream(batch_size=1, **options)


def test_a_feature_that_the_daemon_lacks_is_refused_by_name(daemon, monkeypatch):
    replies = Connection.replies

    def without_features(self, now):
        yield from replies(self, now)
        if self.welcome:
            self.welcome.features.clear()

    monkeypatch.setattr(Connection, "replies", without_features)
    with queuesvc.connect(daemon.address) as client:
        assert len(next(client.stream(batch_size=2, indices=[0, 1])).images) == 2
        with pytest.raises(ConfigError, match="lacks the feature 'target:transform'"):
            client.stream(batch_size=2, targets=["transform"])
        with pytest.raises(ConfigError, match="lacks the feature 'recipe_table'"):
            client.input_queue(recipe={"steps": []})


def test_messages_without_targets_have_no_new_keys():
    def header(codec, message):
        return msgpack.unpackb(codec.encode(message)[0])

    rows = np.arange(2)
    samples = messages.WireSamples.of(Samples(rows, rows, {"image": Arrays(rows)}))
    sent = header(messages.REPLIES, messages.Rows(1, 1, samples))["samples"]
    assert list(sent) == ["indices", "labels", "pixels", "scale", "offset", "shapes", "faults", "fields"]
    assert "targets" not in header(messages.REQUESTS, messages.Open(1))
    assert "targets" not in header(messages.REPLIES, messages.Opened(1, "train", 1, 1, "", [], ""))


@pytest.mark.parametrize("device", [None, "cpu"])
def test_loader_gives_tensors_that_move_with_the_batch(client, device):
    with Loader(client, batch_size=7, targets=["transform"], on_error="mask", layout="NHWC", device=device) as loader:
        (batch,) = loader
    images, labels = batch
    assert labels.dtype == torch.int64
    check_batch(batch)
    check_batch(pickle.loads(pickle.dumps(batch)))
    assert batch.to("meta").transform.is_meta
    rebuilt = type(batch)(images.half(), labels)
    assert rebuilt.indices is batch.indices
    with pytest.raises(AttributeError, match="lost its targets"):
        _ = rebuilt.transform
