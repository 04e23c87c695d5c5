"""Runs the user's side of a Python source: building the dataset, and making records of its items.

Only child processes call this. The daemon's own process never imports the user's code.
"""

import contextlib
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._base.seeding import globals_preserved, seed_globals
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.base import Record
from queuesvc._sources.label_names import label_names

_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = label_names("python")
_DECODING_MODULES = ("PIL.ImageFile", "torchvision.io.image")
_INT32 = np.iinfo(np.int32)


class NotAnImage(ConfigError):
    """The item is not an image with a label, so it can only be served whole."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}. client.items takes items of any form")


@contextlib.contextmanager
def constant_seeds() -> Iterator[None]:
    """Seed the global generators, so that something like `random_split` does the same in every process."""
    with globals_preserved():
        seed_globals(0)
        np.random.seed(0)  # as the first release did, so that a dataset keeps its records
        yield


def build(spec: JsonDict) -> Any:
    """The user's dataset. `spec` has `call`, `args`, `base`, and `torch`: whether torch is needed, and so seeded."""
    if spec["base"] not in sys.path:
        sys.path.append(spec["base"])
    try:
        if spec["torch"]:
            import torch  # noqa: F401
        with constant_seeds():
            dataset = built(pkgutil.resolve_name(spec["call"]), spec["args"])
    except (Exception, SystemExit):
        raise ConfigError(f"python = {spec['call']!r} failed:\n{traceback.format_exc().rstrip()}") from None
    if not _is_dataset(dataset):
        raise ConfigError(f"{spec['call']} must give an object with __len__ and __getitem__, not {type(dataset)}")
    return dataset


def built(target: Any, args: JsonDict) -> Any:
    """`target` is a dataset, or what makes one."""
    return target if _is_dataset(target) and not args else target(**args)


def _is_dataset(thing: object) -> bool:
    return hasattr(type(thing), "__len__") and hasattr(type(thing), "__getitem__")


@contextlib.contextmanager
def bad_files_named() -> Iterator[None]:
    """Around `dataset[index]` and the use of its item, since Pillow decodes a file only when its pixels are read."""
    try:
        yield
    except Exception as error:
        if _is_bad_file(error):
            raise BadRecord(f"{type(error).__name__}: {error}") from None
        raise


def record_of(item: Any, spec: JsonDict) -> tuple[Record, dict[str, Any]]:
    """The item's image and label, and its other values by key or by place."""
    others = (
        dict(item) if isinstance(item, Mapping) else dict(enumerate(item if isinstance(item, tuple | list) else [item]))
    )
    image_key, label_key = _keys(item, others, spec)
    image, label = others.pop(image_key), None if label_key is None else others.pop(label_key)
    names = getattr(item, "_fields", None)
    return Record(_image(image), None, _label(label)), {
        names[key] if names else str(key): others[key] for key in others
    }


def _is_bad_file(error: Exception) -> bool:
    if isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError):
        return True
    if isinstance(error, MemoryError) or getattr(error, "errno", None) is not None:
        return False  # the machine or the storage is failing, and the file may well be fine
    if type(error).__name__ in ("UnidentifiedImageError", "DecompressionBombError"):
        return True
    # Decoders raise OSError, SyntaxError, ValueError and RuntimeError, so only the place tells them from a bug.
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(module in _DECODING_MODULES or module.endswith("ImagePlugin") for module in modules)


def _keys(item: Any, values: dict[Any, Any], spec: JsonDict) -> tuple[Any, Any]:
    """Which of the values are the image and the label. The label's key is None if there is none."""
    if not isinstance(item, Mapping):
        if not values:
            raise NotAnImage(f"an item of {spec['call']} is empty; it must be (image, label)")
        return 0, 1 if 1 in values and _may_be_label(values[1]) else None
    image = spec["image"] or next((key for key in _IMAGE_KEYS if key in item), None)
    label = spec["label"] or next((key for key in _LABEL_KEYS if key in item and _may_be_label(item[key])), None)
    if image not in item or (label is not None and label not in item):
        raise NotAnImage(f"the items of {spec['call']} have the keys {list(item)}; set `image` and `label`")
    return image, label


def _may_be_label(value: Any) -> bool:
    """False for what is plainly another kind of target: a dict of boxes, a mask or a table."""
    return not (isinstance(value, Mapping) or hasattr(value, "getbands") or getattr(value, "ndim", 0) > 1)


def _image(image: Any) -> bytes | Array:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if image is None:  # how OpenCV reports a file that it cannot read
        raise BadRecord("the item's image is None")
    if hasattr(image, "getbands"):
        pixels = _from_pillow(image)
    elif _is_tensor(image):
        pixels = _from_tensor(image)
        pixels = pixels.transpose(1, 2, 0) if pixels.ndim == 3 else pixels
    elif hasattr(image, "__array__"):
        pixels = np.asarray(image)
    else:
        raise NotAnImage(f"an item's image must be an array, a tensor, a Pillow image or bytes, not {type(image)}")
    return pixels[..., None] if pixels.ndim == 2 else pixels


def _from_pillow(image: Any) -> Array:
    if image.mode.startswith("I;16"):
        return (np.asarray(image) >> 8).astype(np.uint8)
    if image.mode in ("L", "RGB", "I", "F"):
        image.load()  # NumPy would turn an error in a lazy load into an array of objects
        return np.asarray(image)
    return np.asarray(image.convert("L" if image.mode in ("1", "LA") else "RGB"))


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _from_tensor(tensor: Any) -> Array:
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def _label(label: Any) -> int | float | Array:
    if label is None:
        return -1
    with contextlib.suppress(ValueError):
        values = _from_tensor(label) if _is_tensor(label) else np.asarray(label)
        if values.ndim == 0 and values.dtype.kind in "biu" and _INT32.min <= int(values) <= _INT32.max:
            return int(values)
        if values.ndim == 0 and values.dtype.kind == "f":
            return float(values)
        if values.ndim == 1 and values.dtype.kind in "biuf":
            return values.astype(np.float32)
    raise NotAnImage(f"an item's label must be a 32-bit integer, a float or a vector of numbers, not {label!r:.80}")
