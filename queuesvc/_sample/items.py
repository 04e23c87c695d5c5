"""An item of a Python source as bytes: a tree of dicts, lists and tuples, with its types and shapes.

The format is msgpack, and names no code. None, booleans, 64-bit integers, floats, text and bytes stand for themselves.
Everything else is a list of a tag and its arguments.
"""

import collections
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import msgpack
import numpy as np

from queuesvc._base.errors import ConfigError, Error
from queuesvc._base.types import Array

ITEM = "item"
"""The name of the part that holds a whole item."""
ITEM_FIELDS = "item_fields"
"""The name of the part that holds a dict of an item's values other than its image and label."""
STEP_FIELDS = "step_fields"
"""The name of the part that holds a dict of the values that Python steps add to a sample."""

MAX_DEPTH = 64
_VERSION = 1
_ARRAY_KINDS = "biufcSUmM"


class NotATree(ConfigError):
    """A value that only a pickle could carry."""


def encode(item: object) -> Array:
    """Raises `NotATree`, which names the value at fault."""
    packed = msgpack.packb([_VERSION, _encoded(item, "item", 0)], unicode_errors="surrogatepass")
    return np.frombuffer(packed, np.uint8)


def is_tree(value: object) -> bool:
    try:
        _encoded(value, "", 1)
    except NotATree:
        return False
    return True


def decode(data: Array) -> Any:
    """The item, in memory of its own."""
    try:
        version, tree = msgpack.unpackb(data.data, unicode_errors="surrogatepass")
        if version != _VERSION:
            raise ValueError(f"it has version {version!r:.20}, and this release reads {_VERSION}")
        return _decoded(tree, 0)
    except ImportError as error:
        raise ConfigError(f"an item holds a value of the library {error.name}, which is not installed here") from None
    except (ValueError, TypeError, LookupError, RuntimeError, OverflowError, msgpack.UnpackException) as error:
        raise Error(f"the daemon sent an item that cannot be read: {error!r:.200}") from None


def _encoded(value: Any, path: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise NotATree(f"{path:.200} is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        pairs = [
            [_encoded(key, f"a key of {path}", depth + 1), _encoded(each, f"{path}[{key!r}]", depth + 1)]
            for key, each in value.items()
        ]
        return ["ordered_dict" if isinstance(value, collections.OrderedDict) else "dict", pairs]
    if isinstance(value, list | tuple):
        members = [_encoded(each, f"{path}[{number}]", depth + 1) for number, each in enumerate(value)]
        if hasattr(value, "_fields"):
            return ["named_tuple", members, type(value).__name__, list(value._fields)]
        return ["list" if isinstance(value, list) else "tuple", members]
    return _leaf(value, path)


def _leaf(value: Any, path: str) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in _ARRAY_KINDS:
        array = np.asarray(value)
        return ["array" if isinstance(value, np.ndarray) else "scalar", array.dtype.str, array.shape, array.tobytes()]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return ["integer", hex(value)]
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if isinstance(value, complex):
        return ["complex", value.real, value.imag]
    if isinstance(value, bytearray):
        return ["bytearray", value]
    torch, pillow = sys.modules.get("torch"), sys.modules.get("PIL.Image")
    if torch and isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_quantized:
        data = bytes_of(value.detach().cpu().resolve_conj().resolve_neg()).data if value.numel() else b""
        return ["tensor", dtype_name(value), list(value.shape), data]
    if pillow and isinstance(value, pillow.Image):
        data = value.tobytes()
        palette = value.palette and [value.palette.mode, bytes(value.getpalette(value.palette.mode))]
        return ["image", value.mode, value.size, data, palette]
    raise NotATree(
        f"{path:.200} is a {type(value).__name__}; through a shared daemon an item can hold only dicts, lists, tuples, "
        "arrays, tensors, Pillow images, numbers, text, bytes and None. queuesvc.torch.DataLoader takes any object"
    )


def bytes_of(tensor: Any) -> Array:
    """Also of types that NumPy lacks, such as bfloat16."""
    flat = tensor.contiguous().as_strided([tensor.numel()], [1])
    return flat.view(sys.modules["torch"].uint8).numpy()


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _decoded(tree: Any, depth: int) -> Any:
    if tree is None or isinstance(tree, int | float | str | bytes):
        return tree
    if depth > MAX_DEPTH or type(tree) is not list:
        raise ValueError("it is nested too deeply, or holds a value with no tag")
    tag, *arguments = tree
    if tag in ("dict", "ordered_dict"):
        pairs = ((_decoded(key, depth + 1), _decoded(each, depth + 1)) for key, each in arguments[0])
        return dict(pairs) if tag == "dict" else collections.OrderedDict(pairs)
    if tag not in ("list", "tuple", "named_tuple"):
        return _LEAVES[tag](*arguments)
    members = [_decoded(each, depth + 1) for each in arguments[0]]
    if tag == "named_tuple":
        return _named_tuple(arguments[1], tuple(arguments[2]))(*members)
    return members if tag == "list" else tuple(members)


@functools.lru_cache(maxsize=256)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    """A class like the source's own. `namedtuple` takes nothing but identifiers."""
    return collections.namedtuple(name, fields, rename=True)


def _array(dtype: str, shape: list[int], data: bytes) -> Array:
    if not isinstance(dtype, str) or np.dtype(dtype).kind not in _ARRAY_KINDS:
        raise ValueError(f"arrays of {dtype!r:.20} are not allowed")
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _tensor(dtype: str, shape: list[int], data: bytes) -> Any:
    import torch

    if not isinstance(kind := vars(torch)[dtype], torch.dtype):
        raise ValueError(f"{dtype!r:.20} is not a type of tensor")
    return (torch.frombuffer(bytearray(data), dtype=kind) if data else torch.empty(0, dtype=kind)).reshape(shape)


def _image(mode: str, size: list[int], data: bytes, palette: list[Any] | None) -> Any:
    from PIL import Image

    width, height = size
    if width * height > 8 * len(data):
        raise ValueError("an image has too few bytes for its size")
    image = Image.frombytes(mode, (width, height), data)
    if palette:
        image.putpalette(palette[1], palette[0])
    return image


_LEAVES: dict[str, Callable[..., Any]] = {
    "array": _array,
    "scalar": lambda dtype, shape, data: _array(dtype, [], data)[()],
    "integer": lambda digits: int(digits, 16),
    "complex": complex,
    "bytearray": lambda data: bytearray(memoryview(data)),
    "tensor": _tensor,
    "image": _image,
}
