"""A pretrained model must not notice which loader feeds it."""

import pytest

from support import real_data
from support.pytorch import DataLoader, torch

import timm  # isort: skip
from PIL import Image  # isort: skip
from torchvision.datasets import ImageFolder  # isort: skip
from torchvision.transforms import Compose  # isort: skip

MODEL = "resnet18.a1_in1k"


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("QUEUESVC_CACHE_DIR", str(tmp_path))
    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(MODEL).to_dict())
    return ImageFolder(real_data("imagenet"), timm.data.create_transform(**config))


@torch.no_grad()
def test_resnet_18_predicts_the_same_through_both(dataset):
    model, differing = timm.create_model(MODEL, pretrained=True).eval(), 0
    with DataLoader(dataset, 20, num_workers=1) as loader:
        assert [step["op"] for step in loader.native_steps] == ["resize", "center_crop", "normalize"]
        for ours, theirs in zip(loader, torch.utils.data.DataLoader(dataset, 20), strict=True):
            assert torch.equal(ours[1], theirs[1])
            differing += (model(ours[0]).argmax(1) != model(theirs[0]).argmax(1)).sum().item()
    print(f"{differing} of {len(dataset)} predictions differ")
    assert differing <= 2


def test_pixels_are_within_two_levels_but_for_the_order_of_pillows_passes(dataset):
    """Bicubic filters overshoot, and Pillow clips between its two passes, whose order it may swap."""
    resize, *rest = dataset.transform.transforms
    level = 1 / 255 / rest[-1].std[:, None, None]
    for (ours, _), (theirs, _), (path, _) in zip(DataLoader(dataset, None), dataset, dataset.samples, strict=True):
        if (distance := ((ours - theirs).abs() / level).max().round()) > 2:
            print(f"{path} is {distance} levels off")
            picture = dataset.loader(path)
            width, height = resize(picture).size
            across = picture.resize((width, picture.height), Image.BICUBIC)
            theirs = Compose(rest)(across.resize((width, height), Image.BICUBIC))
            assert ((ours - theirs).abs() / level).max().round() <= 2
