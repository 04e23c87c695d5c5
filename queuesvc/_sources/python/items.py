"""Runs the user's side of a Python source: building the dataset, and making records of its items.

Only child processes call this. The daemon's own process never imports the user's code.
"""

import contextlib
import pkgutil
import random
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.base import Record
from queuesvc._sources.label_names import label_names

_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = label_names("python")
_DECODING_MODULES = ("PIL.ImageFile", "torchvision.io.image")
_INT32 = np.iinfo(np.int32)


@contextlib.contextmanager
def constant_seeds() -> Iterator[None]:
    """Seed the global generators, so that something like `random_split` does the same in every process."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(0)
        np.random.seed(0)
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(0)
        yield


def build(spec: JsonDict) -> Any:
    """The user's dataset. `spec` has `call`, `args`, `base`, and `torch`: whether torch is needed, and so seeded."""
    if spec["base"] not in sys.path:
        sys.path.append(spec["base"])
    try:
        if spec["torch"]:
            import torch  # noqa: F401
        with constant_seeds():
            target = pkgutil.resolve_name(spec["call"])
            ready = _is_dataset(target) and not spec["args"]
            dataset = target if ready else target(**spec["args"])
    except (Exception, SystemExit):
        raise ConfigError(f"python = {spec['call']!r} failed:\n{traceback.format_exc().rstrip()}") from None
    if not _is_dataset(dataset):
        raise ConfigError(f"{spec['call']} must give an object with __len__ and __getitem__, not {type(dataset)}")
    return dataset


def _is_dataset(thing: object) -> bool:
    return hasattr(type(thing), "__len__") and hasattr(type(thing), "__getitem__")


def read(dataset: Any, index: int, spec: JsonDict) -> Record:
    try:
        image, label = _parts(dataset[index], spec)
        return Record(_image(image), None, _label(label))
    except Exception as error:
        if _is_bad_file(error):
            raise BadRecord(f"{type(error).__name__}: {error}") from None
        raise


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


def _parts(item: Any, spec: JsonDict) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        image = spec["image"] or next((key for key in _IMAGE_KEYS if key in item), None)
        label = spec["label"] or next((key for key in _LABEL_KEYS if key in item), None)
        if image not in item or (label is not None and label not in item):
            raise ConfigError(f"the items of {spec['call']} have the keys {list(item)}; set `image` and `label`")
        return item[image], None if label is None else item[label]
    if not isinstance(item, tuple | list):
        return item, None
    if not item:
        raise ConfigError(f"an item of {spec['call']} is empty; it must be (image, label)")
    return item[0], item[1] if len(item) > 1 else None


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
        raise ConfigError(f"an item's image must be an array, a tensor, a Pillow image or bytes, not {type(image)}")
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
    raise ConfigError(f"an item's label must be a 32-bit integer, a float or a vector of numbers, not {label!r:.80}")
