"""Reads MATLAB files as sheets, in the few forms in which datasets publish labels and splits."""

import io
import posixpath
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.scan_context import is_image
from queuesvc._sources.splits import split_in, split_named

_ABBREVIATIONS = {"trn": "train", "tst": "test"}


def read_matlab(data: bytes, where: str, pictures: Texts) -> Sheet:
    """Equally long vectors, or the fields of a struct array, are columns. `pictures` are all pictures, in order."""
    from scipy.io import loadmat

    try:
        variables = loadmat(io.BytesIO(data), squeeze_me=True)
    except Exception as error:  # SciPy raises many types for a damaged file.
        raise ConfigError(f"cannot read {where!r} as a MATLAB file ({error})") from None
    vectors: dict[str, list[Any]] = {}
    for name, value in variables.items():
        if isinstance(value, np.ndarray) and value.ndim == 1:
            fields = {field: value[field] for field in value.dtype.names} if value.dtype.names else {name: value}
            vectors |= {field: column.tolist() for field, column in fields.items()}
    vectors = {name: cells for name, cells in vectors.items() if cells and all(map(np.isscalar, cells))}
    files = next((cells for cells in vectors.values() if is_image(str(cells[0]))), None)
    if files is None:
        vectors = _by_position(vectors, pictures, where)
    else:
        flagged = {name: f"is_{name}" if split_named(name) else name for name in vectors}
        vectors = {flagged[name]: cells for name, cells in vectors.items() if len(cells) == len(files)}
    columns = {name: Texts.of(map(_cell, cells)) for name, cells in vectors.items()}
    return Sheet(where, columns, range(1, len(next(iter(columns.values()))) + 1))


def _by_position(vectors: dict[str, list[Any]], pictures: Texts, where: str) -> dict[str, list[Any]]:
    """A vector with a value for each picture, or vectors of the pictures' numbers from 1, one for each split."""
    # Without the folder that all are in, the keys are the same wherever the source's root is.
    common = posixpath.commonprefix([pictures[0], pictures[len(pictures) - 1]]).rfind("/") + 1
    paths = [path[common:] for path in pictures]
    splits = {
        name: _ABBREVIATIONS.get(name[:3]) or split_in(name) or split_in(name.removesuffix("id")) for name in vectors
    }
    if len(vectors) > 1 and all(splits.values()):
        numbered = {number: splits[name] for name, numbers in vectors.items() for number in numbers}
        if numbered.keys() == set(range(1, len(pictures) + 1)) and len(numbered) == sum(map(len, vectors.values())):
            return {"path": paths, "split": [numbered[number] for number in sorted(numbered)]}
    columns = {name: cells for name, cells in vectors.items() if len(cells) == len(pictures)}
    if not columns:
        raise ConfigError(f"{where!r} has neither file names nor a value for each of the {len(pictures)} pictures")
    return {"path": paths, **columns}


def _cell(value: object) -> str:
    """MATLAB stores whole numbers as doubles."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
