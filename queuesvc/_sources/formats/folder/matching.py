"""Finds the picture that a cell names: by its path or any end of it, with or without its extension."""

import posixpath

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sources.formats.manifest.paths import normalize_name
from queuesvc._sources.index.columns import CHUNK, Texts
from queuesvc._sources.scan_context import is_image

NO_MATCH, AMBIGUOUS = -1, -2
_MAX_NAMESAKES = 16


class Matcher:
    """Looks among some rows of a listing. It keeps hashes and not names, since there may be millions."""

    def __init__(self, images: Texts, rows: Array, root: str) -> None:
        self._images, self._rows, self._root = images, rows, root
        self._indexes: dict[tuple[int, bool], tuple[Array, Array]] = {}

    def count(self, cells: list[str]) -> int:
        return int(np.count_nonzero(self.match(cells) != NO_MATCH))

    def match_column(self, cells: Texts) -> Array:
        return np.concatenate([self.match(chunk) for chunk in cells.chunks()])

    def match(self, cells: list[str]) -> Array:
        """For each cell, its picture's row in the listing, or `NO_MATCH`, or `AMBIGUOUS`."""
        names = [posixpath.normpath(cell.replace("\\", "/")).lstrip("/") if cell else "" for cell in cells]
        groups: dict[tuple[int, bool], list[int]] = {}
        for place, name in enumerate(names):
            if name:
                groups.setdefault((name.count("/") + 1, is_image(name)), []).append(place)
        found = np.full(len(names), NO_MATCH, np.int64)
        for form, places in groups.items():
            hashes, rows = self._index(*form)
            wanted = np.array([hash(normalize_name(names[place])) for place in places], np.int64)
            starts, stops = np.searchsorted(hashes, wanted, "left"), np.searchsorted(hashes, wanted, "right")
            single = stops - starts == 1
            found[np.array(places)[single]] = rows[starts[single]]
            for at in np.flatnonzero(stops - starts > 1).tolist():
                found[places[at]] = self._closest(names[places[at]], rows[starts[at] : stops[at]])
        return found

    def _closest(self, name: str, rows: Array) -> int:
        """Of several pictures, the one nearest the root, and then the one that is spelt the same."""
        if len(rows) > _MAX_NAMESAKES:
            return AMBIGUOUS
        paths = dict(zip(rows.tolist(), self._images.take(rows), strict=True))
        depth = min(path.count("/") for path in paths.values())
        nearest = [row for row, path in paths.items() if path.count("/") == depth]
        exact = [row for row in nearest if paths[row].endswith(name) or paths[row].rpartition(".")[0].endswith(name)]
        choices = exact or nearest
        return choices[0] if len(choices) == 1 else AMBIGUOUS

    def _index(self, parts: int, with_extension: bool) -> tuple[Array, Array]:
        """The sorted hashes of the last `parts` parts of each picture's location, and the row of each."""
        if (parts, with_extension) not in self._indexes:
            hashes = np.empty(len(self._rows), np.int64)
            root = self._root.replace("//", "/")
            for start in range(0, len(self._rows), CHUNK):
                paths = self._images.take(self._rows[start : start + CHUNK])
                if not with_extension:
                    paths = [path.rpartition(".")[0] for path in paths]
                ends = ("/".join((root + path).rsplit("/", parts)[-parts:]) for path in paths)
                hashes[start : start + CHUNK] = [hash(normalize_name(end)) for end in ends]
            order = np.argsort(hashes, kind="stable")
            self._indexes[parts, with_extension] = hashes[order], self._rows[order]
        return self._indexes[parts, with_extension]
