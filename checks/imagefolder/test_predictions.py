"""A pretrained model must not notice which loader feeds it."""

import pytest

from support import real_data
from support.pytorch import DataLoader, torch

import timm  # isort: skip
from torchvision.datasets import ImageFolder  # isort: skip


@pytest.fixture(scope="module")
def model():
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()


@torch.no_grad()
def test_resnet_18_predicts_the_same_through_both(model, tmp_path, monkeypatch):
    monkeypatch.setenv("QUEUESVC_CACHE_DIR", str(tmp_path))
    config = timm.data.resolve_model_data_config(model)
    dataset = ImageFolder(real_data("imagenet"), timm.data.create_transform(**config))
    level = 1 / 255 / torch.tensor(config["std"])[:, None, None]
    differing, distances = 0, []
    with DataLoader(dataset, 20, num_workers=1) as loader:
        assert [step["op"] for step in loader.native_steps] == ["resize", "center_crop", "normalize"]
        for ours, theirs in zip(loader, torch.utils.data.DataLoader(dataset, 20), strict=True):
            assert torch.equal(ours[1], theirs[1])
            distances += ((ours[0] - theirs[0]).abs() / level).flatten(1).amax(1).round().tolist()
            differing += (model(ours[0]).argmax(1) != model(theirs[0]).argmax(1)).sum().item()
    over = sum(distance > 2 for distance in distances)
    print(
        f"{differing} of {len(dataset)} predictions differ; {over} images are over 2 levels off, by {max(distances):g}"
    )
    assert differing <= 2
    assert not over
