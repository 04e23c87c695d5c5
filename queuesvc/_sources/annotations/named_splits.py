"""The splits that annotations define: by a COCO file's images, a YOLO file's keys, or VOC's `ImageSets`."""

import posixpath
import re

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._sources.annotations.pairing import stem_of
from queuesvc._sources.annotations.readers import coco, yolo
from queuesvc._sources.annotations.readers.job import find_pictures, read_text
from queuesvc._sources.format import Table
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.index.files import PATHS, whole_files
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext, is_image, key_of
from queuesvc._sources.splits import SPLIT_WORDS, TRAIN, words
from queuesvc._storage import is_remote
from queuesvc._storage.base import MISSING

Splits = dict[str, list[str]]
"""The locations of each split's pictures."""

_YOLO_SPLITS = {"train": TRAIN, "val": "val", "validation": "val", "valid": "val", "test": "test"}
_IMAGE_SET = re.compile(r"(?i)(?:^|/)imagesets/(?:(main|segmentation)/)?([^/]+)\.txt$")
_SAMPLED_NAMES = 32


def table_of(context: ScanContext, pictures: list[str]) -> Table:
    """Keys are the paths from the folder that holds all the pictures."""
    folder = posixpath.commonprefix(pictures).rpartition("/")[0] + "/"
    names = [picture.removeprefix(folder) for picture in pictures]
    lengths = np.array(context.storage.at(folder).lengths(folder, names), np.int64)
    for parent in {posixpath.dirname(picture) + "/" for picture in pictures}:
        context.depend(parent, context.storage.at(parent).version(parent))
    if (missing := lengths == MISSING).any():
        first = pictures[int(missing.argmax())]
        if missing.all():
            raise ConfigError(f"{context.location!r} lists {first!r}, but neither it nor any other picture is there")
        context.warn(f"{missing.sum()} listed pictures are missing, and are bad records; the first is {first!r}")
    table = Table(Texts.of(map(key_of, names)), lengths, meta=whole_files(folder))
    if any(name != key_of(name) for name in names):
        table.places[PATHS] = Texts.of(names)
    return table


def _joined(folder: str, path: str) -> str:
    path = path.replace("\\", "/")
    whole = path if is_remote(path) else posixpath.join(folder, path)
    scheme, separator, rest = whole.rpartition("://")
    return scheme + separator + posixpath.normpath(rest)


# COCO


def of_coco_file(context: ScanContext, file: str) -> list[str]:
    """Its pictures in its own order, from the folder nearby that has most of them."""
    names = list(map(coco.name_of, coco.read_images(context, file)))
    if not names:
        return []
    folder, backend = posixpath.dirname(file), context.storage.at(file)
    own_words = set(words(stem_of(file)))
    roots = [context.options["root"]] if "root" in context.options else []
    for base in [] if roots else [folder, posixpath.dirname(folder)]:
        for start in (base, f"{base}/images"):
            children = [name for name in backend.children(start + "/") if name.endswith("/")]
            # Splits may have files of the same names, so train2017/ comes first for instances_train2017.json.
            children.sort(key=lambda name: (-len(own_words.intersection(words(name))), name))
            roots += [start, *(f"{start}/{name}{inner}" for name in children[:64] for inner in ("", "images", "data"))]
    for cells in (names, [posixpath.basename(name.replace("\\", "/")) for name in names]):
        sampled = cells[:: max(len(cells) // _SAMPLED_NAMES, 1)]
        counts = {root: _count_files(context, [_joined(root, name) for name in sampled]) for root in roots}
        best = max(counts, key=counts.__getitem__)
        if counts[best]:
            return [_joined(best, name) for name in cells]
    raise ConfigError(f"{file!r} lists {names[0]!r}, which is in no folder nearby; set root to the pictures' folder")


def _count_files(context: ScanContext, locations: list[str]) -> int:
    return sum(context.storage.at(location).lengths("", [location])[0] != MISSING for location in locations)


def of_coco_files(context: ScanContext, files: list[str], pictures: list[str]) -> Splits:
    """For splits whose pictures share a folder. Nothing unless the files' names mention several."""
    by_split: dict[str, list[str]] = {}
    for file in files:
        by_split.setdefault(coco.split_of(file, context.root) or "", []).append(file)
    unnamed = by_split.pop("", [])
    if joint := [file for file in unnamed if "trainval" in words(stem_of(file)) and TRAIN not in by_split]:
        by_split[TRAIN] = joint
    splits = {}
    for split, own in by_split.items() if len(by_split) > 1 else ():
        # The other kinds of file list the same pictures.
        file = min(own, key=lambda file: ("instances" not in stem_of(file), file))
        images = coco.read_images(context, file)
        splits[split] = sorted(set(filter(None, find_pictures(pictures, list(map(coco.name_of, images)), file))))
    return splits


# YOLO


def of_yolo_file(context: ScanContext, file: str) -> Splits:
    document, splits = yolo.read_yaml(context, file), {}
    for key, split in _YOLO_SPLITS.items():
        paths = document.get(key) or []
        paths = paths if isinstance(paths, list) else [paths]
        if not all(isinstance(path, str) for path in paths):
            raise ConfigError(f"{file!r}: `{key}` must be a folder, a list file, or a list of those")
        located = [_locate(context, file, document, path) for path in paths]
        if None in located:
            problem = f"{file!r}: `{key}` is {paths[located.index(None)]!r}, which is not there"
            if split == TRAIN:
                raise ConfigError(f"{problem}; correct it or `path`. `download` is never run")
            context.warn(f"{problem}, so that split is left out")
        elif paths and split not in splits:
            splits[split] = sorted({picture for path in located for picture in _pictures(context, str(path))})
    if not splits:
        raise ConfigError(f"{file!r} names no pictures; it needs `train` or `val`")
    return splits


def _locate(context: ScanContext, file: str, document: JsonDict, path: str) -> str | None:
    """Downloads keep the paths of their maker's machine, so the path's first parts are dropped until it is found."""
    folder, root = posixpath.dirname(file), str(document.get("path") or ".")
    starts = [_joined(folder, root), _joined(posixpath.dirname(folder), root), _joined(str(context.base), root), folder]
    starts = [context.options["root"]] if "root" in context.options else starts[: 1 if root == "." else None]
    parts = path.replace("\\", "/").rstrip("/").split("/")
    # `train/images` must not become `images`, which may hold every split.
    rests = [
        "/".join(parts[cut:]) for cut in range(len(parts)) if not cut or parts[cut:] != ["images"] or ".." in parts[-2:]
    ]
    # A sibling of the dataset must not stand in for Roboflow's `../train/images`.
    rests.sort(key=lambda rest: rest.startswith("../"))
    for location in (_joined(start, rest) for rest in rests for start in starts):
        backend = context.storage.at(location)
        if backend.kind(location):
            return location
        context.depend(location, backend.version(location))
    return None


def _pictures(context: ScanContext, location: str) -> list[str]:
    backend = context.storage.at(location)
    if backend.kind(location) == "folder":
        return [f"{location}/{name}" for name, _ in backend.walk(location + "/", context) if is_image(name)]
    lines = [line.strip().replace("\\", "/") for line in read_text(context, location).splitlines()]
    names, folder = [line for line in lines if line and line[0] != "#"], posixpath.dirname(location)
    sampled = names[:: max(len(names) // _SAMPLED_NAMES, 1)]
    for cut in range(min((name.count("/") for name in names), default=0) + 1):
        if _count_files(context, [_joined(folder, name.split("/", cut)[-1]) for name in sampled]):
            return [_joined(folder, name.split("/", cut)[-1]) for name in names]
    return [_joined(folder, name) for name in names]


# VOC


def of_image_sets(context: ScanContext, pictures: list[str]) -> Splits:
    """`Main` gives the splits. Beside it, those of `Segmentation` are `segmentation_train` and so on."""
    lists = {name: match for name in context.files if (match := _IMAGE_SET.search(name))}
    is_main = {name: (match[1] or "").lower() != "segmentation" for name, match in lists.items()}
    splits: Splits = {}
    for name, match in lists.items():
        split = SPLIT_WORDS.get(match[2].lower(), match[2].lower())
        if split not in (*SPLIT_WORDS, "trainval", "trainaug", "train_aug"):
            continue  # It is about one class, or lists every picture.
        context.opened.add(name)
        # VOC2007 and VOC2012 may lie side by side.
        home = context.root + name[: match.start()]
        by_stem = {stem_of(picture): picture for picture in pictures if picture.startswith(home)}
        lines = [line.strip() for line in read_text(context, context.root + name).splitlines() if line.strip()]
        found = [by_stem.get(line) or by_stem.get(line.split()[0]) or by_stem.get(stem_of(line)) for line in lines]
        if missing := [line for line, picture in zip(lines, found, strict=True) if picture is None]:
            context.warn(f"{len(missing)} pictures that {name!r} lists are missing, and left out: {some(missing)}")
        prefix = "segmentation_" if not is_main[name] and any(is_main.values()) else ""
        splits.setdefault(prefix + split, []).extend(filter(None, found))
    if "trainval" in splits and splits.keys().isdisjoint((TRAIN, "val")):
        splits[TRAIN] = splits.pop("trainval")
    return {split: list(dict.fromkeys(own)) for split, own in splits.items()}
