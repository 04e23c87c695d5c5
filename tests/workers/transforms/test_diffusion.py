"""The `diffusion` preset against the published recipe: scale to cover, round, crop, and scale to -1..1."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from queuesvc._recipes.cover import Cover
from support.transforms.recipes import noise, pipeline, plan_for, run, values


def published_size(height, width, bucket):
    scale = bucket[0] / height if width / height > bucket[1] / bucket[0] else bucket[1] / width
    return int(height * scale + 0.5 + 1e-9), int(width * scale + 0.5 + 1e-9)  # Exact halves go up.


def resized(image, bucket):
    height, width = published_size(*image.shape[:2], bucket)
    return np.asarray(Image.fromarray(image).resize((width, height), Image.BICUBIC)) / 127.5 - 1


@given(st.integers(1, 6000), st.integers(1, 6000), st.sampled_from([[512, 512], [448, 576], [1024, 256]]))
def test_cover_rounds_as_published(height, width, bucket):
    assert Cover({"size": bucket}).size_for(height, width) == published_size(height, width, bucket)


@pytest.mark.parametrize("shape", [(90, 131), (131, 90), (20, 25), (64, 96)])
def test_evaluation_form_is_the_central_crop(shape):
    image, bucket = noise(*shape, 3), (32, 48)
    whole = resized(image, bucket)
    top, left = (whole.shape[0] - 32) // 2, (whole.shape[1] - 48) // 2
    sample = values(run(pipeline("diffusion", size=bucket, evaluation=True), image))
    assert abs(sample - whole[top : top + 32, left : left + 48]).max() <= 1.01 / 127.5


def test_training_crops_are_uniform_over_the_overhang_and_never_flipped():
    image, line = noise(32, 40, 3), pipeline("diffusion", size=16)
    whole, plan, lefts = resized(image, (16, 16)), plan_for(line, 1000), Counter()
    for row in range(1000):
        sample = values(run(line, image, plan, row))
        (left,) = [left for left in range(5) if abs(sample - whole[:, left : left + 16]).max() <= 1.01 / 127.5]
        lefts[left] += 1
    assert [lefts[left] for left in range(5)] == pytest.approx([200] * 5, abs=45)
