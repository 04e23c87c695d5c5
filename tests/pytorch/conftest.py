import pytest

import queuesvc
from support.daemons import write_folder

CONFIG = """
workers = 1

[datasets.train]
path = "pictures"
recipe = "imagenet"
size = 16

[datasets.table]
path = "table.csv"
root = "pictures"
label = "age"
recipe = "imagenet"
size = 16

[datasets.holed]
path = "holed"
recipe = "imagenet"
size = 16

[datasets.ragged]
path = "ragged"

[recipes.floats]
steps = [{ op = "resize", size = [8, 12] }, { op = "python", call = "lab:sine" }]
"""


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On small tensors, torch's other threads only spin, on cores that other tests need."""
    from support.pytorch import torch

    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """`train` has 21 records in 3 classes, `table` has float labels and columns, and record 9 of `holed` is bad."""
    root = tmp_path_factory.mktemp("data")
    files = sorted(write_folder(root / "pictures").rglob("*.png"))
    rows = [f"{file.parent.name}/{file.name},{n / 4 + 0.1},{n * 3},site {n}\n" for n, file in enumerate(files)]
    (root / "table.csv").write_text("path,age,visits,site\n" + "".join(rows))
    sorted(write_folder(root / "holed").rglob("*.png"))[9].write_bytes(b"not a picture")
    write_folder(root / "ragged", 1, 4, height=9, width=7)
    write_folder(root / "ragged", 1, 2, height=5, width=11)
    (root / "lab.py").write_text("import numpy\ndef sine(image, rng): return numpy.sin(image.astype('f4'))\n")
    (root / "queuesvc.toml").write_text(CONFIG)
    with queuesvc.serve(root / "queuesvc.toml") as daemon:
        yield daemon.address


@pytest.fixture(scope="module")
def client(address):
    with queuesvc.connect(address) as client:
        yield client
