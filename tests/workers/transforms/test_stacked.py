"""Whole blocks against the same rows taken one by one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuesvc._base.limits import Limits
from queuesvc._decoders import open_picture
from support.transforms.recipes import noise, pipeline, plan_for, values

LAYOUTS = {
    "interleaved": lambda images: images,
    "planar": lambda images: np.ascontiguousarray(images.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1),
    "spaced": lambda images: np.repeat(np.repeat(images, 2, axis=0), 2, axis=2)[::2, :, ::2],
    "backwards": lambda images: images[..., ::-1].copy()[..., ::-1],
}


def one_by_one(line, plan, images):
    pictures = (open_picture(image, line.decode, Limits()) for image in images)
    return [line.run(plan, row, picture, np.empty(0, np.uint8))["image"] for row, picture in enumerate(pictures)]


def assert_same(block, samples):
    assert block.values.tobytes() == b"".join(sample.array.tobytes() for sample in samples)
    assert block.values.shape == (len(samples), *samples[0].array.shape)
    assert values(block).tobytes() == b"".join(values(sample).tobytes() for sample in samples)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [1, 2, 65])
@pytest.mark.parametrize(
    ("name", "channels"),
    [("cifar", 3), ("cifar", 1), ("cifar-eval", 3), ("cifar32", 3), ("mnist", 1), ("raw", 3), ("raw", 2)],
)
def test_presets_have_a_block_form(name, channels, count, layout):
    line, images = pipeline(name), LAYOUTS[layout](noise(count, 32, 32, channels))
    images.setflags(write=False)
    plan, out = plan_for(line, count), np.full(count * 3072 + 64, 77, np.uint8)
    block = line.run_stack(plan, images, out)["image"]
    assert_same(block, one_by_one(line, plan, images))
    assert block.values.ctypes.data == out.ctypes.data
    assert (out[block.values.nbytes :] == 77).all()
    assert len(block.scale) == count


def test_rows_have_their_own_controls():
    line, images = pipeline("facenet", size=(9, 10)), noise(200, 12, 13, 3)
    plan = plan_for(line, 200, np.arange(200) * 2)
    assert_same(line.run_stack(plan, images, np.empty(0, np.uint8))["image"], one_by_one(line, plan, images))


sizes = st.lists(st.integers(1, 22), min_size=2, max_size=2)
modes = st.sampled_from(["constant", "edge", "reflect", "symmetric"])
reshaping = st.one_of(
    st.fixed_dictionaries({"op": st.sampled_from(["center_crop", "crop_or_pad"]), "size": sizes}),
    st.fixed_dictionaries(
        {"op": st.just("random_crop"), "size": sizes, "pad_if_needed": st.just(True), "padding_mode": modes}
    ),
    st.fixed_dictionaries({"op": st.just("pad"), "padding": sizes, "padding_mode": modes, "fill": st.integers(0, 9)}),
)
in_place = st.sampled_from(
    [
        {"op": "flip"},
        {"op": "flip", "direction": "vertical"},
        {"op": "brightness", "max_delta": 30},
        {"op": "contrast", "lower": 0.5, "upper": 2},
        {"op": "normalize", "mean": 0.3, "std": 0.2},
        {"op": "standardize"},
    ]
)
sometimes = st.builds(dict.__or__, in_place, st.sampled_from([{}, {}, {"p": 0.5}, {"when": 1}, {"unless": 1}]))


@settings(max_examples=300)
@given(
    st.lists(reshaping | sometimes, max_size=5),
    st.sampled_from([[], [], [{"op": "flatten"}]]),
    st.sampled_from([1, 3, 3, 4]),
    st.sampled_from([np.uint8, np.uint8, np.float32]),
    st.sampled_from(sorted(LAYOUTS)),
)
def test_any_list_of_crops_pads_flips_and_scaling_steps(steps, ending, channels, dtype, layout):
    line = pipeline([{"op": "decode", "channels": 0}, *steps, *ending])
    images = LAYOUTS[layout](noise(24, 11, 18, channels).astype(dtype))
    plan = plan_for(line, 24, np.arange(24))
    samples = one_by_one(line, plan, images)
    block = line.run_stack(plan, images, np.empty(1 << 20, np.uint8))
    if len({sample.array.dtype for sample in samples}) > 1:
        assert block is None
    elif block is None:
        line.can_end_uint8 = True  # To see whether some rows became floats only at the very end.
        types = {sample.array.dtype for sample in one_by_one(line, plan, images)}
        assert len(types) > 1 or len(np.unique(plan.active, axis=1).T) > 8
    else:
        assert_same(block["image"], samples)


@pytest.mark.parametrize(
    "steps",
    [
        [{"op": "resize", "size": 4}],
        [{"op": "decode", "channels": 1}],
        [{"op": "center_crop", "size": 4, "when": 1}],
        [{"op": "flatten", "when": 1}],
        [{"op": "random_crop", "size": 9}],
        [{"op": "pad", "padding": 7000}],
    ],
)
def test_other_recipes_and_bad_rows_are_left_to_run(steps):
    line = pipeline(steps)
    assert line.run_stack(plan_for(line, 6, np.arange(6)), noise(6, 8, 8, 3), np.empty(0, np.uint8)) is None
