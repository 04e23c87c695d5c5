"""The presets for detection and segmentation. Their pinned values are part of the public contract."""

import hashlib

import numpy as np
import pytest

from queuesvc import NO_MOSAIC
from queuesvc._base.limits import Limits
from queuesvc._decoders.base import Pixels
from queuesvc._recipes import resolve
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.sample import Sample
from support.transforms.annotated import OneRecord, annotated_sample, targets_of
from support.transforms.recipes import noise, pipeline, plan_for

PINNED = {
    "ssd": ("63dde8367130", "cb86468e4813"),
    "yolo": ("320a4c42668f", "3382b62f3bc0"),
    "multiscale": ("92662b229e9d", "af8f4cfc7084"),
    "lsj": ("e0879e951931", "1c5db1149e84"),
    "segment": ("4596d3040d18", "f31aeee5288b"),
}
"""Of the training form and the evaluation form."""
BOXES = [[5, 4, 30, 30], [25, 15, 58, 38], [44, 2, 50, 9]]
PICTURES = [noise(45 + 7 * n, 61, 3, seed=n) for n in range(4)]
RECORDS = [OneRecord(BOXES, classes=picture[..., 0] % 5, size=picture.shape[:2]) for picture in PICTURES]


def digest(name, evaluation):
    line, total = pipeline(name, size=40, evaluation=evaluation), hashlib.sha256()
    names = resolve(name, evaluation=evaluation).targets
    plan = plan_for(line, 32, (np.arange(32) >= 24) * NO_MOSAIC, seed=7)
    for row in range(32):
        own, *others = (targets_of(line, *each, names) for each in zip(PICTURES, RECORDS, strict=True))
        partners = [Sample(Canvas(Pixels(PICTURES[n]), Limits()), targets) for n, targets in enumerate(others, 1)]
        parts = line.run(plan, row, Pixels(PICTURES[0]), np.empty(1 << 14, np.uint8), own, partners)
        assert parts["image"].array.dtype == np.uint8
        for _, part in sorted(parts.items()):
            total.update(b"".join(array.tobytes() for array in part if array is not None))
    return total.hexdigest()[:12]


@pytest.mark.parametrize("name", PINNED)
def test_pixels_and_targets_are_pinned(name):
    assert (digest(name, False), digest(name, True)) == PINNED[name]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("ssd", (300, 300)),
        ("yolo", (640, 640)),
        ("multiscale", (800, 1084)),
        ("lsj", (1024, 1024)),
        ("segment", (480, 480)),
    ],
)
def test_evaluation_shows_the_whole_picture_and_gives_the_way_back(name, shape):
    assert resolve(name, evaluation=True).targets == sorted([*resolve(name).targets, "transform"])
    line = pipeline(name, evaluation=True)
    parts = annotated_sample(line, PICTURES[0], RECORDS[0], ["boxes", "transform"], evaluation=True)
    assert parts["image"].shape == (*shape, 3)
    corners = np.column_stack([parts["boxes"].reshape(-1, 2), np.ones(6)]) @ np.linalg.inv(parts["transform"]).T
    np.testing.assert_allclose(corners[:, :2].reshape(-1, 4), BOXES, atol=1e-4)


def test_lengths_are_the_references_and_scale_with_the_size():
    assert resolve("multiscale").specs[1].min_size == list(range(480, 801, 32))
    longest = [resolve("multiscale", size=size).specs[1].max_size for size in (None, 400, [600, 900])]
    assert longest == [1333, 666, 900]
    ranges = [resolve("segment", size=size).specs[1] for size in (None, 240, 1)]
    assert [(step.min_size, step.max_size) for step in ranges] == [(260, 1040), (130, 520), (1, 2)]
