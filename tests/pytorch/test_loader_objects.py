"""`Loader` on a path or a `Daemon`, and with the user's `transform` or `collate_fn`."""

import pickle
import sys

import psutil
import pytest

import queuesvc
from support.daemons import write_folder
from support.pytorch import Loader, described, same, torch

from torchvision import datasets, transforms as T  # isort: skip


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("pictures"), 2, 3)


@pytest.fixture(scope="module")
def daemon(root):
    trees = [{"half": torch.full((2,), n, dtype=torch.bfloat16), "none": torch.empty(0, 4), "n": n} for n in range(5)]
    config = {"workers": 1, "datasets": {"train": {"path": root}, "trees": {"python": trees}}}
    # As `serve`, but its probe and its worker need not each import torch.
    with queuesvc.Daemon(config, {}, fork=sys.platform == "linux") as daemon:
        yield daemon


@pytest.mark.parametrize(
    ("transforms", "steps"),
    [
        ([T.CenterCrop(20), T.ToTensor(), T.Normalize(0.5, 0.2)], ["center_crop", "normalize"]),
        ([T.CenterCrop(20), T.PILToTensor()], ["center_crop"]),
        ([T.RandomInvert(1), T.CenterCrop(20), T.ToTensor()], []),
        ([T.ToTensor(), T.RandomInvert(1)], ["normalize"]),
    ],
)
def test_transform_gives_what_an_image_folder_would(root, daemon, transforms, steps):
    loader = Loader(daemon, batch_size=4, shuffle=False, transform=T.Compose(transforms))
    assert [step["op"] for step in loader.native_steps] == steps
    expected = torch.utils.data.DataLoader(datasets.ImageFolder(root, T.Compose(transforms)), 4)
    for ours, theirs in zip(loader, expected, strict=True):
        torch.testing.assert_close(list(ours), theirs)


def test_loaders_on_a_folder_share_a_daemon_whose_workers_run_the_rest(root, daemon):
    options = {"batch_size": 4, "num_workers": 1, "seed": 3}
    transform = T.Compose([T.RandomCrop(20), T.RandomAffine(30), T.ToTensor(), lambda image: image + torch.rand(1)])
    before = set(psutil.Process().children())
    with Loader(str(root), transform=transform, **options) as own:
        shared = Loader(daemon, transform=transform, **options)
        assert "in the daemon's workers" in own.explain()
        assert "in this process" in shared.explain()
        assert same([*own, *own], [*shared, *shared])
    train, other = Loader(root, size=8, **options), Loader(root, size=8, **options)
    assert len(set(psutil.Process().children()) - before) == 1
    train.close()
    assert same(pickle.loads(pickle.dumps(other)), other)
    del other
    assert set(psutil.Process().children()) == before


def test_collate_fn_gets_the_items_and_resumes_with_the_same_draws(daemon):
    def collate(items):
        return torch.utils.data.default_collate(items) | {"drawn": torch.rand(1)}

    loader = Loader(daemon, "trees", batch_size=2, collate_fn=collate, device="cpu")
    first = next(batches := iter(loader))
    assert (first["half"].dtype, first["none"].shape) == (torch.bfloat16, (2, 0, 4))
    assert first["half"][:, 0].tolist() == first["n"].tolist()
    resumed = Loader(daemon.address, "trees", batch_size=2, collate_fn=collate)
    resumed.load_state_dict(loader.state_dict())
    assert described(list(resumed)) == described(list(batches))


def test_what_cannot_go_together_is_refused(daemon):
    for options, words in [
        ({"transform": T.ToTensor(), "recipe": "raw"}, "transform or recipe"),
        ({"transform": T.ToTensor(), "collate_fn": list}, "give the dataset the transform"),
        ({"transform": T.FiveCrop(8)}, "must give one image"),
    ]:
        with pytest.raises(queuesvc.ConfigError, match=words):
            list(Loader(daemon, batch_size=2, **options))
