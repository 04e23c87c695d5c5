import numpy as np
import pytest
from PIL import Image

from queuesvc import ConfigError
from queuesvc._cli.demo import pictures, split
from queuesvc._cli.demo.model import SIDE, Model


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class TestDrawing:
    @pytest.fixture(autouse=True)
    def few_pictures(self, monkeypatch):
        monkeypatch.setattr(pictures, "_PER_CLASS", {"train": 3, "val": 1})

    def test_the_pictures_are_distinct_jpegs_and_the_same_each_time(self, tmp_path):
        assert pictures.draw(tmp_path / "a") == pictures.draw(tmp_path / "b" / "c") == 32
        assert contents(tmp_path / "a") == contents(tmp_path / "b" / "c")
        assert len(set(contents(tmp_path / "a").values())) == 32
        with Image.open(tmp_path / "a/val/fish/000.jpg") as image:
            assert (image.format, image.mode) == ("JPEG", "RGB")

    def test_a_second_run_writes_only_what_is_missing(self, tmp_path):
        (tmp_path / "lost+found").mkdir()
        (tmp_path / ".DS_Store").write_text("kept")
        pictures.draw(tmp_path)
        whole, kept = contents(tmp_path), (tmp_path / "train/boat/000.jpg").stat()
        (tmp_path / "train/boat/001.jpg").unlink()
        pictures.draw(tmp_path)
        assert contents(tmp_path) == whole
        assert (tmp_path / "train/boat/000.jpg").stat().st_ino == kept.st_ino

    @pytest.mark.parametrize("name", ["val/rocket/000.jpg", "train/boat/mine.jpg", "train/cat/1.jpg", "val", "a.txt"])
    def test_a_folder_with_somebodys_file_is_left_as_it_is(self, tmp_path, name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine")
        before = sorted(tmp_path.rglob("*"))
        with pytest.raises(ConfigError, match="is not one of the demo's pictures"):
            pictures.draw(tmp_path)
        assert sorted(tmp_path.rglob("*")) == before and (tmp_path / name).read_text() == "mine"

    def test_a_file_in_place_of_the_folder_is_named(self, tmp_path):
        (tmp_path / "file").touch()
        with pytest.raises(ConfigError, match=r"cannot draw pictures in .*file"):
            pictures.draw(tmp_path / "file")


class TestSplit:
    def test_a_fifth_of_each_class_is_held_out_and_never_trained_on(self):
        labels = np.repeat([7, -1, 900, 3], [10, 50, 25, 4])
        chosen = split.choose(labels)
        assert chosen.classes.tolist() == [7, 900] and not chosen.is_separate
        assert sorted(labels[chosen.held_out]) == [7] * 2 + [900] * 5
        assert sorted([*set(chosen.trained), *chosen.held_out]) == [*range(10), *range(60, 85)]
        assert sorted(labels[chosen.trained]) == [7] * 20 + [900] * 20

    def test_another_dataset_is_held_out_only_if_it_has_every_class(self):
        labels = np.repeat([0, 1], 10)
        chosen = split.choose(labels, np.array([1, 5, 0, -1]))
        assert chosen.is_separate and sorted(chosen.held_out) == [0, 2] and len(chosen.trained) == 20
        for other in ([0, 0], [-1, -1], [0.0, 1.0]):
            assert not split.choose(labels, np.array(other)).is_separate

    def test_a_huge_dataset_is_cut_down_to_its_largest_classes(self):
        chosen = split.choose(np.repeat(np.arange(1000), np.arange(1000)))
        assert chosen.classes.tolist() == list(range(980, 1000)) and chosen.classes_in_all == 999
        assert (len(chosen.trained), len(chosen.held_out)) == (split.MAX_TRAINED, split.MAX_HELD_OUT)

    @pytest.mark.parametrize(
        ("labels", "reason"),
        [
            ([-1] * 20, "no labels"),
            ([4] * 20, "only one class"),
            ([0] * 20 + [1] * 4, "too few pictures a class.* have 20 and 4"),
            ([0.5] * 10 + [1.5] * 10, "not classes"),
            ([[0, 1]] * 20, "not classes"),
        ],
    )
    def test_what_cannot_be_learnt_from_says_why(self, labels, reason):
        with pytest.raises(split.NothingToLearn, match=reason):
            split.choose(np.array(labels))


def test_the_gradients_are_the_slopes_of_the_loss():
    rng, model = np.random.default_rng(0), Model(3)
    model.weights = [rng.normal(0, len(weight) ** -0.5, weight.shape) for weight in model.weights]
    model.biases = [rng.normal(0, 0.1, bias.shape) for bias in model.biases]
    images, labels = rng.normal(size=(2, SIDE, SIDE, 3)), np.array([2, 0])
    loss, gradients = model.gradients(images, labels)
    for value, gradient in zip((*model.weights, *model.biases), gradients, strict=True):
        nudge = rng.normal(0, 1e-8, value.shape)
        value += nudge
        assert model.gradients(images, labels)[0] - loss == pytest.approx((gradient * nudge).sum(), rel=1e-3)
        value -= nudge
