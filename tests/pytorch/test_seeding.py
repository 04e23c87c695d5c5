"""Seeding reaches albumentations, whose transforms keep generators of their own."""

import os

import numpy as np
import pytest

from queuesvc._base.seeding import _release_albumentations, call_seeded, globals_preserved
from support.pytorch import DataLoader, described, torch

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it would ask PyPI for its latest version
import albumentations as A

IMAGE = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)


@pytest.fixture(autouse=True)
def as_in_a_program():
    """Other tests run a worker's code in this process, and a worker never undoes its seeding."""
    _release_albumentations()


def pipeline(**options):
    return A.Compose([A.RandomCrop(16, 16), A.OneOf([A.GaussNoise(), A.RandomBrightnessContrast()], p=1)], **options)


def results(function, seeds):
    with globals_preserved():
        return [call_seeded(seed, function).tobytes() for seed in seeds]


def test_a_seed_decides_the_pixels_wherever_the_transform_is_made():
    kept, seeded = pipeline(), pipeline(seed=137)
    for make in (lambda: kept, lambda: seeded, pipeline, lambda: A.GaussNoise(p=1)):
        first, second, again = results(lambda make=make: make()(image=IMAGE)["image"], [1, 2, 1])
        assert first == again != second


def test_a_seed_that_the_code_gives_for_the_sample_is_kept():
    def augmented():
        return pipeline(seed=5)(image=IMAGE)["image"]

    assert results(augmented, [1, 2]) == [augmented().tobytes()] * 2


def test_loader_is_reproducible_and_leaves_the_programs_own_transforms_alone():
    class Augmented:
        transform = pipeline()

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return self.transform(image=IMAGE)["image"]

    own, twin = pipeline(seed=1), pipeline(seed=1)
    expected = twin(image=IMAGE)["image"]
    first, second = (list(DataLoader(Augmented(), 2, generator=torch.Generator())) for _ in range(2))
    assert described(first) == described(second) != described([first[0]] * 2)
    assert (own(image=IMAGE)["image"] == expected).all()
