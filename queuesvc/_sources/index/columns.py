"""Packed columns: one value for each record, with no Python object for any."""

import array
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from queuesvc._base.types import Array

CHUNK = 16384
"""How many rows exist as Python objects at one time."""


class Texts:
    """Strings end to end. Bytes of file names that are not UTF-8 are kept as lone surrogates."""

    def __init__(self, data: Array, offsets: Array) -> None:
        self.data, self.offsets = data, offsets
        self._bytes, self._bounds = data.data, offsets.data

    @classmethod
    def of(cls, values: Iterable[str]) -> "Texts":
        builder = TextsBuilder()
        rest = iter(values)
        while chunk := list(itertools.islice(rest, CHUNK)):
            builder.extend(chunk)
        return builder.finish()

    @classmethod
    def joined(cls, pieces: Iterable["Texts"]) -> "Texts":
        builder = TextsBuilder()
        for piece in pieces:
            builder.extend_packed(piece)
        return builder.finish()

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> str:
        return str(self._bytes[self._bounds[index] : self._bounds[index + 1]], "utf-8", "surrogateescape")

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self.chunks())

    def pieces(self) -> Iterator["Texts"]:
        """The same strings as consecutive `Texts` whose `data` and `offsets` hold them whole."""
        yield self

    def chunks(self) -> Iterator[list[str]]:
        for start in range(0, len(self), CHUNK):
            bounds = self.offsets[start : start + CHUNK + 1]
            data = bytes(self._bytes[int(bounds[0]) : int(bounds[-1])])
            spans = itertools.pairwise((bounds - bounds[0]).tolist())
            if data.isascii():
                text = data.decode()
                yield [text[a:b] for a, b in spans]
            else:
                yield [data[a:b].decode("utf-8", "surrogateescape") for a, b in spans]

    def take(self, indices: Array) -> list[str]:
        data = self._bytes
        spans = zip(self.offsets[:-1][indices].tolist(), self.offsets[1:][indices].tolist(), strict=True)
        return [str(data[a:b], "utf-8", "surrogateescape") for a, b in spans]


class ShardKeys(Texts):
    """Keys that start with the name of their shard. `data` and `offsets` hold only what follows it."""

    def __init__(self, rests: Texts, prefixes: list[str], bounds: Array) -> None:
        """`bounds` has the first row of each shard, and then the number of rows."""
        super().__init__(rests.data, rests.offsets)
        self.prefixes, self.bounds = prefixes, bounds

    def __getitem__(self, index: int) -> str:
        return self.take(np.array([index]))[0]

    def take(self, indices: Array) -> list[str]:
        shards = np.searchsorted(self.bounds, indices, "right") - 1
        return [self.prefixes[shard] + rest for shard, rest in zip(shards.tolist(), super().take(indices), strict=True)]

    def chunks(self) -> Iterator[list[str]]:
        for piece in self.pieces():
            yield from piece.chunks()

    def pieces(self) -> Iterator[Texts]:
        for prefix, (first, last) in zip(self.prefixes, itertools.pairwise(self.bounds.tolist()), strict=True):
            for start in range(first, last, CHUNK):
                yield self._with_prefix(prefix.encode(), start, min(start + CHUNK, last))

    def _with_prefix(self, prefix: bytes, start: int, stop: int) -> Texts:
        rests = self.offsets[start : stop + 1].astype(np.int64)
        offsets = rests - rests[0] + len(prefix) * np.arange(len(rests))
        data = np.empty(offsets[-1], np.uint8)
        is_rest = np.ones(offsets[-1], bool)
        prefix_places = offsets[:-1, None] + np.arange(len(prefix))
        data[prefix_places], is_rest[prefix_places] = np.frombuffer(prefix, np.uint8), False
        data[is_rest] = self.data[rests[0] : rests[-1]]
        return Texts(data, offsets)


def offsets_dtype(total_bytes: int) -> np.dtype[np.generic]:
    return np.dtype(np.uint32 if total_bytes < 2**32 else np.int64)


class TextsBuilder:
    def __init__(self) -> None:
        self._data = bytearray()
        self._lengths = array.array("I")

    def __len__(self) -> int:
        return len(self._lengths)

    def append(self, value: str) -> None:
        encoded = value.encode("utf-8", "surrogateescape")
        self._data += encoded
        self._lengths.append(len(encoded))

    def extend(self, values: Sequence[str]) -> None:
        joined = "".join(values)
        if joined.isascii():
            self._data += joined.encode()
            self._lengths.extend(map(len, values))
        else:
            for value in values:
                self.append(value)

    def extend_packed(self, values: Texts) -> None:
        for piece in values.pieces():
            self._data += piece.data.data
            self._lengths.frombytes(np.diff(piece.offsets).astype(np.uint32).tobytes())

    def finish(self) -> Texts:
        offsets = np.zeros(len(self._lengths) + 1, offsets_dtype(len(self._data)))
        np.cumsum(np.frombuffer(self._lengths, np.uint32), out=offsets[1:], dtype=offsets.dtype)
        return Texts(np.frombuffer(self._data, np.uint8), offsets)


Column = Array | Texts
"""Numbers, (N,) or (N, k), or text."""


@dataclass(frozen=True)
class Named:
    """Labels by name: each code is a place in `names`, or -1. A name may have no record. Their order is free."""

    codes: Array
    names: list[str]

    @classmethod
    def of(cls, values: Iterable[str]) -> "Named":
        """The empty string means no label."""
        known: dict[str, int] = defaultdict(itertools.count().__next__, {"": -1})
        codes = np.fromiter(map(known.__getitem__, values), np.int32)
        return cls(codes, list(known)[1:])


def join_columns(columns: Sequence[Column]) -> Column:
    """One column after another. Raises `ValueError` if they are not of one kind."""
    arrays = [column for column in columns if not isinstance(column, Texts)]
    if len(arrays) == len(columns):
        return np.concatenate(arrays)
    if arrays:
        raise ValueError("some hold text and some numbers")
    return Texts.joined(column for column in columns if isinstance(column, Texts))
