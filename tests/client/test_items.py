"""Objects given to `serve`, and their items through the daemon. Its workers never import torch."""

import random
import threading

import numpy as np
import pytest
from PIL import Image

import queuesvc
from support.daemons import write_folder


class Of:
    def __init__(self, size, item):
        self.size, self.item = size, item

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.item(index)


def text(index):
    if index == 4:
        raise FileNotFoundError("no such file")
    return {"ids": np.arange(index), "pair": (f"text {index}", None), "drawn": random.random()}


def annotated(index):
    if index == 3:
        raise FileNotFoundError("no such file")
    values = {"mask": Image.new("L", (2, 1), index), "boxes": np.ones((index, 4)), "name": f"n{index}", "odd": {1}}
    return {"image": np.full((2, 2, 3), index, np.uint8), "label": index, "weight": index / 2, **values}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    datasets = {
        "text": {"python": Of(7, text)},
        "annotated": {"python": Of, "args": {"size": 4, "item": annotated}},
        "detection": {"python": [(np.zeros((2, 2), np.uint8), {"boxes": [1, 2]}, 7)]},
        "files": {"path": write_folder(tmp_path_factory.mktemp("pictures"), 1, 2)},
    }
    with (
        queuesvc.serve({"workers": 2, "datasets": datasets}, token="secret") as daemon,
        queuesvc.connect(daemon) as client,
    ):
        yield client


def test_items_are_the_datasets_own_and_resume_exactly(client):
    options = {"indices": [0, 1, 2, 3, 5, 6], "epochs": 2}
    stream = client.items("text", batch_size=4, **options)
    first = next(stream)
    assert [item["pair"] for item in first] == [(f"text {index}", None) for index in first.indices]
    assert [item["ids"].tolist() for item in first] == [[*range(index)] for index in first.indices]
    state, rest = stream.state_dict(after=first), [item["drawn"] for batch in stream for item in batch]
    assert len(set(rest)) == 8
    resumed = client.items("text", batch_size=3, **options)
    resumed.load_state_dict(state)
    assert [item["drawn"] for batch in resumed for item in batch] == rest


def test_bad_items_follow_on_error(client):
    with pytest.raises(queuesvc.SampleError, match="no such file"):
        next(client.items("text", batch_size=7))
    batch = next(client.items("text", batch_size=7, shuffle=False, on_error="mask"))
    assert [item is not None for item in batch] == batch.valid.tolist() == [index != 4 for index in range(7)]
    assert None not in next(client.items("text", batch_size=7, on_error="substitute"))
    with pytest.raises(queuesvc.SampleError, match=r"item\['odd'\] is a set"):
        next(client.items("annotated", batch_size=1, shuffle=False))


def test_other_values_of_an_item_are_fields(client):
    batch = next(client.stream("annotated", batch_size=4, shuffle=False, on_error="mask"))
    assert batch.labels.tolist() == [0, 1, 2, -100]
    assert batch.fields["weight"].tolist() == [0, 0.5, 1, 0]
    assert (batch.fields["mask"].dtype, batch.fields["mask"][:, 0, 1].tolist()) == (np.uint8, [0, 1, 2, 0])
    assert [len(boxes) for boxes in batch.fields["boxes"][:3]] == [0, 1, 2]
    assert (batch.fields["name"].tolist(), batch.fields["odd"].tolist()) == (["n0", "n1", "n2", None], [None] * 4)
    batch = next(client.stream("detection", batch_size=1))
    assert {name: column.tolist() for name, column in batch.fields.items()} == {"1": [{"boxes": [1, 2]}], "2": [7]}


def test_wrong_kind_of_stream_names_the_right_one(client):
    with pytest.raises(queuesvc.SampleError, match=r"client\.items"):
        next(client.stream("text", batch_size=1, shuffle=False))
    with pytest.raises(queuesvc.ConfigError, match="not a Python source"):
        client.items("files", batch_size=1)
    with pytest.raises(queuesvc.ConfigError, match="does not take size"):
        client.items("text", batch_size=1, size=8)


def test_serve_takes_a_factory_and_names_what_it_cannot_take():
    with queuesvc.serve(lambda: Of(3, str), workers=1) as daemon, queuesvc.connect(daemon) as client:
        assert next(client.items(batch_size=3, shuffle=False)) == ["0", "1", "2"]
    with pytest.raises(queuesvc.ConfigError, match=r"dataset\.item cannot be sent.*a function that builds"):
        queuesvc.serve(Of(3, threading.Lock()))
    with pytest.raises(queuesvc.ConfigError, match="not int"):
        queuesvc.serve(3)
