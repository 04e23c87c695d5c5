import json
import runpy
from pathlib import Path

import pytest

import queuesvc
from support import real_data
from support.pytorch import Loader, same, torch

LAB = Path(__file__).with_name("lab.py")


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    """Of a daemon with one worker, and of one with four."""
    folder = tmp_path_factory.mktemp("lab")
    (folder / "lab.py").write_text(LAB.read_text())
    root = json.dumps(str(real_data("faces")))
    tables = [f'[datasets.{n}]\npython = "lab:{n}"\nargs.root = {root}\n' for n in ("classic", "modern", "plain")]
    (folder / "lab.toml").write_text("\n".join(tables))
    with (
        queuesvc.serve(folder / "lab.toml", workers=1, cache_dir=folder / "cache") as one,
        queuesvc.serve(folder / "lab.toml", workers=4, cache_dir=folder / "cache") as four,
        queuesvc.connect(one.address) as first,
        queuesvc.connect(four.address) as second,
    ):
        yield first, second


def by_record(batches):
    return {int(index): image for batch in batches for index, image in zip(batch.indices, batch.images, strict=True)}


@pytest.mark.parametrize("name", ["classic", "modern"])
def test_workers_agree_and_epochs_differ(clients, name):
    one, four = Loader(clients[0], name, batch_size=16), Loader(clients[1], name, batch_size=16, device="cpu")
    epochs = [list(one), list(one)]
    assert all(same(batches, four) for batches in epochs)
    first, second = map(by_record, epochs)
    assert sorted(first) == sorted(second) == list(range(100))
    assert not any(torch.equal(first[index], second[index]) for index in first)


def test_with_nothing_random_the_batches_are_a_data_loaders(clients):
    dataset = runpy.run_path(str(LAB))["plain"](real_data("faces"))
    loader = Loader(clients[1], "plain", batch_size=16, shuffle=False)
    assert same(loader, torch.utils.data.DataLoader(dataset, 16))
    assert (loader.dataset.class_to_idx, loader.dataset.targets) == (dataset.class_to_idx, dataset.targets)
