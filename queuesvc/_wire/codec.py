"""Frozen dataclasses to frames and back. A message's annotations are its schema, checked once on arrival.

A header may have keys that this release does not know, and may lack those that have defaults. That is how the
protocol grows without a new version. A key that came after the first release is marked `ADDED`, and is left
out while it is None, so that a stream which uses nothing new sends the same bytes as ever.
"""

import dataclasses
import functools
import math
import re
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgpack
import numpy as np

from queuesvc._base.errors import Error
from queuesvc._base.types import Array

VERSION = 1
_DTYPES = {
    np.dtype(name).newbyteorder("<").str: np.dtype(name).newbyteorder("<")
    for name in ("bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8")
}
_MAX_DEPTH = 16
ADDED = {"added": True}
"""The metadata of a field that is left out of the header while it is None."""

Frames = Sequence[Any]
_Reader = Callable[[Any, Frames], Any]


class ProtocolError(Error):
    """The peer sent something that is not a message of this protocol."""


@functools.cache
def _added_names(message_type: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(message_type) if field.metadata == ADDED]


def _as_map(message: Any) -> dict[str, Any]:
    values = dict(vars(message))
    for name in _added_names(message.__class__):
        if values[name] is None:
            del values[name]
    return values


def kind_of(message_type: type) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", message_type.__name__).lower()


class Codec:
    """Reads and writes one family of messages."""

    def __init__(self, message_types: Iterable[type]) -> None:
        self._kinds = {message_type: kind_of(message_type) for message_type in message_types}
        self._readers = {kind: _reader(message_type) for message_type, kind in self._kinds.items()}

    def encode(self, message: Any, **envelope: object) -> list[Any]:
        """The header, then each array's own memory, not a copy."""
        frames: list[Any] = [b""]

        def plain(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                array = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
                frames.append(array.reshape(-1).view(np.uint8))
                return {"frame": len(frames) - 1, "dtype": array.dtype.str, "shape": array.shape}
            if isinstance(value, np.generic):
                return value.item()
            if dataclasses.is_dataclass(value):
                return _as_map(value)
            raise TypeError(f"cannot send {value!r}")

        header = {"version": VERSION, "kind": self._kinds[type(message)], **envelope, **_as_map(message)}
        frames[0] = msgpack.packb(header, default=plain, unicode_errors="backslashreplace")
        return frames

    def decode(self, frames: Frames) -> Any:
        return self.read(read_header(frames), frames)

    def read(self, header: dict[str, Any], frames: Frames) -> Any:
        """The message of a header from `read_header`. Its arrays are views of the frames."""
        kind = header.get("kind")
        if not isinstance(kind, str) or kind not in self._readers:
            raise ProtocolError(f"unknown kind of message {kind!r:.60}")
        try:
            return self._readers[kind](header, frames)
        except ProtocolError as error:
            raise ProtocolError(f"malformed {kind} message: {error}") from None


def read_header(frames: Frames, max_bytes: int | None = None) -> dict[str, Any]:
    if not frames:
        raise ProtocolError("the message is empty")
    if max_bytes is not None and len(frames[0]) > max_bytes:
        raise ProtocolError(f"the header has {len(frames[0])} bytes, and the limit is {max_bytes}")
    try:
        header = msgpack.unpackb(frames[0])
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise ProtocolError(f"the header is not msgpack: {type(error).__name__}: {error!s:.200}") from None
    if not isinstance(header, dict) or "version" not in header:
        raise ProtocolError("the header is not a map with a version")
    # A failure keeps its form in every version, so that it can say which one the peer speaks.
    if header["version"] != VERSION and header.get("kind") != "failure":
        raise ProtocolError(f"the message is in protocol version {header['version']!r:.20}; this side speaks {VERSION}")
    return header


def _wrong(value: object, wanted: str) -> ProtocolError:
    return ProtocolError(f"expected {wanted}, got {type(value).__name__}")


@functools.cache
def _reader(annotation: Any) -> _Reader:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation == Array:
        return _read_array
    if annotation is Any:
        return _read_plain
    if dataclasses.is_dataclass(annotation):
        return _dataclass_reader(annotation)
    if origin in (types.UnionType, typing.Union):
        return _union_reader(arguments)
    if origin in (list, dict):
        return _container_reader(origin, _reader(arguments[-1]))
    allowed = (int, float) if annotation is float else (annotation,)

    def read(value: Any, frames: Frames) -> Any:
        if type(value) not in allowed:
            raise _wrong(value, annotation.__name__)
        return value

    return read


def _dataclass_reader(message_type: Any) -> _Reader:
    hints = typing.get_type_hints(message_type)
    fields = [
        (field.name, _reader(hints[field.name]), field.default is field.default_factory)
        for field in dataclasses.fields(message_type)
    ]

    def read(value: Any, frames: Frames) -> Any:
        if type(value) is not dict:
            raise _wrong(value, "a map")
        values = {}
        for name, reader, required in fields:
            if name in value:
                try:
                    values[name] = reader(value[name], frames)
                except ProtocolError as error:
                    raise ProtocolError(f"{name}: {error}") from None
            elif required:
                raise ProtocolError(f"{name} is missing")
        return message_type(**values)

    return read


def _union_reader(options: tuple[Any, ...]) -> _Reader:
    readers = [_reader(option) for option in options if option is not types.NoneType]
    optional = types.NoneType in options

    def read(value: Any, frames: Frames) -> Any:
        if value is None and optional:
            return None
        for reader in readers[:-1]:
            try:
                return reader(value, frames)
            except ProtocolError:
                pass
        return readers[-1](value, frames)

    return read


def _container_reader(container: type, item: _Reader) -> _Reader:
    def read(value: Any, frames: Frames) -> Any:
        if type(value) is not container:
            raise _wrong(value, "a list" if container is list else "a map")
        if isinstance(value, list):
            return [item(each, frames) for each in value]
        return {_reader(str)(key, frames): item(each, frames) for key, each in typing.cast(Any, value).items()}

    return read


def _read_plain(value: Any, frames: Frames, depth: int = 0) -> Any:
    """Whatever JSON could hold."""
    if depth > _MAX_DEPTH:
        raise ProtocolError("nested too deeply")
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _read_plain(each, frames, depth + 1) for key, each in value.items()}
    if type(value) is list:
        return [_read_plain(each, frames, depth + 1) for each in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise _wrong(value, "plain data")


def _read_array(value: Any, frames: Frames) -> Array:
    if type(value) is not dict:
        raise _wrong(value, "an array")
    number, dtype, shape = value.get("frame"), value.get("dtype"), value.get("shape")
    if type(number) is not int or not 0 < number < len(frames):
        raise ProtocolError("the array's frame is missing")
    if type(dtype) is not str or dtype not in _DTYPES:
        raise ProtocolError(f"arrays of {dtype!r:.20} are not allowed")
    if type(shape) is not list or not 0 < len(shape) <= 4 or any(type(n) is not int or n < 0 for n in shape):
        raise ProtocolError("the array's shape is not 1 to 4 lengths")
    if math.prod(shape) * _DTYPES[dtype].itemsize != len(frames[number]):
        raise ProtocolError(f"{len(frames[number])} bytes are not {dtype} of shape {shape}")
    try:
        return np.frombuffer(frames[number], _DTYPES[dtype]).reshape(shape)
    except (ValueError, OverflowError):
        raise ProtocolError(f"the shape {shape} is too large") from None
