"""TensorFlow 1's record readers and parsers, on NumPy arrays."""

import contextlib
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from queuesvc._base.errors import ConfigError, DataLoss, InvalidArgument, NotFound, StorageError
from queuesvc._base.limits import Limits
from queuesvc._base.text import unknown
from queuesvc._base.types import Array
from queuesvc._formats import example, tfrecord
from queuesvc._formats.fixed_length import Framing
from queuesvc._formats.streams import Compression, Readable, inflate

__all__ = [
    "FixedLenFeature",
    "FixedLengthRecordReader",
    "SparseTensorValue",
    "TFRecordReader",
    "VarLenFeature",
    "decode_raw",
    "parse_example",
    "parse_single_example",
    "strided_slice",
]

_log = logging.getLogger(__name__)
_COMPRESSIONS: dict[str, Compression | None] = {"": None, "NONE": None, "GZIP": "GZIP", "ZLIB": "ZLIB"}
_DTYPES: dict[example.Kind, DTypeLike] = {"bytes": object, "float32": np.float32, "int64": np.int64}
_SPELLINGS: dict[object, DTypeLike] = {"string": bytes, "float": np.float32, float: np.float32}

_Filename = str | bytes | os.PathLike[str]


class _Reader:
    def __init__(self, compression: str | None) -> None:
        spelling = str(compression or "").upper()
        if spelling not in _COMPRESSIONS:
            raise unknown("compression", compression, ["NONE", "GZIP", "ZLIB"])
        self._compression = _COMPRESSIONS[spelling]

    def read(self, filenames: _Filename | Iterable[_Filename]) -> Iterator[tuple[str, bytes]]:
        """Iterate over (key, value), reading each file to its end before the next name is taken.

        `filenames` is one name or any iterable of names, such as a queue. A missing file raises `NotFound` when it
        is reached, and damage raises `DataLoss` after the good records before it.
        """
        for filename in [filenames] if isinstance(filenames, str | bytes | os.PathLike) else filenames:
            name = os.fsdecode(filename.item() if isinstance(filename, np.ndarray) else filename)
            with _opened(name) as file:
                for place, value in self._records(inflate(file, self._compression, name), name):
                    yield f"{name}:{place}", value

    def _records(self, stream: Readable, name: str) -> Iterator[tuple[int, bytes]]:
        raise NotImplementedError


@contextlib.contextmanager
def _opened(name: str) -> Iterator[Readable]:
    try:
        with open(name, "rb") as file:
            yield file
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise NotFound(f"{name}: there is no such file") from None
    except OSError as error:
        raise StorageError(f"cannot read {name}: {error.strerror or error}") from error


class FixedLengthRecordReader(_Reader):
    """Reads records of one size. A key is `name:i`, with i counted from 0 in each file.

    A partial last record is left out, with a warning in the log. `encoding` is None, "GZIP" or "ZLIB".
    """

    def __init__(
        self,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        hop_bytes: int | None = None,
        name: str | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(encoding)
        self._framing = Framing(record_bytes, header_bytes or 0, footer_bytes or 0, hop_bytes or 0)

    def _records(self, stream: Readable, name: str) -> Iterator[tuple[int, bytes]]:
        return enumerate(self._whole_records(stream, name))

    def _whole_records(self, stream: Readable, name: str) -> Iterator[bytes]:
        file_bytes = yield from self._framing.records(stream)
        try:
            self._framing.exact_count(file_bytes, name)
        except DataLoss as leftover:
            _log.warning("%s", leftover)


class TFRecordReader(_Reader):
    """Reads TFRecord files. A key is `name:offset`, the record's place in the uncompressed stream.

    `compression` is None, "GZIP" or "ZLIB". A record over `max_record_bytes` is a `DataLoss`.
    """

    def __init__(self, compression: str | None = None, *, max_record_bytes: int = Limits.max_image_bytes) -> None:
        super().__init__(compression)
        self._max_record_bytes = max_record_bytes

    def _records(self, stream: Readable, name: str) -> Iterator[tuple[int, bytes]]:
        return tfrecord.records(stream, name, self._max_record_bytes)


class FixedLenFeature(NamedTuple):
    """A feature with exactly the values of `shape`. `dtype` is int64, float32, or `bytes` (also "string")."""

    shape: Sequence[int]
    dtype: Any
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """A feature with any number of values. An absent one has none."""

    dtype: Any


class SparseTensorValue(NamedTuple):
    """What a `VarLenFeature` gives: `values[i]` belongs at `indices[i]` of an array of `dense_shape`."""

    indices: Array
    values: Array
    dense_shape: Array

    def to_dense(self, default_value: Any = None) -> Array:
        """The padded array. The padding is 0, or empty bytes, unless it is given."""
        dense = np.empty(tuple(self.dense_shape), self.values.dtype)
        dense.fill((b"" if dense.dtype == object else 0) if default_value is None else default_value)
        dense[tuple(self.indices.T)] = self.values
        return dense


class _Values(VarLenFeature):
    """What a plain dtype asks for: any number of values, as a 1-D array."""


_Spec = FixedLenFeature | VarLenFeature


def parse_single_example(serialized: bytes, features: Mapping[Any, Any], name: str | None = None) -> dict[Any, Any]:
    """Parse one Example into an array of its `shape` for each `FixedLenFeature`, and a `SparseTensorValue` for each
    `VarLenFeature`. A string of shape [] comes as `bytes`.

    A tuple (shape, dtype) or (shape, dtype, default) is a `FixedLenFeature`. A plain dtype, or a shape of None, gives
    all the feature's values as a 1-D array.

    Raises `InvalidArgument` for a malformed Example, a wrong type or count, or an absent feature with no default.
    """
    wanted, parsed = _specs(features), dict[Any, Any]()
    for key, values in _rows(serialized, wanted).items():
        if isinstance(wanted[key], VarLenFeature) and not isinstance(wanted[key], _Values):
            parsed[key] = SparseTensorValue(np.arange(len(values))[:, None], values, np.array(values.shape))
        else:
            parsed[key] = values[()] if values.dtype == object else values
    return parsed


def parse_example(
    serialized: bytes | Iterable[bytes], features: Mapping[Any, Any], name: str | None = None
) -> dict[Any, Any]:
    """As `parse_single_example`, for a batch of Examples: each result gains a leading axis, or for a plain dtype is a
    list. One Example on its own is parsed with no such axis."""
    if isinstance(serialized, np.ndarray) and serialized.ndim == 0:
        serialized = _as_bytes(serialized)
    if isinstance(serialized, bytes | bytearray | memoryview | str):
        return parse_single_example(_as_bytes(serialized), features)
    wanted, examples = _specs(features), []
    for number, payload in enumerate(serialized):
        try:
            examples.append(_rows(payload, wanted))
        except InvalidArgument as error:
            raise InvalidArgument(f"example {number} of the batch: {error}") from None
    return {key: _batch([rows[key] for rows in examples], spec, key) for key, spec in wanted.items()}


def _specs(features: Mapping[Any, Any]) -> dict[Any, _Spec]:
    if not isinstance(features, Mapping):
        raise ConfigError(f"features must be a dict such as {{'label': ([], np.int64)}}, not {features!r:.100}")
    return {key: spec if isinstance(spec, _Spec) else _plain_spec(spec, key) for key, spec in features.items()}


def _plain_spec(spec: Any, name: str) -> _Spec:
    if not isinstance(spec, tuple | list):
        return _Values(spec)
    if len(spec) not in (2, 3):
        raise ConfigError(f"feature {name!r} must be a dtype, (shape, dtype) or (shape, dtype, default), not {spec!r}")
    shape, dtype, *default = spec
    if isinstance(shape, str | type | np.dtype):
        shape, dtype = dtype, shape
    if shape is None:
        return _Values(dtype)
    return FixedLenFeature([shape] if isinstance(shape, int) else shape, dtype, *default)


def _batch(rows: list[Array], wanted: _Spec, name: str) -> Array | SparseTensorValue | list[Array]:
    if isinstance(wanted, _Values):
        return rows
    values = np.concatenate([np.empty(0, _DTYPES[_kind(wanted, name)]), *(row.ravel() for row in rows)])
    if isinstance(wanted, FixedLenFeature):
        return values.reshape(len(rows), *wanted.shape)
    lengths = np.array([len(row) for row in rows], np.int64)
    places = np.arange(len(values)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    indices = np.stack([np.repeat(np.arange(len(rows)), lengths), places], axis=1)
    return SparseTensorValue(indices, values, np.array([len(rows), lengths.max(initial=0)]))


def _rows(payload: object, features: Mapping[Any, _Spec]) -> dict[Any, Array]:
    found = example.parse(_as_bytes(payload))
    return {key: _row(found, key.decode() if isinstance(key, bytes) else key, spec) for key, spec in features.items()}


def _row(found: dict[str, example.Feature], name: str, wanted: _Spec) -> Array:
    kind, feature = _kind(wanted, name), found.get(name)
    if feature is not None and feature.kind is not None:
        if feature.kind != kind:
            raise InvalidArgument(f"feature {name!r} holds {feature.kind} values, not {kind}")
        values = feature.values()
    elif isinstance(wanted, VarLenFeature):
        values = np.empty(0, _DTYPES[kind])
    elif wanted.default_value is None:
        raise InvalidArgument(f"feature {name!r} is absent and has no default; the Example has {sorted(found)}")
    else:
        values = _default(wanted, kind, name)
    if isinstance(wanted, VarLenFeature):
        return values
    if values.size != math.prod(wanted.shape):
        raise InvalidArgument(f"feature {name!r} has {values.size} values, which do not fit shape {list(wanted.shape)}")
    return values.reshape(tuple(wanted.shape))


def _default(wanted: FixedLenFeature, kind: example.Kind, name: str) -> Array:
    try:
        values = np.array(wanted.default_value, _DTYPES[kind])
    except (TypeError, ValueError, OverflowError):
        raise ConfigError(f"the default of feature {name!r} is not {kind}: {wanted.default_value!r}") from None
    if kind == "bytes":
        return np.array([item.encode() if isinstance(item, str) else item for item in values.flat], object)
    return values


def _kind(wanted: _Spec, name: str) -> example.Kind:
    with contextlib.suppress(TypeError, ValueError):
        dtype = np.dtype(_SPELLINGS.get(wanted.dtype, wanted.dtype))
        if dtype.kind in "SUO":
            return "bytes"
        if dtype == np.int64:
            return "int64"
        if dtype == np.float32:
            return "float32"
    raise ConfigError(f"the dtype of feature {name!r} must be int64, float32 or bytes, not {wanted.dtype!r}")


def _as_bytes(value: object) -> bytes:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, bytes | bytearray | memoryview):
        raise InvalidArgument(f"expected bytes, not {type(value).__name__}")
    return bytes(value)


def decode_raw(bytes: Any, out_type: DTypeLike, little_endian: bool = True, name: str | None = None) -> Array:
    """Reinterpret a string of bytes as a 1-D array. A list or array of equally long strings gains a last axis."""
    dtype = np.dtype(out_type)
    if dtype.kind not in "biufc":
        raise ConfigError(f"out_type must be a numeric type, not {out_type!r}")
    batch = np.array(bytes, object) if isinstance(bytes, list | tuple | np.ndarray) else None
    strings = [_as_bytes(item) for item in ([bytes] if batch is None else batch.flat)]
    length = len(strings[0]) if strings else 0
    if any(len(string) != length for string in strings):
        raise InvalidArgument(f"the strings must be equally long, but they have {sorted(set(map(len, strings)))} bytes")
    if length % dtype.itemsize:
        raise InvalidArgument(f"{length} bytes are not a whole number of {dtype} values, of {dtype.itemsize} each")
    values = np.frombuffer(b"".join(strings), dtype.newbyteorder("<" if little_endian else ">"))
    batch_shape = () if batch is None else batch.shape
    return values.astype(dtype.newbyteorder("=")).reshape(*batch_shape, length // dtype.itemsize)


def strided_slice(
    input_: ArrayLike,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    *,
    name: str | None = None,
) -> Array:
    """`input_[b:e:s]` on each leading axis. Bit i of a mask alters entry i: it omits the begin, omits the end, or
    makes the entry `...`, a new axis or a plain index."""
    steps = [1] * len(begin) if strides is None else strides
    if not len(begin) == len(end) == len(steps):
        raise ConfigError(f"begin, end and strides must be equally long, not {len(begin)}, {len(end)} and {len(steps)}")
    index: list[Any] = []
    for i, (first, last, step) in enumerate(zip(begin, end, steps, strict=True)):
        if ellipsis_mask >> i & 1:
            index.append(...)
        elif new_axis_mask >> i & 1:
            index.append(None)
        elif step == 0:
            raise ConfigError(f"strides[{i}] must not be 0")
        elif shrink_axis_mask >> i & 1:
            index.append(first)
        else:
            index.append(slice(None if begin_mask >> i & 1 else first, None if end_mask >> i & 1 else last, step))
    array = np.asarray(input_)
    try:
        return np.array(array[tuple(index)], array.dtype)
    except (IndexError, TypeError) as error:
        raise ConfigError(f"cannot slice an array of shape {array.shape}: {error}") from None
