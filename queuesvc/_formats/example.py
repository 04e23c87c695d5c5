"""The `tf.train.Example` message, read straight from protobuf's wire format.

Example {1: Features}; Features {1: repeated {1: name, 2: Feature}}; Feature {1: bytes | 2: floats | 3: int64s}; each
list has its values in field 1. As in protobuf, unknown fields are skipped and a repeated message is merged.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from queuesvc._base.errors import InvalidArgument
from queuesvc._base.types import Array

Kind = Literal["bytes", "float32", "int64"]

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_KINDS: dict[int, Kind] = {1: "bytes", 2: "float32", 3: "int64"}
_UNPACKED = {"bytes": _DELIMITED, "float32": _FIXED32, "int64": _VARINT}
_LONGEST_VARINT = 10
_FEW_BYTES = 24  # up to here, a Python loop is quicker than NumPy's overhead


class Feature(NamedTuple):
    """A list of values that is decoded only when asked for."""

    kind: Kind | None
    """None for a feature that holds no list at all."""
    payload: bytes
    lists: tuple[tuple[int, int], ...]

    def spans(self) -> Iterator[tuple[int, int]]:
        """Where the values lie in the payload: each string, or each run of numbers."""
        for start, end in self.lists:
            for number, wire, first, last in _fields(self.payload, start, end):
                if number != 1:
                    continue
                if wire not in (_DELIMITED, _UNPACKED[self.kind or "bytes"]):
                    raise _invalid(first, f"a {self.kind} list holds a value of another type")
                if self.kind == "float32" and (last - first) % 4:
                    raise _invalid(first, "a float is cut")
                if self.kind == "int64" and last > first and self.payload[last - 1] & 0x80:
                    raise _invalid(last, "an integer is cut")
                yield first, last

    def values(self) -> Array:
        """A 1-D array: float32, int64, or `bytes` objects."""
        parts = [self.payload[start:end] for start, end in self.spans()]
        if self.kind == "float32":
            return np.frombuffer(b"".join(parts), "<f4").astype(np.float32)
        if self.kind == "int64":
            return _integers(b"".join(parts))
        return np.array(parts, dtype=object)


def parse(payload: bytes) -> dict[str, Feature]:
    """An Example's features by name. Raises `InvalidArgument`, as `Feature`'s methods do, if it is malformed."""
    features = {}
    for start, end in _messages(payload, 0, len(payload)):
        for entry in _messages(payload, start, end):
            name, feature = _entry(payload, *entry)
            features[name] = feature
    return features


def _entry(payload: bytes, start: int, end: int) -> tuple[str, Feature]:
    name, kind = b"", None
    lists: list[tuple[int, int]] = []
    for number, wire, first, last in _fields(payload, start, end):
        if number == 1 and wire == _DELIMITED:
            name = payload[first:last]
        elif number == 2 and wire == _DELIMITED:
            for which, inner_wire, list_start, list_end in _fields(payload, first, last):
                if which in _KINDS and inner_wire == _DELIMITED:
                    if _KINDS[which] != kind:
                        kind, lists = _KINDS[which], []
                    lists.append((list_start, list_end))
    try:
        return name.decode(), Feature(kind, payload, tuple(lists))
    except UnicodeDecodeError:
        raise _invalid(start, "a feature's name is not UTF-8") from None


def _messages(data: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    for number, wire, first, last in _fields(data, start, end):
        if number == 1 and wire == _DELIMITED:
            yield first, last


def _fields(data: bytes, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The number and wire type of each field, and where its value starts and ends."""
    while at < end:
        tag, start = _varint(data, at, end)
        wire = tag & 7
        if tag < 8 or wire not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise _invalid(at, f"{tag} is not a field's tag")
        if wire == _DELIMITED:
            length, start = _varint(data, start, end)
            at = start + length
        elif wire == _VARINT:
            at = _varint(data, start, end)[1]
        else:
            at = start + (8 if wire == _FIXED64 else 4)
        if at > end:
            raise _invalid(start, f"a field claims {at - start} bytes, and only {end - start} are left")
        yield tag >> 3, wire, start, at


def _varint(data: bytes, at: int, end: int) -> tuple[int, int]:
    if at < end and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for place, byte in enumerate(data[at : min(end, at + _LONGEST_VARINT)]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value & 0xFFFFFFFFFFFFFFFF, at + place + 1
    raise _invalid(at, "an integer is cut or too long")


def _integers(data: bytes) -> Array:
    """Decode a run of whole varints."""
    if len(data) <= _FEW_BYTES:
        few, at = [], 0
        while at < len(data):
            value, at = _varint(data, at, len(data))
            few.append(value)
        return np.array(few, np.uint64).view(np.int64)
    octets = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(octets < 0x80)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max() > _LONGEST_VARINT:
        raise InvalidArgument("not a valid Example: an integer is too long")
    values = octets[ends].astype(np.uint64)
    for back in range(1, lengths.max()):
        longer = np.flatnonzero(lengths > back)
        values[longer] = values[longer] << np.uint64(7) | octets[ends[longer] - back] & 0x7F
    return values.view(np.int64)


def _invalid(offset: int, problem: str) -> InvalidArgument:
    return InvalidArgument(f"not a valid Example: {problem} (byte {offset} of the record)")
