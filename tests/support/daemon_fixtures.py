import shutil
from pathlib import Path

import pytest
from PIL import Image

import queuesvc
from support.daemons import write_folder


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """21 PNGs of 40 x 48 in 3 classes. Tests must not change it."""
    return write_folder(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="module")
def daemon(folder):
    with queuesvc.serve(folder, recipe="imagenet", size=16, workers=2) as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with queuesvc.connect(daemon.address) as client:
        yield client


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """Makes a TOML file for 12 records of 8 x 8, each filled with its number, with the steps of `mischief.py`."""

    def make(**steps):
        root = tmp_path_factory.mktemp("lab")
        shutil.copy(Path(__file__).with_name("mischief.py"), root)
        for number in range(12):
            (root / "data" / "ab"[number // 6]).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 8), (number,) * 3).save(root / "data" / "ab"[number // 6] / f"{number:02}.png")
        text = '[datasets.train]\npath = "data"\nrecipe = "raw"\n'
        for name, args in steps.items():
            text += f'[recipes.{name}]\nsteps = [{{ op = "python", call = "mischief:{name}", args = {{ {args} }} }}]\n'
        (root / "lab.toml").write_text(text)
        return root / "lab.toml"

    return make
