"""A dataset's fingerprint: a digest of its keys, record lengths, labels, classes and fields.

It is the digest of whole columns, wherever they are kept and however they are cut into shards. Saved stream states
hold it, so it never changes.
"""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sources.format import Table
from queuesvc._sources.index.columns import Column, Texts, offsets_dtype

_Pieces = Callable[[], Iterable[Column]]
"""Gives a column in consecutive pieces, as often as it is called."""


def fingerprint(table: Table) -> str:
    columns = {name: _whole(column) for name, column in table.columns.items()}
    if table.fields:
        columns |= {name: functools.partial(table.fields.pieces, name) for name in table.fields.types}
    names = sorted(columns, key=lambda name: (name.lower(), name))
    description = [table.classes, table.meaning, [name.lower() for name in names]]
    digest = _Digest(json.dumps(description, sort_keys=True).encode(), len(table.keys))
    for pieces in (table.keys.pieces, _whole(table.lengths), _whole(np.asarray(table.labels))):
        digest.add_column(pieces)
    for name in names:
        digest.add_column(columns[name])
    return digest.sha256.hexdigest()[:32]


def _whole(column: Column) -> _Pieces:
    return lambda: [column]


class _Digest:
    """An array goes in as its type, its shape and its bytes. A column of text is two arrays: offsets, then data."""

    def __init__(self, start: bytes, rows: int) -> None:
        self.sha256 = hashlib.sha256(start)
        self._rows = rows

    def add_column(self, pieces: _Pieces) -> None:
        first = next(iter(pieces()))
        if isinstance(first, Texts):
            self._add_texts(pieces)  # type: ignore[arg-type]
        else:
            self._add_array(first.dtype, (self._rows, *first.shape[1:]), pieces())  # type: ignore[arg-type]

    def _add_texts(self, pieces: Callable[[], Iterable[Texts]]) -> None:
        offsets, row = np.zeros(self._rows + 1, np.int64), 0
        for piece in pieces():
            offsets[row + 1 : row + 1 + len(piece)] = piece.offsets[1:] + offsets[row]
            row += len(piece)
        total = int(offsets[-1])
        self._add_array(offsets_dtype(total), offsets.shape, [offsets])
        self._add_array(np.dtype(np.uint8), (total,), (piece.data for piece in pieces()))

    def _add_array(self, dtype: np.dtype[np.generic], shape: tuple[int, ...], pieces: Iterable[Array]) -> None:
        little_endian = dtype.newbyteorder("<")
        self.sha256.update(f"{little_endian.str}{shape}".encode())
        for piece in pieces:
            self.sha256.update(np.ascontiguousarray(piece, little_endian).reshape(-1).view(np.uint8).data)
