"""Columns, image sizes, masks, mixtures, buckets, repeats and `set_options`, from a daemon to the trainer."""

import itertools
import json

import numpy as np
import pytest
from PIL import Image

import queuesvc
from queuesvc import ConfigError, SampleError
from queuesvc._cli.main import main
from queuesvc._client.connection import Connection
from queuesvc._daemon import image_sizes
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc._wire import messages
from queuesvc.torch import Loader
from support.daemons import digest, picture

SIZES = [(30 + 7 * (number % 5), 70 - 9 * (number % 6)) for number in range(23)]
BAD, ON_ITS_SIDE = 4, 7
MIXTURE = {"web": 0.7, "arrays": 0.3}
BUCKETS = {"kind": "buckets", "sizes": [[16, 16], [12, 20], [20, 12]], "group": 4}
CROP = [{"op": "random_resized_crop"}, {"op": "flip", "when": 32}]
CONFIG = """
[datasets.web]
path = "web.csv"
recipe = "imagenet"

[datasets.arrays]
python = "arrays:Arrays"

[datasets.digits]
path = "digits.npz"

[datasets.scores]
path = "scores.npz"
"""
ARRAYS = """
import numpy as np

class Arrays:
    classes = ["dog", "ant"]

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return np.full((20, 34, 3), index, np.uint8), index % 2
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    root = tmp_path_factory.mktemp("choosing")
    for number, size in enumerate(SIZES):
        tags = Image.Exif()
        tags[0x0112] = 6 if number == ON_ITS_SIDE else 1
        Image.fromarray(np.rot90(picture(number, *size), number == ON_ITS_SIDE)).save(
            root / f"{number:02}.png", exif=tags
        )
    (root / f"{BAD:02}.png").write_bytes(b"not a picture")
    rows = [f"{number:02}.png,{('cat', 'dog')[number % 2]},{number / 10},é{number}" for number in range(len(SIZES))]
    (root / "web.csv").write_text("\n".join(["path,label,score,note", *rows]))
    np.savez(root / "digits.npz", images=np.stack([picture(n, 8, 8) for n in range(9)]), labels=np.arange(9))
    np.savez(root / "scores.npz", images=np.zeros((3, 8, 8, 3), np.uint8), labels=np.linspace(0, 1, 3))
    (root / "arrays.py").write_text(ARRAYS)
    (root / "queuesvc.toml").write_text(CONFIG)
    return root / "queuesvc.toml"


@pytest.fixture(scope="module")
def daemon(config):
    with queuesvc.serve(config, workers=2, cache="16MB", cache_dir=config.parent / "cache") as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with queuesvc.connect(daemon) as client:
        yield client


def take(stream, batches):
    return list(itertools.islice(stream, batches))


def joined(batches, name):
    return np.concatenate([getattr(batch, name) for batch in batches])


def test_columns_give_a_mask_that_chooses_records(client):
    scores = client.column("web", "score")
    assert scores == pytest.approx(np.arange(23) / 10)
    assert client.column("web", "note").tolist() == [f"é{number}" for number in range(23)]
    (batch,) = client.stream("web", batch_size=8, size=8, indices=scores > 1.95, epochs=1, shuffle=False)
    assert batch.indices.tolist() == [20, 21, 22]
    assert client.keys("web", scores > 2.15) == ["22.png"]
    with pytest.raises(ConfigError, match="score"):
        client.column("web", "scores")
    with pytest.raises(ConfigError, match=r"a mask of the dataset's 23 records; it has shape \(22,\)"):
        client.stream("web", batch_size=8, indices=scores[1:] > 0)


def test_image_sizes_are_upright_and_are_kept_with_a_checksum(client, config):
    expected = [[0, 0] if number == BAD else list(size) for number, size in enumerate(SIZES)]
    assert client.image_sizes("web").tolist() == expected
    assert client.image_sizes("arrays").tolist() == [[20, 34]] * 6
    (kept,) = (config.parent / "cache" / "queuesvc-sizes").glob("*-*")
    whole, cache = kept.read_bytes(), CacheFolder(config.parent / "cache", 1 << 30)
    assert image_sizes._load(cache, kept.name, 23).tolist() == expected
    for damaged in [whole[:-1], b"", *(whole[:at] + b"\xff" + whole[at + 1 :] for at in (0, 8, 12, 40))]:
        kept.write_bytes(damaged)
        assert image_sizes._load(cache, kept.name, 23) is None
    kept.write_bytes(whole)


def test_mixture_gives_each_row_from_its_own_dataset_with_joined_classes(client):
    assert client.describe(MIXTURE).classes == ["ant", "cat", "dog"]
    with client.stream(MIXTURE, batch_size=10, recipe="raw", dynamic_pad=True, on_error="mask") as stream:
        assert stream.epoch_size == 29
        batches = take(stream, 4)
    assert abs(np.cumsum(joined(batches, "datasets")) - 0.3 * np.arange(1, 41)).max() <= 2
    for batch in batches:
        for row, (place, index) in enumerate(zip(batch.datasets, batch.indices, strict=True)):
            image, note = batch.images[row][: batch.sizes[row, 0], : batch.sizes[row, 1]], batch.fields["note"][row]
            if place == 1:
                assert (image.shape, image.mean(), batch.labels[row], note) == (
                    (20, 34, 3),
                    index,
                    [2, 0][index % 2],
                    "",
                )
                assert np.isnan(batch.fields["score"][row])
            elif index == BAD:
                assert (batch.valid[row], batch.labels[row]) == (False, -100)
            else:
                assert np.array_equal(image, picture(index, *SIZES[index]))
                assert (batch.labels[row], note) == (1 + index % 2, f"é{index}")


def test_mixture_takes_subsets_and_names_the_dataset_of_a_bad_record(client):
    options = {"batch_size": 12, "recipe": "imagenet", "size": 8, "indices": {"web": np.arange(23) == BAD}}
    with pytest.raises(SampleError, match=r"'04\.png' of dataset 'web':"):
        next(client.stream({"digits": 1, "web": 1}, **options))
    options["indices"] = {"web": [BAD, 9], "digits": [2]}
    batch = next(client.stream({"digits": 1, "web": 1}, on_error="substitute", **options))
    assert set(zip(batch.datasets.tolist(), batch.indices.tolist(), strict=True)) == {(0, 2), (1, 9)}


@pytest.mark.parametrize("choice", [{"size": 8}, {"sampler": BUCKETS}])
def test_evaluation_of_a_mixture_gives_each_record_once_with_joined_labels(client, choice):
    options = {"batch_size": 4, "recipe": [{"op": "resize"}], "indices": {"web": [0, 1, 9]}} | choice
    batches = [batch for rank in (0, 1) for batch in client.evaluate(MIXTURE, rank=rank, world_size=2, **options)]
    valid, positions = joined(batches, "valid"), joined(batches, "positions")
    rows = np.stack([joined(batches, name)[valid] for name in ("datasets", "indices", "labels")], 1)
    rows = rows[np.argsort(positions[valid])].tolist()
    expected = [[0, 0, 1], [0, 1, 2], [0, 9, 2], *([1, index, [2, 0][index % 2]] for index in range(6))]
    assert (sorted(rows) if "sampler" in choice else rows) == expected
    with Loader(client, MIXTURE, evaluation=True, **options) as loader:
        for _ in range(2):
            batches = list(loader)
            assert joined(batches, "labels")[joined(batches, "valid")].tolist() == [label for *_, label in rows]


def test_call_that_takes_no_mixture_says_what_to_do(client):
    with pytest.raises(ConfigError, match="open a queue for each dataset"):
        client.input_queue(MIXTURE)
    for call in (client.keys, client.labels, client.image_sizes):
        with pytest.raises(ConfigError, match=r"make it for each of \['web', 'arrays'\]"):
            call(MIXTURE)


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ({"web": 1, "wbe": 1}, {}, "wbe"),
        ({"web": 1, "digits": -1}, {}, "the weight of 'digits'"),
        ({}, {}, "a mixture needs a weight"),
        (MIXTURE, {}, "one recipe, but 'web' would get .* and 'arrays' would get"),
        ({"digits": 1, "scores": 1}, {}, "'digits', whose label is a class, with 'scores', whose label is a number"),
        (MIXTURE, {"indices": [1]}, "must be a dict"),
        (MIXTURE, {"indices": {"web": [23]}}, r"indices\['web'\] holds 23"),
        (MIXTURE, {"recipe": "raw", "sampler": {"kind": "weighted", "column": "score"}}, "'arrays' of the mixture"),
        ("web", {"sampler": BUCKETS, "size": 16}, "leave size out"),
        ("web", {"sampler": BUCKETS, "recipe": "raw"}, r"does not work for the bucket \[16, 16\]"),
        ("web", {"sampler": BUCKETS | {"group": 2}}, "so it has 2 rows, not 4"),
    ],
)
def test_choice_that_cannot_work_is_named(client, dataset, options, message):
    with pytest.raises(ConfigError, match=message):
        client.stream(dataset, batch_size=4, **options)


def test_buckets_give_each_record_once_at_its_nearest_size_as_a_plain_stream_would(client):
    options = {"batch_size": 4, "recipe": [{"op": "resize"}], "on_error": "mask", "epochs": 1, "evaluation": True}
    batches = list(client.stream("web", sampler=BUCKETS, **options))
    valid = joined(batches, "valid")
    assert sorted(joined(batches, "indices")[valid]) == [index for index in range(23) if index != BAD]
    assert (joined(batches, "labels")[~valid] == -100).all()
    assert (~valid).sum() > 1
    for batch in batches:
        size = batch.images.shape[1:3]
        for index in batch.indices[batch.valid]:
            own = SIZES[index][1] / SIZES[index][0]
            assert list(size) == min(BUCKETS["sizes"], key=lambda each: abs(each[1] / each[0] - own))
        plain = next(client.stream("web", size=size, indices=batch.indices, shuffle=False, **options))
        assert np.array_equal(batch.images, plain.images)
    only_bad = client.stream("web", sampler=BUCKETS, indices=[BAD], **options)
    assert next(only_bad).images.shape == (4, 16, 16, 3)


def test_repeats_have_the_same_record_and_different_draws(client):
    batch = next(client.stream("digits", batch_size=9, recipe=CROP, size=8, sampler={"kind": "repeated", "times": 3}))
    assert np.ptp(batch.indices.reshape(3, 3), axis=1).tolist() == [0, 0, 0]
    assert len({image.tobytes() for image in batch.images}) == 9


def test_bytes_are_the_same_for_any_workers_ranks_and_replicas_and_after_resuming(config, daemon, client):
    choices = [
        (MIXTURE, {"size": 12}),
        ({"digits": 1, "web": 2}, {"size": 12, "sampler": "repeated"}),
        ("web", {"sampler": BUCKETS}),
        (MIXTURE, {"sampler": BUCKETS}),
    ]
    with (
        queuesvc.serve(config, workers=1, cache=0, cache_dir=config.parent / "cache") as other,
        queuesvc.connect([daemon, other]) as both,
        queuesvc.connect(other) as second,
    ):
        for dataset, options in choices:
            options |= {"batch_size": 4, "recipe": CROP, "on_error": "substitute", "seed": 5}
            with client.stream(dataset, start=4 * 10**12, **options) as stream:
                saved = json.loads(json.dumps(stream.state_dict()))
                rows = {
                    position: (image.tobytes(), label, valid)
                    for batch in take(stream, 12)
                    for position, image, label, valid in zip(batch.positions, *batch, batch.valid, strict=True)
                }
            for rank, each in enumerate([both, second, client]):
                with each.stream(dataset, rank=rank, world_size=3, **options) as stream:
                    stream.load_state_dict(saved)
                    for batch in take(stream, 4):
                        for position, image, label, valid in zip(batch.positions, *batch, batch.valid, strict=True):
                            assert rows.pop(position) == (image.tobytes(), label, valid)
            assert not rows


def test_state_of_another_mixture_or_other_buckets_is_refused(client):
    options = {"batch_size": 4, "recipe": CROP}
    saved = client.stream(MIXTURE, size=8, **options).state_dict()
    for dataset in ["web", {"web": 0.5, "arrays": 0.5}, {"arrays": 0.3, "web": 0.7}]:
        with pytest.raises(ConfigError, match=r"the state's mixture is \[\['web', 0.7\], \['arrays', 0.3\]\]"):
            client.stream(dataset, size=8, **options).load_state_dict(saved)
    stream = client.stream("web", sampler=BUCKETS, **options)
    with pytest.raises(ConfigError, match="other buckets"):
        stream.load_state_dict(stream.state_dict() | {"buckets": "0" * 32})


def test_options_change_at_the_same_position_and_a_state_resumes_with_them(client):
    def open_stream(**options):
        return client.stream("digits", **{"batch_size": 3, "recipe": CROP, "size": 8} | options)

    stream = open_stream()
    first, second = take(stream, 2)
    before = stream.state_dict()
    assert (before["version"], "options" in before) == (1, False)
    stream.set_options(size=(12, 10))
    stream.set_options(control=32)
    for wrong in [{"recipe": "imagenot"}, {"seed": 1}, {"size": 0}, {"recipe": "raw"}]:
        with pytest.raises(ConfigError):
            stream.set_options(**wrong)
    saved = json.loads(json.dumps(stream.state_dict()))
    assert stream.state_dict(after=second) == saved
    assert stream.state_dict(after=first) == before | {"position": 3}
    expected = digest(take(open_stream(size=(12, 10), control=32, start=6), 4))
    assert digest(take(stream, 4)) == expected

    resumed = open_stream(recipe="cifar32")
    resumed.load_state_dict(saved)
    assert resumed.state_dict() == saved
    assert digest(take(resumed, 4)) == expected
    stream.load_state_dict(before)
    assert digest(take(stream, 2)) == digest(take(open_stream(start=6), 2))
    assert stream.state_dict() == before | {"position": 12}


@pytest.mark.parametrize("device", [None, "cpu"])
def test_loader_changes_options_inside_a_loop_and_resumes_with_them(daemon, device):
    options = {"batch_size": 3, "recipe": CROP, "size": 8, "device": device}
    with Loader(daemon, "digits", **options) as loader, Loader(daemon, "digits", **options) as resumed:
        batches = []
        for batch in loader:
            batches.append(batch)
            if len(batches) == 1:
                loader.set_options(size=10, recipe=[{"op": "normalize"}, *CROP])  # It ends in floats.
                saved = loader.state_dict()
        assert [batch.images.shape[-1] for batch in batches] == [8, 10, 10]
        assert joined(batches, "positions").tolist() == list(range(9))
        resumed.load_state_dict(saved)
        assert np.array_equal(joined(list(resumed), "images"), joined(batches[1:], "images"))
        assert resumed.state_dict() == loader.state_dict()


def test_loader_takes_mixtures_masks_and_buckets(daemon):
    options = {"recipe": CROP, "sampler": BUCKETS, "indices": {"web": np.arange(23) > 19}}
    with Loader(daemon, MIXTURE, batch_size=4, **options) as loader:
        assert (loader.dataset.classes, len(loader.dataset)) == (["ant", "cat", "dog"], 9)
        batches = [batch.to("cpu") for batch in loader]
        assert len(batches) == len(loader)
        assert {int(place) for batch in batches for place in batch.datasets} == {0, 1}
    with Loader(daemon, {"digits": 1, "web": 1}, batch_size=4, recipe="raw", indices={"web": [1, 2]}) as loader:
        assert loader.dataset.targets == [*range(9), 1, 0]


def test_what_an_old_daemon_lacks_is_refused_by_name(daemon, monkeypatch):
    replies = Connection.replies

    def without_features(self, now):
        for reply in itertools.chain(replies(self, now), [None]):
            if self.welcome:
                self.welcome.features.clear()
            yield from [reply] if reply else []

    monkeypatch.setattr(Connection, "replies", without_features)
    with queuesvc.connect(daemon) as client:
        calls = {
            "column": lambda: client.column("web", "score"),
            "image_sizes": lambda: client.image_sizes("web"),
            "mixture": lambda: client.stream(MIXTURE, batch_size=4),
            "sampler:buckets": lambda: client.stream("web", batch_size=4, sampler="buckets"),
            "sampler:repeated": lambda: client.stream("web", batch_size=4, sampler="repeated"),
        }
        for feature, call in calls.items():
            assert feature in messages.FEATURES
            with pytest.raises(ConfigError, match=f"lacks the feature '{feature}'"):
                call()
        stream = client.stream("digits", batch_size=2, recipe=CROP, size=8, indices=np.arange(9) > 6)
        stream.set_options(size=4)
        assert next(stream).images.shape == (2, 4, 4, 3)


def test_preview_shows_the_batch_of_a_state_with_a_mixture_buckets_and_options(daemon, client, tmp_path, capsys):
    stream = client.stream(MIXTURE, batch_size=4, recipe=CROP, sampler=BUCKETS, on_error="mask")
    stream.set_options(recipe="diffusion")
    (tmp_path / "state.json").write_text(json.dumps(stream.state_dict()))
    batch = next(batch for batch in stream if not batch.valid[-1] and batch.datasets[0] == 1)
    step = str(batch.positions[0] // 4)
    flags = ["--state", str(tmp_path / "state.json"), "--recipe", "diffusion", "--step", step, "--batch-size", "4"]
    assert main(["preview", daemon.address, *flags, "--json", "-o", str(tmp_path / "grid.png")]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["key"] for row in rows] == [f"arrays: {index}" for index in batch.indices]
    assert [row["problem"] for row in rows] == [None, None, "padding", "padding"]
