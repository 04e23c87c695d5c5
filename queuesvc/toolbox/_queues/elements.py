"""Between the user's elements and stored rows: components, dtypes, shapes, stacking and padding."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError, InvalidArgument
from queuesvc._base.types import Array
from queuesvc.toolbox._queues.rows import Rows

Shape = tuple[int | None, ...]
_TEXT = np.dtype(object)  # NumPy's own string types have a fixed width, and drop trailing zero bytes.
_INT32 = np.iinfo(np.int32)


class Mismatch(InvalidArgument, ValueError):
    """An element has the wrong components or shape. A graph raises one base when it is built, the other when run."""


class WrongType(InvalidArgument, TypeError):
    """An element has the wrong dtype."""


class ElementSpec:
    """What a queue's elements look like. Whatever was not declared is learnt from the first element.

    Undeclared shapes may vary freely, unless `same_shapes` holds them to the first element's; `pad` then holds only
    the number of axes.
    """

    def __init__(
        self,
        dtypes: Any = None,
        shapes: Any = None,
        names: str | Sequence[str] | None = None,
        *,
        same_shapes: bool = False,
        pad: bool = False,
    ) -> None:
        self.dtypes = None if dtypes is None else [_dtype(dtype) for dtype in _listed(dtypes)]
        self.shapes = None if shapes is None else _shape_list(shapes, pad)
        self.names = None if names is None else _listed(names)
        self._same_shapes = same_shapes
        self._pad = pad
        self._learning = threading.Lock()
        self._untyped: set[int] = set()
        """Padded components that have only been empty lists so far, which have no dtype of their own."""
        if len({len(part) for part in (self.dtypes, self.shapes, self.names) if part is not None}) > 1:
            raise ConfigError(f"give one entry for each component: dtypes={dtypes}, shapes={shapes}, names={names}")

    @property
    def width(self) -> int:
        """The number of components, or 0 while it is unknown."""
        return len(self.dtypes or self.shapes or self.names or ())

    def pack(self, element: Any, many: bool = False, exact_dtypes: bool = False) -> Rows:
        """A checked copy of one element, or of `many` along a first axis."""
        keys = sorted(element) if isinstance(element, Mapping) else None
        values = _listed(element) if keys is None else [element[key] for key in self._ordered(keys)]
        arrays = [_array(value) for value in values]
        if not arrays:
            raise Mismatch("an element needs at least one component")
        if many:
            _check_first_axes(arrays)
        else:
            arrays = [array[None] for array in arrays]
        if not len(arrays[0]):
            return tuple(arrays)  # Nothing is learnt from no elements: an empty list has no real dtype or shape.
        with self._learning:
            if self.dtypes is None:
                self._learn(keys, values, arrays)
            elif self._untyped and len(arrays) == self.width:
                for i in [i for i in self._untyped if arrays[i].size]:
                    self.dtypes[i] = _natural_dtype(values[i], arrays[i])
                    self._untyped.remove(i)
        if (keys is None) != (self.names is None) or (keys and keys != sorted(self.names or ())):
            raise Mismatch(f"this queue's elements are {_describe(self.names)}, not {_describe(keys)}")
        self._check_width(len(arrays))
        return tuple(self._conform(i, values[i], array, exact_dtypes) for i, array in enumerate(arrays))

    def one(self, rows: Rows) -> Any:
        """The element that is the only row of `rows`."""
        return self._container([column[0].copy() if column.ndim > 1 else column[0] for column in rows])

    def stack(self, groups: list[Rows]) -> Any:
        """All these rows as one element with a new first axis."""
        if groups:
            return self._container([self._join(parts) for parts in zip(*groups, strict=True)])
        width = self.width or 1
        shapes, dtypes = self.shapes or [()] * width, self.dtypes or [np.dtype(np.float32)] * width
        empty_shapes = [(0, *(length or 0 for length in shape)) for shape in shapes]
        return self._container(list(map(np.empty, empty_shapes, dtypes)))

    def _ordered(self, keys: list[str]) -> list[str]:
        return self.names if self.names and sorted(self.names) == keys else keys

    def _learn(self, keys: list[str] | None, values: list[Any], arrays: list[Array]) -> None:
        self._check_width(len(arrays))
        self.names = self.names or keys
        if self.shapes is None and self._same_shapes:
            self.shapes = [(None,) * (array.ndim - 1) if self._pad else array.shape[1:] for array in arrays]
        self.dtypes = [_natural_dtype(value, array) for value, array in zip(values, arrays, strict=True)]
        if self._pad:
            self._untyped = {i for i, array in enumerate(arrays) if not (array.size or hasattr(values[i], "dtype"))}

    def _check_width(self, width: int) -> None:
        if self.width not in (0, width):
            raise Mismatch(f"this queue's elements have {self.width} components, not {width}")

    def _conform(self, i: int, value: Any, array: Array, exact_dtype: bool) -> Array:
        what = f"component {self.names[i] if self.names else i!r}"
        shape = array.shape[1:]
        if self.shapes and not _fits(shape, self.shapes[i]):
            hint = "; dynamic_pad=True pads varying sizes" if self._same_shapes and not self._pad else ""
            raise Mismatch(f"{what} has shape {shape}, but the queue's is {self.shapes[i]}{hint}")
        dtype = (self.dtypes or ())[i]
        if exact_dtype and array.size and _natural_dtype(value, array) != dtype:
            raise WrongType(f"{what} is {_natural_dtype(value, array)} in one source and {dtype} in another")
        return _cast(array, dtype, what)

    def _join(self, parts: tuple[Array, ...]) -> Array:
        shapes = {part.shape[1:] for part in parts}
        if len(shapes) == 1:
            return np.concatenate(parts)
        if not self._pad:
            raise Mismatch(f"cannot stack elements of shapes {sorted(shapes)[:4]}; dequeue them one at a time")
        return _padded(parts)

    def _container(self, components: list[Any]) -> Any:
        if self.names:
            return dict(zip(self.names, components, strict=True))
        return components[0] if len(components) == 1 else components


class OpaqueSpec(ElementSpec):
    """Elements are kept as they come, so that a stream's batch keeps its indices and positions."""

    def pack(self, element: Any, many: bool = False, exact_dtypes: bool = False) -> Rows:
        return (np.fromiter(element if many else [element], object),)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _describe(names: list[str] | None) -> str:
    return "lists" if names is None else f"dicts with the keys {sorted(names)}"


def _dtype(declared: Any) -> np.dtype[Any]:
    try:
        dtype = _TEXT if isinstance(declared, str) and declared == "string" else np.dtype(declared)
    except TypeError:
        raise ConfigError(f"dtypes must be NumPy types, str or bytes, not {declared!r}") from None
    return _TEXT if dtype.kind in "SUT" else dtype


def _shape_list(shapes: Any, pad: bool) -> list[Shape]:
    is_one_shape = all(size is None or isinstance(size, int | np.integer) for size in shapes)
    listed = [tuple(shape) for shape in ([shapes] if is_one_shape else shapes)]
    if not pad and any(None in shape for shape in listed):
        raise ConfigError(f"shapes must be fully defined unless dynamic_pad is on, not {shapes}")
    return listed


def _fits(shape: tuple[int, ...], wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(want in (None, size) for size, want in zip(shape, wanted, strict=True))


def _array(value: Any) -> Array:
    if isinstance(value, str | bytes):
        return np.array(value, _TEXT)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Mismatch(f"a component must be one array, with rows of equal length: {error}") from None
    if array.dtype.kind == "O" and isinstance(value, Iterator):
        raise Mismatch(f"a component is a {type(value).__name__}; give an iterator for every component, or for none")
    return np.asarray(value, _TEXT) if array.dtype.kind in "SUT" else array


def _check_first_axes(arrays: list[Array]) -> None:
    if any(array.ndim == 0 for array in arrays) or len({len(array) for array in arrays}) > 1:
        shapes = [array.shape for array in arrays]
        raise Mismatch(f"enqueue_many needs components with the same length on their first axis, not shapes {shapes}")


def _natural_dtype(value: Any, array: Array) -> np.dtype[Any]:
    """An array's own dtype. Python's numbers become int32 and float32, as they do in a graph."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if not hasattr(value, "dtype"):
        if array.dtype.kind == "f":
            return np.dtype(np.float32)
        if array.dtype.kind == "i" and _INT32.min <= array.min() and array.max() <= _INT32.max:
            return np.dtype(np.int32)
    return array.dtype


def _cast(array: Array, dtype: np.dtype[Any], what: str) -> Array:
    """A copy as `dtype`, where that changes no value by more than a float's rounding."""
    if array.dtype != dtype and array.size:
        if array.dtype.kind in "iu" and dtype.kind in "iu":
            if array.min() < np.iinfo(dtype).min or array.max() > np.iinfo(dtype).max:
                raise WrongType(f"{what} has values from {array.min()} to {array.max()}, which {dtype} cannot hold")
        elif dtype == _TEXT or not np.can_cast(array.dtype, dtype, "same_kind"):
            have, want = ("text" if kind == _TEXT else kind for kind in (array.dtype, dtype))
            raise WrongType(f"{what} is {have}, but the queue holds {want}")
    return array.astype(dtype, order="C")


def _padded(parts: tuple[Array, ...]) -> Array:
    """`parts` end to end, with each other axis padded at its end to the largest."""
    largest = np.max([part.shape[1:] for part in parts], axis=0)
    dtype = next((part.dtype for part in parts if part.size), parts[-1].dtype)
    result = np.zeros((sum(map(len, parts)), *largest), dtype)
    if result.dtype == _TEXT:
        result[...] = b"" if any(isinstance(part.flat[0], bytes) for part in parts if part.size) else ""
    start = 0
    for part in parts:
        result[(slice(start, start + len(part)), *map(slice, part.shape[1:]))] = part
        start += len(part)
    return result
