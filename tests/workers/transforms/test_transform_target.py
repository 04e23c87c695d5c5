"""The `transform` target, by marks that are painted into the picture and found again in the sample."""

import io

import numpy as np
import pytest
from PIL import Image

from queuesvc._base.limits import Limits
from queuesvc._decoders import open_picture
from queuesvc._decoders.exif import inverse, orient
from queuesvc._decoders.origin import read_origin
from queuesvc._recipes.spec import STEPS
from queuesvc_workers.transforms.colour.auto_augment import OPERATIONS
from queuesvc_workers.transforms.targets import make_targets
from support.transforms.annotated import OneRecord, annotated_sample
from support.transforms.marks import check_marks, marked
from support.transforms.recipes import MOVING_STEPS, noise, pipeline, plan_for

PICTURE, CENTRES = marked(60, 84)
NO_ROOM = np.empty(0, np.uint8)
GEOMETRIC = [
    *MOVING_STEPS,
    {"op": "random_resized_crop", "size": [64, 56], "scale": [0.6, 1]},
    {"op": "center_crop", "size": [53, 95]},
    {"op": "crop_or_pad", "size": [67, 71]},
    {"op": "pad", "padding": [5, 2], "padding_mode": "edge"},
    {"op": "random_crop", "size": [56, 70], "padding": 3, "pad_if_needed": True},
    {"op": "one_of", "steps": [{"op": "flip"}, {"op": "resize", "size": 75, "interpolation": ["bilinear", "bicubic"]}]},
]
STATIONARY = [
    {"op": "brightness", "max_delta": 9},
    {"op": "contrast", "factor": 2},
    {"op": "normalize"},
    {"op": "standardize"},
    {"op": "color_jitter", "hue": 0.2},
    {"op": "grayscale"},
    {"op": "gaussian_blur", "kernel_size": 3},
    {"op": "solarize", "threshold": 9},
    {"op": "random_erasing"},
    {"op": "photometric_distort"},
    {"op": "hsv"},
    {"op": "filter_boxes"},
    {"op": "flatten"},
]


def sample_of(line, plan, row, record=PICTURE):
    targets = make_targets(["transform"], read_origin(record, Limits()), line.decode)
    parts = line.run(plan, row, open_picture(record, line.decode, Limits()), NO_ROOM, targets)
    return {name: part.array for name, part in parts.items()}


def visible_marks(line, plan, rows, tolerance):
    samples = (sample_of(line, plan, row) for row in rows)
    return sum(check_marks(sample["image"], sample["transform"], CENTRES, tolerance) for sample in samples)


def test_every_step_is_covered_here():
    others = {"decode", "python", "rand_augment", "trivial_augment", "random_iou_crop", "mosaic", "views"}
    assert {step["op"] for step in GEOMETRIC + STATIONARY} | others == set(STEPS)


@pytest.mark.parametrize("step", GEOMETRIC, ids=lambda step: step["op"])
def test_marks_are_where_the_matrix_says(step):
    line = pipeline([step])
    assert visible_marks(line, plan_for(line, 12), range(12), 0.15) >= 30


def test_steps_compose():
    random, seen = np.random.default_rng(0), 0
    record = OneRecord(np.tile(CENTRES[:, :2], 2) + np.array([-4, -4, 4, 4]))
    for seed in range(120):
        steps = [GEOMETRIC[n] for n in random.integers(len(GEOMETRIC), size=4)]
        line = pipeline([*steps, {"op": "filter_boxes", "min_visibility": 0.999}])
        sample = annotated_sample(line, PICTURE, record, ["boxes", "transform"], plan_for(line, 1, seed=seed))
        # A mark that was cut may have been padded since, and would then be found off its centre.
        is_whole = np.isin(range(3), sample["object_labels"])
        seen += check_marks(sample["image"] * is_whole, sample["transform"], CENTRES, 0.4)
    assert seen > 250


@pytest.mark.parametrize("name", OPERATIONS[:6])
@pytest.mark.parametrize("step", [{"op": "trivial_augment"}, {"op": "rand_augment", "num_ops": 2}])
def test_auto_augment_moves_the_matrix(step, name):
    line = pipeline([{"op": "flip"}, step | {"interpolation": "bilinear"}, {"op": "resize", "size": 70}])
    plan = plan_for(line, 12)
    plan.draws[1][..., 0] = OPERATIONS.index(name)
    assert visible_marks(line, plan, range(12), 0.2) >= 18


def test_other_steps_leave_the_identity():
    line = pipeline(STATIONARY)
    sample = sample_of(line, plan_for(line, 1), 0)
    assert sample["transform"].tobytes() == np.eye(3).tobytes()
    assert sample["source_sizes"].tolist() == [60, 84]


def test_no_matrix_holds_where_a_python_step_ran():
    line = pipeline([{"op": "python", "call": f"{__name__}:upside_down", "when": 1}, {"op": "center_crop", "size": 50}])
    plan = plan_for(line, 2, np.array([1, 0]))
    ran, skipped = (sample_of(line, plan, row) for row in range(2))
    assert np.isnan(ran["transform"]).all()
    assert ran["source_sizes"].tolist() == [60, 84]
    assert check_marks(skipped["image"], skipped["transform"], CENTRES, 0) == 3


def upside_down(image, rng):
    return image[::-1]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("exif", [True, False])
@pytest.mark.parametrize(
    ("kind", "min_side", "factor"),
    [("JPEG", None, 1), ("JPEG", 40, 4), ("PNG", 40, 1), ("TIFF", 40, 1), ("WEBP", 9, 1)],
)
def test_the_matrix_starts_from_the_upright_picture_at_full_size(kind, min_side, factor, exif, orientation):
    upright, centres = marked(161, 213, side=16)  # The sides are no multiples of the reduction.
    file, tags = io.BytesIO(), Image.Exif()
    tags[0x0112] = orientation
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}.get(kind, {})
    Image.fromarray(orient(upright, inverse(orientation))).save(file, kind, exif=tags, **options)
    line = pipeline([{"op": "decode", "exif": exif, "min_side": min_side}, {"op": "flip"}])
    sample = sample_of(line, plan_for(line, 1), 0, file.getvalue())
    assert sample["source_sizes"].tolist() == [161, 213]
    assert abs(np.linalg.det(sample["transform"])) == pytest.approx(factor**-2)
    assert check_marks(sample["image"], sample["transform"], centres, 0.1) == 3


def test_a_block_gives_the_matrices_of_its_rows():
    steps = [step for step in GEOMETRIC if "pad" in step["op"] or "flip" in step["op"] or step["op"] == "random_crop"]
    line, images = pipeline([*steps, {"op": "standardize"}]), noise(16, 60, 84, 3)
    plan = plan_for(line, 16)
    block = line.run_stack(plan, images, NO_ROOM, ["transform"])
    rows = [sample_of(line, plan, row, image) for row, image in enumerate(images)]
    assert len(np.unique(block["transform"].values, axis=0)) > 8
    for name, part in block.items():
        assert part.values.tobytes() == b"".join(row[name].tobytes() for row in rows)
