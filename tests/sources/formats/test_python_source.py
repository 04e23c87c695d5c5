import importlib.util
import os
import random
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._base.launch import start_module
from support import missing
from support.record_files import all_keys, pixels, png, write

PLAIN = """
import numpy as np
from PIL import Image

class Pictures:
    classes = ["b", "a"]
    def __init__(self, size=4, shift=0):
        self.targets, self.shift = [n % 2 for n in range(size)], shift
    def __len__(self):
        return len(self.targets)
    def __getitem__(self, index):
        return np.full((2, 3), index, np.uint8), self.targets[index] + self.shift
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes the user's module beside the configuration."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda text="": write(tmp_path / "lab.py", (PLAIN + textwrap.dedent(text)).encode())
    sys.modules.pop("lab", None)


def test_the_opening_process_never_imports_the_users_code(opened, module):
    module()
    source = opened.one(python="lab:Pictures", args={"size": 3})
    assert (source.size, source.classes, source.labels.tolist()) == (3, ["b", "a"], [0, 1, 0])
    assert (all_keys(source), source.find(["2", "3", "02", "x"]).tolist()) == (["0", "1", "2"], [2, -1, -1, -1])
    assert "lab" not in sys.modules
    record = source.read(1)
    assert (record.data.tolist(), record.label, record.stamp) == ([[[1]] * 3] * 2, 1, None)


def test_targets_that_disagree_with_the_items_are_not_trusted(opened, module):
    module()
    source = opened.one(python="lab:Pictures", args={"shift": 5})
    assert (source.labels, source.read(1).label) == (None, 6)


@pytest.mark.parametrize("fault", ["raise KeyError", "import os; os._exit(1)"])
def test_one_failing_item_does_not_stop_the_start(opened, module, fault):
    module(f"""
        class Flawed(Pictures):
            def __getitem__(self, index):
                if index == 2:
                    {fault}
                return super().__getitem__(index)
    """)
    assert opened.one(python="lab:Flawed").labels.tolist() == [0, 1, 0, 1]


def test_imposed_classes_renumber_the_labels(opened, module):
    module()
    source = opened.one(python="lab:Pictures", classes=["a", "c", "b"])
    assert (source.labels.tolist(), source.read(0).label) == ([2, 0, 2, 0], 2)


def test_forms_of_item_and_their_faults(opened, module, tmp_path):
    image = pixels(9, 8, 3)
    write(tmp_path / "good.png", png(image))
    write(tmp_path / "cut.png", png(image)[:120])
    write(tmp_path / "text.png", b"words")
    module("""
        class Files(Pictures):
            def __init__(self, folder):
                super().__init__(8)
                self.folder = folder
            def __getitem__(self, index):
                if index == 0:
                    return Image.open(self.folder + "/good.png").convert("RGBA"), np.float64(0.5)
                if index == 1:
                    return {"image": b"bytes", "label": [1, 0]}
                if index == 2:
                    return np.zeros((2, 2, 3), np.float32)
                if index == 7 and hasattr(self, "failing"):
                    raise self.failing
                return Image.open(self.folder + ["/absent.png", "/cut.png", "/text.png"][index % 3]), 0
    """)
    source = opened.one(python="lab:Files", args={"folder": tmp_path})
    assert_array_equal(source.read(0).data, image)
    assert (source.read(0).label, source.read(1).data, source.read(1).label.tolist()) == (0.5, b"bytes", [1, 0])
    assert (source.read(2).data.dtype, source.read(2).label) == (np.float32, -1)
    for index, reason in ((3, "absent.png"), (4, "truncated"), (5, "text.png")):
        with pytest.raises(BadRecord, match=reason):
            source.read(index)
    for error in (KeyError("a bug"), OSError(5, "the disk")):
        sys.modules["lab"].Files.failing = error
        with pytest.raises(type(error)):
            source.read(7)


def test_building_leaves_the_generators_as_they_were(opened, module):
    module("""
        import random
        def shuffled():
            dataset = Pictures(50)
            random.shuffle(dataset.targets)
            np.random.shuffle(dataset.targets)
            return dataset
    """)
    source = opened.one(python="lab:shuffled")
    before = random.getstate(), np.random.get_state()[1].tolist()
    assert [source.read(index).label for index in range(50)] == source.labels.tolist()
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_every_process_builds_the_same_torch_dataset_and_draws_alike(opened, module, tmp_path):
    if not importlib.util.find_spec("torch"):
        missing("torch")
    module("""
        import torch
        class Tensors(Pictures):
            def __getitem__(self, index):
                planes = torch.stack([torch.full((2, 4), float(index)), torch.rand(2, 4), torch.zeros(2, 4)])
                return planes, torch.tensor(self.targets[index])
        half = torch.utils.data.random_split(Tensors(60), [30, 30])[0]
    """)
    source = opened.one(python="lab:half")
    params = opened.handles[0].params
    reader = f"""
        import random, sys
        import numpy as np
        from queuesvc._sources import attach
        def main():
            source, records = attach({params!r}, None), []
            for index in [*range(30), 0]:
                random.seed(index)
                records.append(source.read(index))
            np.savez(sys.argv[1], images=[r.data for r in records], labels=[r.label for r in records])
        main()
    """
    write(tmp_path / "reader.py", textwrap.dedent(reader).encode())
    sys.path.append(str(tmp_path))
    assert start_module("reader", os.fspath(tmp_path / "read.npz"), pass_fds=opened.handles[0].fds).wait() == 0
    with np.load(tmp_path / "read.npz") as read:
        images, labels = read["images"], read["labels"]
    assert (images.shape, images.dtype, source.classes) == ((31, 2, 4, 3), np.float32, ["b", "a"])
    assert labels[:30].tolist() == source.labels.tolist() == (images[:30, 0, 0, 0] % 2).tolist()
    assert_array_equal(images[0], images[30])  # the first read, which loaded torch, drew like any other
    assert images[0, 0, 0, 1] != images[1, 0, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"python": "lab:broken"}, r'(?s)lab.py", line \d+, in broken.*ZeroDivisionError'),
        ({"python": "lab:dying"}, "exited with status 3"),
        ({"python": "absent:thing"}, "No module named 'absent'"),
        ({"python": "lab:np.random.rand"}, "__len__ and __getitem__"),
        ({"python": "lab:Pictures", "args": {"size": 0}}, "no records"),
        ({"python": "lab:named", "label": "y"}, "label must be"),
        ({"python": "lab:odd"}, r"item\[1\] is a set"),
        ({"python": "lab.Pictures"}, "module:factory"),
        ({"python": "lab:Pictures", "args": [1]}, "keyword arguments"),
    ],
)
def test_a_factory_that_fails(opened, module, options, message):
    module("""
        import os
        def broken():
            return 1 / 0
        def dying():
            os._exit(3)
        named = [{"image": b"", "y": "cat"}]
        odd = [(b"", {1})]
    """)
    with pytest.raises(ConfigError, match=message):
        opened(**options)
