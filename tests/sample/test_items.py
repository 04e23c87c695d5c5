import collections

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from queuesvc._base.errors import Error
from queuesvc._sample.items import MAX_DEPTH, NotATree, decode, encode

DTYPES = st.sampled_from(["?", "u1", ">i2", "i8", "f2", "c8", "U3", "M8[s]"]).map(np.dtype)
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**70), 2**70),
    st.floats(),
    st.complex_numbers(),
    st.text(st.characters()),
    st.binary(),
    DTYPES.flatmap(arrays.from_dtype).filter(lambda value: not isinstance(value, str)),
    arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=2)).map(np.transpose),
)
TREES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner), st.lists(inner).map(tuple), st.dictionaries(st.text() | st.tuples(st.integers()), inner)
    ),
    max_leaves=8,
)


@given(TREES)
def test_any_tree_keeps_its_types_shapes_and_values(tree):
    assert repr(decode(encode(tree))) == repr(tree)


def test_named_tuples_and_ordered_dicts_keep_their_names():
    tree = collections.namedtuple("Pair", "left right")(collections.OrderedDict(b=1, a=2), np.str_(""))
    assert repr(decode(encode(tree))) == repr(tree)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16", "I", "F"])
def test_pillow_images_keep_their_mode_and_palette(mode):
    image = Image.fromarray(np.arange(45, dtype=np.uint8).reshape(3, 5, 3) * 5).convert("L" if ";" in mode else "RGB")
    image = image.convert(mode)
    back = decode(encode(image))
    assert (back.mode, back.size, back.tobytes()) == (mode, (5, 3), image.tobytes())
    assert back.getpalette() == image.getpalette()


def test_arrays_are_writable():
    assert decode(encode([np.zeros(3)]))[0].flags.writeable


def test_what_only_a_pickle_could_carry_is_named():
    with pytest.raises(NotATree, match=r"item\['meta'\]\[1\] is a set"):
        encode({"meta": [0, {1}]})
    with pytest.raises(NotATree, match="item is a ndarray"):
        encode(np.array([None]))
    (endless := []).append(endless)
    with pytest.raises(NotATree, match=f"more than {MAX_DEPTH} deep"):
        encode(endless)


@pytest.mark.parametrize(
    "content",
    [
        [2, None],
        [1, ["array", "O", [1], bytes(8)]],
        [1, ["array", "u1", [9], b"x"]],
        [1, ["image", "RGB", [50_000, 50_000], b"x", None]],
        [1, ["bytearray", 2**40]],
        [1, ["named_tuple", [], "import os", []]],
        [1, ["unknown"]],
        [1, {"a": 1}],
    ],
)
def test_malformed_item_is_refused(content):
    with pytest.raises(Error, match="cannot be read"):
        decode(np.frombuffer(msgpack.packb(content), np.uint8))
