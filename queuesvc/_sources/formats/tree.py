"""What a tree of images means, on disk or in an archive: which folders are splits, and which are classes."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.format import SPLITS, Table
from queuesvc._sources.index.columns import CHUNK, Named, Texts
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import Listing, ScanContext, key_of
from queuesvc._sources.splits import split_in, words
from queuesvc._storage.base import raw

_HOLDERS = ("images", "imgs", "img")


@dataclass(frozen=True)
class Branch:
    """The images of one split."""

    prefix: str
    rows: Array
    """Places in the listing's images."""
    labels: Named | None
    holder: str = ""
    """The one folder, with its slash, that holds all the images, if there is such a folder."""

    def names(self, listing: Listing) -> Iterator[str]:
        """The images' names from the split's folder."""
        images, cut = listing.images, len(self.prefix)
        for start in range(0, len(self.rows), CHUNK):
            yield from (name[cut:] for name in images.take(self.rows[start : start + CHUNK]))

    def table(self, listing: Listing) -> Table:
        lengths = np.frombuffer(listing.image_lengths, np.int64)[self.rows]
        return Table(Texts.of(map(key_of, self.names(listing))), lengths, self.labels)


class Tree:
    def __init__(self, listing: Listing, context: ScanContext) -> None:
        self._images, self._others, self._context = listing.images, listing.others, context
        self._folders: dict[str, list[str]] = {}
        for folder in listing.folders:
            parent, slash, _ = folder[:-1].rpartition("/")
            self._folders.setdefault(parent + slash, []).append(folder)
        if not len(self._images):
            others = f", only such files as {some(listing.others)}" if listing.others else ""
            raise ConfigError(f"{context.location!r} holds no images{others}")

    def branches(self, top: str = "") -> dict[str, Branch]:
        """The splits under `top`, or else all of it as "train"."""
        filled = self.filled(top)
        splits = {_last(folder).lower(): folder for folder in filled if _last(folder).lower() in SPLITS}
        if len(splits) < 2:
            splits = _splits_with_affixes(filled) or splits
        others = [folder for folder in filled if folder not in splits.values()]
        # Trains are a class in many datasets, so one such name among others proves nothing.
        if not splits or (others and (len(splits) < 2 or len(others) > len(splits))):
            if len(splits) > 1 or any(map(self.filled, splits.values())):
                self._context.warn(
                    f"{some(map(_last, splits.values()))} looks like a split but is read as a class, because of "
                    f"{some(map(_last, others))} beside it; if that is wrong, give the path of the split's own folder"
                )
            return {"train": self._branch(top)}
        self._leave_out(self._rest(top, list(splits.values())), "outside the split folders")
        if "training" in splits and "train" not in splits:
            splits["train"] = splits.pop("training")
        if "testing" in splits and "test" not in splits:
            splits["test"] = splits.pop("testing")
        return {split: self._branch(self._unwrapped(folder), in_split=True) for split, folder in splits.items()}

    def _unwrapped(self, folder: str) -> str:
        """Unpacking train.zip into a folder of its own name gives train/train/."""
        inner = folder + _last(folder) + "/"
        alone = self._folders.get(folder) == [inner] and not self.loose(folder)
        return inner if alone and self.filled(inner) else folder

    def filled(self, folder: str) -> list[str]:
        """The folders directly in `folder` that hold an image, at any depth."""
        return [child for child in self._folders.get(folder, ()) if self._span(child)]

    def loose(self, folder: str) -> int:
        """How many images lie directly in `folder`."""
        return len(self._span(folder)) - sum(len(self._span(child)) for child in self._folders.get(folder, ()))

    def _branch(self, prefix: str, in_split: bool = False) -> Branch:
        whole, folders = self._span(prefix), self._folders.get(prefix, [])
        rows = np.arange(whole.start, whole.stop)
        if not self.filled(prefix):
            return Branch(prefix, rows, None)
        codes = np.full(len(rows), -1, np.int32)
        for code, folder in enumerate(folders):
            span = self._span(folder)
            codes[span.start - whole.start : span.stop - whole.start] = code
        if 2 * np.count_nonzero(codes >= 0) < np.count_nonzero(codes < 0):
            self._leave_out(rows[codes >= 0], "in a subfolder of a flat folder")
            return Branch(prefix, rows[codes < 0], None)
        self._leave_out(rows[codes < 0], "not in a class folder")
        first, *more = self.filled(prefix)
        holder = "" if more else first[len(prefix) :]
        # As a class, the folder of val/images/1.jpg would move the labels of the other splits.
        if in_split and holder[:-1].lower() in (*_HOLDERS, _last(prefix).lower()) and not self.filled(first):
            return Branch(prefix, rows[codes >= 0], None, holder)
        self._warn_of_other_folders(prefix)
        self._warn_of_wrong_root(prefix)
        return Branch(prefix, rows[codes >= 0], Named(codes[codes >= 0], [key_of(_last(f)) for f in folders]), holder)

    def _warn_of_other_folders(self, prefix: str) -> None:
        empty = tuple(folder for folder in self._folders[prefix] if not self._span(folder))
        used = empty and {name[: name.index("/", len(prefix)) + 1] for name in self._others if name.startswith(empty)}
        if used:
            self._context.warn(
                f"folders with other files but no images count as classes: {some(sorted(used))}; "
                "move them away if they are not"
            )

    def _warn_of_wrong_root(self, prefix: str) -> None:
        filled = self.filled(prefix)
        if len(filled) == 1 and len(inner := self.filled(filled[0])) > 1:
            self._context.warn(
                f"every image is in {filled[0]!r}, so there is one class, but that folder holds "
                f"{some(map(_last, inner))}; if those are the classes or splits, give its path as the root"
            )
        elif len(filled) > 1:
            inside = {tuple(map(_last, self.filled(folder))) for folder in filled}
            if len(inside) == 1 and len(names := inside.pop()) > 1:
                self._context.warn(
                    f"the classes are {some(map(_last, filled))}, but each holds the same folders, {some(names)}; "
                    "if those are the classes, this is the wrong root: give the path of one of them"
                )

    def _rest(self, folder: str, taken: list[str]) -> Array:
        rest = np.zeros(len(self._images), bool)
        for prefix in (folder, *taken):
            span = self._span(prefix)
            rest[span.start : span.stop] = prefix == folder
        return np.flatnonzero(rest)

    def _leave_out(self, rows: Array, reason: str) -> None:
        names = self._images.take(rows)
        for name in names:
            self._context.ignore(name, reason)
        if names:
            self._context.warn(f"images that are {reason} are left out: {some(names)}")

    def _span(self, folder: str) -> range:
        """Names are sorted, so those under a folder are together, and end before its name followed by "0"."""
        if not folder:
            return range(len(self._images))
        start = bisect.bisect_left(self._images, raw(folder), key=raw)
        return range(start, bisect.bisect_left(self._images, raw(folder[:-1] + "0"), start, key=raw))


def _splits_with_affixes(folders: list[str]) -> dict[str, str]:
    """Such as train_images and test_images, or train2017 and val2017; but not bullet_train and test_tube."""
    named = [(split, folder) for folder in folders if (split := split_in(_last(folder)))]
    affixes = {
        tuple(word for word in words(_last(folder)) if word not in SPLITS and not word.isdigit()) for _, folder in named
    }
    splits = dict(named)
    return splits if "train" in splits and len(splits) == len(named) > 1 and len(affixes) == 1 else {}


def _last(folder: str) -> str:
    return folder[:-1].rpartition("/")[2]
