import json
import subprocess
import sys

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._decoders.base import DecodeOptions
from queuesvc._recipes import PRESETS, check_named, colour_steps, resolve
from queuesvc._recipes.spec import STEPS, argument
from support import LONG, REPO

PYTHON = {"op": "python", "call": "lab.steps:noise", "args": {"sigma": 4}}
CROP = {"op": "center_crop", "size": 8}


def ops(recipe):
    return [step["op"] for step in recipe.steps]


def first_view(recipe):
    return recipe.views[0] if recipe.views else recipe


def assert_settled(recipe):
    for copy in (recipe.steps, json.loads(json.dumps(recipe.steps)), msgpack.unpackb(msgpack.packb(recipe.steps))):
        assert json.dumps(resolve(copy, trusted=True).steps) == json.dumps(recipe.steps)
    assert "\n" not in recipe.describe()


@pytest.mark.parametrize("name", PRESETS)
def test_presets_resolve_to_themselves_and_evaluate_without_chance(name):
    evaluation = resolve(name, evaluation=True)
    assert_settled(resolve(name))
    assert_settled(evaluation)
    assert not any(step.is_random for step in evaluation.specs)
    assert evaluation.decode.min_side is None
    assert evaluation.shape == first_view(resolve(name)).shape
    assert resolve(name).can_end_uint8


@pytest.mark.parametrize("name", [name for name in PRESETS if name not in ("raw", "multiscale")])
def test_presets_take_a_size(name):
    for evaluation in (False, True):
        assert first_view(resolve(name, size=(20, 18), evaluation=evaluation)).shape[:2] == (20, 18)
        assert resolve(name, size=20, evaluation=evaluation) == resolve(name, size=[20, 20], evaluation=evaluation)


def test_what_presets_decode_and_give():
    sides = {"imagenet": 224, "imagenet-eval": 224, "facenet": 160, "arcface": 112, "cifar": 24, "cifar32": 32}
    assert {name: resolve(name).shape for name in sides} == {name: (side, side, 3) for name, side in sides.items()}
    assert resolve("imagenet", size=100).decode == DecodeOptions(3, True, 400)
    assert resolve("facenet").decode == DecodeOptions(3, False, None)
    assert resolve("mnist").decode.channels == 1
    assert resolve("raw").decode.channels is None
    assert resolve([]) == resolve("raw") == resolve([{"op": "decode", "channels": 0}])
    for name in ("imagenet", "cifar"):
        assert resolve(name, evaluation=True) == resolve(f"{name}-eval") == resolve(f"{name}-eval", evaluation=True)


def test_equal_recipes_are_equal_however_they_are_written():
    short = resolve([{"op": "pad", "padding": 2}, CROP, {"op": "normalize", "std": 1}])
    long = [
        {"op": "decode"},
        {"fill": [0], "padding": (2, 2, 2, 2), "op": "pad", "p": 1},
        {"op": "center_crop", "size": np.array([8, 8])},
        {"op": "normalize", "mean": [-0.0], "std": np.float32(1)},
    ]
    assert json.dumps(resolve(long).steps) == json.dumps(short.steps)
    assert short.describe() == "decode -> pad(padding=[2, 2, 2, 2]) -> center_crop(size=[8, 8]) -> normalize"


def test_size_goes_to_the_steps_that_leave_it_out():
    steps = [{"op": "resize", "size": 72}, {"op": "center_crop"}]
    assert resolve(steps, size=64).shape == resolve(steps, default_size=64).shape == (64, 64, 3)
    assert resolve(steps, size=60, default_size=64).shape == (60, 60, 3)
    assert resolve([{"op": "resize"}], size=9).shape == (9, 9, 3)
    assert resolve([CROP], size=8) == resolve([CROP], default_size=64) == resolve([CROP])
    assert resolve("raw", default_size=64) == resolve("raw")
    for recipe in ("raw", [CROP], [{"op": "flip"}]):
        with pytest.raises(ConfigError, match="size 64 x 64 would have no effect"):
            resolve(recipe, size=64)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("imagnet", "unknown recipe 'imagnet'; did you mean 'imagenet'"),
        ({"op": "flip"}, "a name or a list of steps"),
        (["flip"], "step 1 of the recipe must be a table with an op"),
        ([CROP, {"op": "random_crp"}], "'random_crp' in step 2 of the recipe; did you mean 'random_crop'"),
        ([{"op": "resize", "sise": 3}], r"argument 'sise' in step 1 of the recipe \(resize\); did you mean 'size'"),
        ([{"op": "center_crop"}], "size is missing"),
        ([{"op": "resize"}], "size is missing"),
        ([{"op": "center_crop", "size": 0}], "size must be .* at least 1, not 0"),
        ([{"op": "center_crop", "size": True}], "size must be .*, not True"),
        ([{"op": "center_crop", "size": 2.5}], "whole number.*, not 2.5"),
        ([{"op": "center_crop", "size": 10**5000}], "size must be"),
        ([{"op": "resize", "size": 8, "max_size": 8}], "must be greater than size"),
        ([{"op": "resize", "size": 8, "interpolation": "cubic"}], "one of 'nearest', .*, not 'cubic'"),
        ([{"op": "random_resized_crop", "size": 8, "scale": [1, 0.5]}], "scale must be .* in that order"),
        ([{"op": "flip", "p": 50}], "p must be a number from 0 to 1, not 50"),
        ([{"op": "flip", "p": float("nan")}], "not nan"),
        ([{"op": "flip", "when": 2, "unless": 6}], "can never apply"),
        ([{"op": "normalize", "std": [1, 0, 1]}], "std must be .* above 0"),
        ([{"op": "normalize", "mean": [0, 0], "std": [1, 1, 1]}], "mean has 2 values but std has 3"),
        ([{"op": "decode", "channels": 1}, {"op": "normalize", "mean": [0, 0, 0]}], "for 3 channels but .* has 1"),
        ([{"op": "pad", "padding": 1, "fill": [1, 2]}], "fill has 2 values"),
        ([{"op": "brightness"}], "give either max_delta"),
        ([{"op": "contrast", "lower": 2, "upper": 1}], "must be less than upper"),
        ([CROP, {"op": "decode"}], "step 2 .* can only be the first"),
        ([{"op": "decode", "p": 0.5}], "every record is decoded"),
        ([{"op": "flatten", "when": 1}, CROP], "must come before flatten"),
        ([CROP, {"op": "random_crop", "size": 9}], r"step 2 .* 8 x 8 here, too small"),
        ([{"op": "center_crop", "size": 60000}], "over max_image_pixels"),
        ([{"op": "resize", "size": 60000}], "over max_image_pixels"),
        ([{"op": "pad", "padding": 30000}], "over max_image_pixels"),
        ([{"op": "flip"}] * 65, "65 steps, over max_steps"),
        ([PYTHON], "only the daemon's own configuration"),
        ([PYTHON | {"p": 0}], "only the daemon's own configuration"),
        ([PYTHON | {"call": "lab.steps"}], 'call must be "module:function"'),
        ([PYTHON | {"args": {"when": object()}}], "args must be made of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(recipe, message):
    with pytest.raises(ConfigError, match=message):
        resolve(recipe)


def test_limits_are_the_callers():
    assert_settled(resolve([{"op": "flip"}] * 64))
    with pytest.raises(ConfigError, match="max_image_bytes"):
        resolve("imagenet", limits=Limits(max_image_bytes=224 * 224))
    with pytest.raises(ConfigError, match="max_image_pixels"):
        resolve("imagenet", size=2**30)


def test_named_recipes_may_have_python_steps_and_an_evaluation_form():
    table = {"steps": [{"op": "random_crop"}, PYTHON], "eval_steps": [{"op": "center_crop"}]}
    check_named("small", table)
    named = {"small": table, "wild": {"steps": [{"op": "flip", "p": 0.5}]}, "calm": {"steps": [CROP]}}
    assert resolve("small", size=8, named=named).has_python
    assert resolve("small", size=8, named=named, evaluation=True) == resolve("calm", named=named, evaluation=True)
    with pytest.raises(ConfigError, match=r"'wild' has no evaluation form.*flip.*eval_steps"):
        resolve("wild", named=named, evaluation=True)
    with pytest.raises(ConfigError, match="did you mean 'small'"):
        resolve("smal", named=named)


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("imagenet", {"steps": []}, "is a preset"),
        ("mine", [], "must be a table"),
        ("mine", {}, "has no steps"),
        ("mine", {"steps": "flip"}, "must be a list of steps"),
        ("mine", {"steps": [], "eval_step": []}, "did you mean 'eval_steps'"),
        ("mine", {"steps": [], "eval_steps": [{"op": "flop"}]}, "step 1 of the eval_steps of recipe 'mine'"),
        ("mine", {"steps": [], "eval_steps": [{"op": "random_flip"}]}, "must have nothing random"),
    ],
)
def test_a_mistake_in_a_named_recipe_is_named(name, table, message):
    with pytest.raises(ConfigError, match=message):
        check_named(name, table)


@pytest.mark.parametrize(
    ("steps", "shape"),
    [
        ([{"op": "resize", "size": 8}], None),
        ([CROP | {"size": [4, 8]}, {"op": "resize", "size": 6}, {"op": "pad", "padding": [1, 2]}], (10, 14, 3)),
        ([CROP | {"when": 2}], None),
        ([CROP | {"p": 0.5}], None),
        ([CROP | {"when": 6}, CROP | {"unless": 6}], (8, 8, 3)),
        ([CROP | {"when": 2}, CROP | {"unless": 4}], None),
        ([CROP, {"op": "flatten"}, {"op": "standardize"}], (192,)),
        ([CROP, {"op": "rotate", "degrees": 5, "expand": True}], None),
        ([CROP, PYTHON], None),
        ([{"op": "pad", "padding": n, "when": 1 << n} for n in range(1, 60)] + [CROP], (8, 8, 3)),
    ],
)
def test_shape_is_given_only_if_the_steps_fix_it(steps, shape):
    assert resolve(steps, trusted=True).shape == shape


@pytest.mark.parametrize(
    ("after", "possible"),
    [
        ([CROP, {"op": "random_flip"}, {"op": "pad", "padding": 1, "padding_mode": "edge"}], True),
        ([{"op": "pad", "padding": 1}], False),
        ([{"op": "resize", "size": 4}], False),
        ([{"op": "resize", "size": 4, "when": 32}], True),
        ([{"op": "resize", "size": 4}, PYTHON], True),
        ([{"op": "flatten"}], False),
    ],
)
def test_uint8_is_ruled_out_only_where_floats_are_sure(after, possible):
    assert resolve([{"op": "normalize", "mean": [0, 0.5, 1]}, *after], trusted=True).can_end_uint8 == possible


scalars = st.one_of(
    st.integers(-2, 40),
    st.floats(0, 2),
    st.sampled_from([None, True, "edge", "bicubic", "vertical", "a:b", "\ud800", b"x", 2**70, 10**400, 1j, np.eye(2)]),
    st.floats(),
    st.text(max_size=3),
)
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["op", "size", 1, None]), inner),
    max_leaves=5,
)


@st.composite
def near_steps(draw):
    op = draw(st.sampled_from(sorted(STEPS)))
    names = draw(st.lists(st.sampled_from(sorted(STEPS[op].arguments)), max_size=2))
    return {"op": op} | {name: draw(st.integers(0, 9) | anything) for name in names}


@settings(max_examples=600 if LONG else 150)
@given(st.lists(near_steps(), max_size=3) | anything, st.none() | st.just(8) | anything, st.booleans(), st.booleans())
def test_any_input_resolves_or_is_a_config_error(recipe, size, evaluation, by_name):
    named = {"mine": {"steps": recipe}}
    try:
        resolved = resolve("mine" if by_name else recipe, size=size, evaluation=evaluation, named=named)
    except ConfigError as error:
        assert 0 < len(str(error).encode()) < 1000
    else:
        assert_settled(resolved)
        assert resolved.shape is None or min(resolved.shape) > 0
        assert resolved.can_end_uint8 in (True, False)


def test_resolving_loads_no_pixel_library():
    code = "import sys, queuesvc._recipes as r; r.resolve('imagenet'); print({'numba', 'PIL'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_manual_names_every_preset_step_and_argument():
    text = "".join(
        (REPO / "docs" / page).read_text() for page in ("recipes.md", "detection-steps.md", "pretraining.md")
    )
    steps = {op for op, spec in STEPS.items() if spec.__module__ != colour_steps.__name__}
    names = {*PRESETS, *steps, *(name for op in steps for name in STEPS[op].arguments)}
    assert {name for name in names if f"`{name}`" not in text and f"`{name}=" not in text} == set()


@pytest.mark.parametrize(
    ("step", "given", "meant"),
    [
        ({"op": "resize", "size": 8}, {"interpolation": "BICUBIC"}, {"interpolation": "bicubic"}),
        ({"op": "resize", "size": 8}, {"interpolation": "nearest-exact"}, {"interpolation": "nearest"}),
        ({"op": "resize", "size": 8}, {"interpolation": 1}, {"interpolation": "lanczos"}),
        ({"op": "resize", "size": 8}, {"antialias": None}, {"antialias": True}),
        ({"op": "rotate", "degrees": 8}, {"interpolation": 2}, {"interpolation": "bilinear"}),
        ({"op": "rand_augment"}, {"interpolation": 3}, {"interpolation": "bicubic"}),
        ({"op": "normalize"}, {"inplace": True}, {}),
        ({"op": "random_erasing"}, {"inplace": False}, {}),
    ],
)
def test_torchvisions_other_spellings(step, given, meant):
    assert resolve([step | given]).steps == resolve([step | meant]).steps


def test_a_solarize_threshold_for_floats_is_refused():
    with pytest.raises(ConfigError, match="such as 128"):
        resolve([{"op": "solarize", "threshold": 0.5}])


def test_an_added_argument_is_left_out_while_it_has_its_default(monkeypatch):
    before = resolve([{"op": "flip"}])
    monkeypatch.setitem(STEPS, "flip", STEPS["flip"])  # So that it is restored.

    class NewFlip(STEPS["flip"], op="flip"):
        twice: bool = argument(bool, False, added=True)

    assert json.dumps(resolve([{"op": "flip", "twice": False}]).steps) == json.dumps(before.steps)
    assert resolve([{"op": "flip", "twice": True}]).steps[1]["twice"]
