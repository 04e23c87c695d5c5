"""What a tree of images means, on disk or in an archive: which folders are splits, and which are classes."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array
from queuesvc._sources.format import Table
from queuesvc._sources.formats.folder.split_folders import find_split_folders
from queuesvc._sources.index.columns import CHUNK, Named, Texts
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import Listing, ScanContext, key_of
from queuesvc._sources.splits import TRAIN, has_certain_word, is_held_out, paired_splits, split_in, split_named
from queuesvc._storage.base import raw

_HOLDERS = ("images", "imgs", "img")
_CLASS_FOLDERS = ("top", "innermost", "none")
_SAMPLED_NAMES = 256


def is_holder(name: str) -> bool:
    """Whether a folder's name says only that it holds the pictures."""
    return name.lower() in _HOLDERS


@dataclass(frozen=True)
class Branch:
    """The images of one split."""

    prefix: str
    rows: Array
    """Places in the listing's images."""
    labels: Named | None
    holder: str = ""
    """The folders, with their slashes, that all the images are inside, if there are such folders."""

    is_wrapped: bool = False
    """Whether the folders beside the holder have files but no images, as `meta/` beside `images/` has."""

    @property
    def has_classes(self) -> bool:
        return self.labels is not None and len(self.labels.names) > 1 and not self.is_wrapped

    def take(self, rows: Array) -> "Branch":
        """Some of the images, by their places in the listing."""
        labels = self.labels and Named(self.labels.codes[np.searchsorted(self.rows, rows)], self.labels.names)
        return replace(self, rows=rows, labels=labels)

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
        self.listing = listing
        self.lengths = np.frombuffer(listing.image_lengths, np.int64)
        self._images, self._others, self._context = listing.images, listing.others, context
        self._class_folders = context.option("class_folders", str)
        if self._class_folders not in (None, *_CLASS_FOLDERS):
            raise unknown("value", self._class_folders, _CLASS_FOLDERS, "class_folders")
        self._folders: dict[str, list[str]] = {}
        for folder in listing.folders:
            parent, slash, _ = folder[:-1].rpartition("/")
            self._folders.setdefault(parent + slash, []).append(folder)
        if not len(self._images):
            others = f", only such files as {some(listing.others)}" if listing.others else ""
            raise ConfigError(f"{context.location!r} holds no images{others}")

    def unwrapped(self, archive: str = "") -> str:
        """The folder below those that only wrap the rest. A flat one is a wrapper if it has the archive's name."""
        top = ""
        while len(inner := self.filled(top)) == 1 and not self.loose(top):
            name = _last(inner[0])
            if split_named(name) or not (self.filled(inner[0]) or name == archive):
                break
            top = inner[0]
        return top

    def root_of_splits(self) -> str:
        """On disk, a wrapping folder may be meant as the one class, so it is skipped only on the way to splits."""
        top = self.unwrapped()
        if top and len(self._split_folders(top)) > 1:
            self._context.note_correction(f"it took {top!r} for a class, and did not see the splits in it")
            return top
        return top if self._class_folders else ""

    def branches(self, top: str = "") -> dict[str, Branch]:
        """The splits under `top`, or else all of it as "train"."""
        splits = self._split_folders(top)
        if not splits:
            branch = self._branch(top)
            return self._splits_inside_classes(branch) or {TRAIN: branch}
        if others := [f for f in self.filled(top) if f not in splits.values() and split_in(_last(f))]:
            self._context.warn(
                f"the folders {some(map(_last, others))} look like further splits, and are not served; "
                "give each a dataset of its own, with its path"
            )
        if unusual := [f for f in splits.values() if not has_certain_word(_last(f))]:
            self._context.note_correction(f"it did not take {some(unusual)} for a split")
        self._leave_out(self._rest(top, list(splits.values())), "outside the split folders")
        return {split: self._branch(self._inside_split(folder), in_split=True) for split, folder in splits.items()}

    def _split_folders(self, top: str) -> dict[str, str]:
        names = list(map(_last, self.filled(top)))
        splits = find_split_folders(names, lambda name: bool(self.filled(f"{top}{name}/")))
        return {split: f"{top}{name}/" for split, name in splits.items()}

    def _splits_inside_classes(self, branch: Branch) -> dict[str, Branch]:
        """The layout `cat/train/1.jpg`, `cat/test/2.jpg`."""
        spans: dict[str, list[Array]] = {}
        for folder in self.filled(branch.prefix):
            for inner in self.filled(folder) if not self.loose(folder) else [folder]:
                split = split_named(_last(inner))
                if split is None or inner == folder or self.filled(inner):
                    return {}
                span = self._span(inner)
                spans.setdefault(split, []).append(np.arange(span.start, span.stop))
        if TRAIN not in spans or len(spans) < 2:
            return {}
        self._context.note_correction("it served the split folders inside the class folders as one dataset")
        return {split: branch.take(np.concatenate(rows)) for split, rows in spans.items()}

    def _inside_split(self, folder: str) -> str:
        """Unpacking train.zip into a folder of its own name gives train/train/. Others put train/images/ between."""
        for _ in range(2):
            inner = self.filled(folder)
            if len(inner) != 1 or self.loose(folder) or not self.filled(inner[0]):
                break
            if _last(inner[0]) != _last(folder):
                if not is_holder(_last(inner[0])):
                    break
                self._context.note_correction(f"it took {inner[0]!r} for a class")
            folder = inner[0]
        return folder

    def inside_holder(self, branch: Branch) -> Branch:
        """The branch without the folders that hold all of it, so that the class folders inside those count."""
        if not branch.holder:
            return branch
        folder = branch.prefix + branch.holder
        span = self._span(folder)
        rows = np.arange(span.start, span.stop)
        return self._branch(folder) if self.filled(folder) else Branch(folder, rows, None)

    def innermost(self, prefix: str, rows: Array) -> Named:
        """The folder of each of these images, from `prefix`."""
        starts = range(0, len(rows), CHUNK)
        names = (name for start in starts for name in self._images.take(rows[start : start + CHUNK]))
        folders = Named.of(name[len(prefix) :].rpartition("/")[0] for name in names)
        return Named(folders.codes, list(map(key_of, folders.names)))

    def is_deeper_than_classes(self, branch: Branch) -> bool:
        """Whether the class folders hold nothing but further folders, and some of them several."""
        classes = self.filled(branch.prefix)
        return not any(map(self.loose, classes)) and any(len(self.filled(folder)) > 1 for folder in classes)

    def has_images(self, folder: str) -> bool:
        return bool(self._span(folder))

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
        rows, codes, holder = rows[codes >= 0], codes[codes >= 0], self._holder(prefix)
        # As a class, the folder of val/images/1.jpg would move the labels of the other splits.
        only_holds = (
            in_split
            and holder
            and not self.filled(prefix + holder)
            and all(
                is_holder(name) or name.lower() == _last(prefix).lower() or split_named(name)
                for name in holder[:-1].split("/")
            )
        )
        if only_holds or self._class_folders == "none" or self._are_download_shards(prefix):
            return Branch(prefix, rows, None, holder)
        if self._class_folders == "innermost":
            return Branch(prefix, rows, self.innermost(prefix, rows), holder)
        labels = Named(codes, [key_of(_last(folder)) for folder in folders])
        return Branch(prefix, rows, labels, holder, is_wrapped=bool(holder) and bool(self._without_images(prefix)))

    def _holder(self, prefix: str) -> str:
        folder = prefix
        while len(inner := self.filled(folder)) == 1 and (folder == prefix or not self.loose(folder)):
            folder = inner[0]
        return folder[len(prefix) :]

    def _are_download_shards(self, prefix: str) -> bool:
        """img2dataset puts its files in numbered folders, each beside a report."""
        are_shards = all(f"{folder[:-1]}_stats.json" in self._others for folder in self.filled(prefix))
        if are_shards:
            self._context.note_correction("it took img2dataset's numbered folders for classes")
        return are_shards

    def warn_of_doubtful_classes(self, branch: Branch) -> None:
        """For a branch whose labels come from its folders, or that has none."""
        if self._class_folders is None and branch.labels is not None:
            self._warn_of_other_folders(branch.prefix)
            self._warn_of_wrong_level(branch)

    def warn_of_hidden_splits(self, branch: Branch) -> None:
        """For the only dataset: folders and pictures in it whose names say that they are held out."""
        warn, classes = self._context.warn, self.filled(branch.prefix)
        named = [folder for folder in classes if split_named(_last(folder))]
        mentioned = {split_in(_last(folder)) for folder in classes} - {None}
        if (
            len(named) > 1
            or any(map(self.filled, named))
            or (len(classes) == 2 and any(is_held_out(_last(f)) for f in named))
        ):
            warn(
                f"{some(map(_last, named))} looks like a split but is read as a class, because of the folders beside "
                "it; if that is wrong, give the path of the split's own folder"
            )
        elif paired_splits(map(_last, classes)) or (
            len(mentioned) > 1 and all(self.filled(f) for f in classes if split_in(_last(f)))
        ):
            warn(
                f"{some(_last(f) for f in classes if split_in(_last(f)))} look like splits but are read as classes; "
                "if that is wrong, give each a dataset of its own, with its path"
            )
        for parent, folders in self._folders.items():
            if parent != branch.prefix and parent.startswith(branch.prefix) and len(self._split_folders(parent)) > 1:
                warn(f"{some(folders)} look like splits, but are all in 'train'; give a path or pattern for each")
                break
        sampled = self._images.take(branch.rows[:: max(len(branch.rows) // _SAMPLED_NAMES, 1)])
        examples = {split_in(name.rpartition("/")[2]): name for name in sampled}
        if TRAIN in examples and None not in examples and len(examples) > 1:
            warn(
                f"the names of pictures such as {some(examples.values())} mention splits, but all are in 'train'; "
                "give a pattern for each, as in '**/train*'"
            )

    def _without_images(self, prefix: str) -> set[str]:
        """The folders directly in `prefix` that hold files, but no images."""
        empty = tuple(folder for folder in self._folders[prefix] if not self._span(folder))
        names = self._others if empty else ()
        return {name[: name.index("/", len(prefix)) + 1] for name in names if name.startswith(empty)}

    def _warn_of_other_folders(self, prefix: str) -> None:
        if used := self._without_images(prefix):
            self._context.warn(
                f"folders with other files but no images count as classes: {some(sorted(used))}; "
                "move them away if they are not"
            )

    def _warn_of_wrong_level(self, branch: Branch) -> None:
        filled = self.filled(branch.prefix)
        if len(filled) == 1 and len(inner := self.filled(branch.prefix + branch.holder)) > 1:
            self._context.warn(
                f"every image is in {branch.prefix + branch.holder!r}, so there is one class, but that folder holds "
                f'{some(map(_last, inner))}; if those are the classes, give its path, or set class_folders = "top"'
            )
        elif len(filled) > 1:
            inside = {tuple(map(_last, self.filled(folder))) for folder in filled}
            if len(inside) == 1 and len(names := inside.pop()) > 1:
                if not all(map(split_named, names)):
                    self._context.warn(
                        f"the classes are {some(map(_last, filled))}, but each holds the same folders, {some(names)}; "
                        "if those are the classes, this is the wrong root: give the path of one of them"
                    )
            elif self.is_deeper_than_classes(branch):
                folders = [f for f in self.listing.folders if f.startswith(branch.prefix) and self.loose(f)]
                if not all(split_named(_last(folder)) for folder in folders):
                    self._context.warn(
                        f"the classes are the {len(filled)} top folders, {some(map(_last, filled))}, but the images "
                        f"lie in {len(folders)} folders inside them, such as {folders[0]!r}; if those are the classes, "
                        'set class_folders = "innermost" (--class-folders innermost)'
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


def _last(folder: str) -> str:
    return folder[:-1].rpartition("/")[2]
