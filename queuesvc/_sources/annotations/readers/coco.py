"""COCO's JSON: instances, person keypoints and captions. Several files about the same pictures are joined."""

import array
import contextlib
import gc
import json
import math
import posixpath
import re
from collections.abc import Iterator, Sequence, Sized
from typing import Any, TypeGuard

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._sources.annotations.builder import OBJECTS, Item
from queuesvc._sources.annotations.options import is_named_for_captions
from queuesvc._sources.annotations.problems import Kind
from queuesvc._sources.annotations.readers.captions import add_captions
from queuesvc._sources.annotations.readers.job import Job, read_json, read_text
from queuesvc._sources.annotations.readers.regions import bounds_of, parse_region
from queuesvc._sources.scan_context import ScanContext
from queuesvc._sources.splits import split_of_file, split_role

_ID_TYPES = (int, float, str)
_MAX_SIDE = 2**31 - 1


def read_images(context: ScanContext, location: str) -> list[JsonDict]:
    with contextlib.suppress(ConfigError):
        return list(_checked({"images": _read_list(context, location, "images")}, location)["images"])
    return list(read_document(context, location)["images"])


def _read_list(context: ScanContext, location: str, key: str) -> list[Any] | None:
    """Parses one list alone, if it can: the annotations beside it take twenty times as long."""
    text = read_text(context, location)
    if found := re.search(rf'"{key}"\s*:\s*(?=\[\s*\{{)', text):
        with contextlib.suppress(ValueError, RecursionError):
            return list(json.JSONDecoder().raw_decode(text, found.end())[0])
    return None


def read_document(context: ScanContext, location: str) -> JsonDict:
    return _checked(read_json(context, location, object_hook=_packed), location)


def _checked(document: Any, location: str) -> JsonDict:
    images = document.get("images") if isinstance(document, dict) else None
    if not isinstance(images, list):
        raise ConfigError(f"{location!r} is not in COCO's format: it has no list of `images`")
    for number, image in enumerate(images, 1):
        if not isinstance(image, dict) or not isinstance(image.get("id"), _ID_TYPES) or not name_of(image):
            raise ConfigError(f"{location!r}: entry {number} of `images` needs an `id` and a `file_name`")
    return dict(document)


def name_of(image: JsonDict) -> str:
    """LVIS gives only a URL."""
    name = image.get("file_name") or "/".join(str(image.get("coco_url", "")).split("/")[-2:])
    return name.encode(errors="replace").decode() if isinstance(name, str) else ""


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Parsing makes millions of containers and no cycles. Collecting would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _packed(entry: JsonDict) -> JsonDict:
    """As Python's floats, the polygons of COCO's training set alone would take two gigabytes."""
    if "image_id" in entry:
        try:
            entry["segmentation"] = parse_region(entry.get("segmentation"))
            if keypoints := entry.get("keypoints"):
                entry["keypoints"] = _numbers(keypoints)
            entry["bbox"] = _corners(entry.get("bbox"))
        except (TypeError, OverflowError):
            entry["error"] = "its bbox and keypoints must be lists of numbers"
        except ValueError as error:
            entry["error"] = str(error)
    return entry


def _numbers(values: Any) -> "array.array[float]":
    try:
        return array.array("d", values)
    except TypeError:
        if isinstance(values, list):
            with contextlib.suppress(ValueError):
                return array.array("d", map(float, values))  # Some converters put them in quotes.
        raise


def _as_id(value: Any) -> Any:
    """An id may be in quotes in one list, and not in another."""
    return int(value) if type(value) is str and re.fullmatch("0|[1-9][0-9]{0,17}", value) else value


def _corners(box: Any) -> Sequence[float] | None:
    if not box:
        return None
    if len(box := _numbers(box)) != 4:
        raise ValueError(f"its bbox has {len(box)} numbers, and not x, y, width and height")
    box[2] += box[0]
    box[3] += box[1]
    return box


def split_of(location: str, root: str) -> str | None:
    return split_of_file(location.removeprefix(root) if location.startswith(root) else posixpath.basename(location))


def _role_of(job: Job, file: str) -> str | None:
    return (split := split_of(file, job.context.root)) and split_role(split)


def _holds_instances(file: str) -> bool:
    return not is_named_for_captions(file) and "keypoints" not in posixpath.basename(file)


def covers_the_splits(job: Job, files: list[str]) -> bool:
    roles = {_role_of(job, file) for file in files if not is_named_for_captions(file)}
    return len(job.tables) == 1 or None in roles or roles | {"test"} >= set(map(split_role, job.tables))


def read_coco(job: Job, files: list[str]) -> None:
    """Of the files that name another split, only the categories are read, since they may be large."""
    role = split_role(job.split)
    others = [file for file in files if len(job.tables) > 1 and _role_of(job, file) not in (role, None)]
    files = [file for file in files if file not in others]
    if len(job.tables) > 1 and any(_role_of(job, file) for file in filter(_holds_instances, files)):
        # The file that the splits were cut from often stays beside them.
        files = [file for file in files if _role_of(job, file) or not _holds_instances(file)]
    reader = _Reader(job)
    # Keypoints come first, so that the objects of the other files can take them.
    with _without_collection():
        for file in sorted(files, key=lambda file: "keypoints" not in posixpath.basename(file)):
            reader.read(file, read_document(job.context, file))
        for file in filter(_holds_instances, others if job.builder.has_objects else ()):
            reader.add_categories_of_another_split(file)
        reader.finish()


class _Reader:
    def __init__(self, job: Job) -> None:
        self._job, self._builder = job, job.builder
        self._categories: dict[int, JsonDict] = {}
        self._objects: dict[int, list[JsonDict]] = {}
        """By record."""
        self._keypoints: dict[tuple[int, object], Any] = {}
        """By record and annotation id."""
        self._from_keypoint_file: set[int] = set()

    def read(self, file: str, document: JsonDict) -> None:
        annotations, images = document.get("annotations") or [], document["images"]
        if not isinstance(annotations, list) or not all(isinstance(entry, dict) for entry in annotations):
            raise ConfigError(f"{file!r}: `annotations` must be a list of objects")
        found = self._job.find(list(map(name_of, images)), file)
        if not any(found):
            return  # It is about other pictures.
        records = {_as_id(image["id"]): own for image, own in zip(images, found, strict=True)}
        if len(records) < len(images):
            raise ConfigError(f"{file!r}: several images have the same id, so their annotations cannot be told apart")
        for image, own in zip(images, found, strict=True):
            if own is None:
                self._builder.report(
                    Kind.MISSING_PICTURE, f"{file!r}, image {image['id']}", f"it is {name_of(image)!r}"
                )
        has_captions = any("caption" in entry for entry in annotations)
        has_objects = any("category_id" in entry for entry in annotations) or not has_captions
        if has_objects and "annotations" in document:
            self._start_objects(file, document, records)
        for number, entry in enumerate(annotations):
            image_id = _as_id(entry.get("image_id"))
            is_known = isinstance(image_id, _ID_TYPES) and image_id in records
            place = "" if is_known and not has_captions else f"{file!r}, annotation {entry.get('id', number)}"
            if not is_known:
                self._builder.report(Kind.MISSING_PICTURE, place, f"no image has the id {image_id!r}")
                continue
            for record in records[image_id] or ():
                if "caption" in entry:
                    add_captions(self._builder, record, entry["caption"], place)
                if "category_id" in entry or "caption" not in entry:
                    self._objects.setdefault(record, []).append(entry)

    def _start_objects(self, file: str, document: JsonDict, records: dict[Any, list[int] | None]) -> None:
        builder = self._builder
        builder.has_objects = True
        for id, category in _categories_of(file, document.get("categories")).items():
            known = self._categories.setdefault(id, category)
            if known.get("name") != category.get("name"):
                raise ConfigError(
                    f"{file!r}: category {id} is both {known.get('name')!r} and {category.get('name')!r}; "
                    "set annotations to the one file to use"
                )
        is_keypoint_file = "keypoints" in posixpath.basename(file)
        for image in document["images"]:
            for record in records[_as_id(image["id"])] or ():
                if builder.files[record] not in ("", file):
                    self._take_keypoints(record, file)
                self._objects.setdefault(record, [])
                builder.files[record] = file
                if is_keypoint_file:
                    self._from_keypoint_file.add(record)
                size = image.get("height"), image.get("width")
                if all(_is_whole(side) and 0 < side <= _MAX_SIDE for side in size):
                    builder.sizes[record] = size

    def add_categories_of_another_split(self, file: str) -> None:
        """A split often lists only those that it uses, and its labels would then mean other classes."""
        context = self._job.context
        with contextlib.suppress(ConfigError):
            theirs = _categories_of(file, _read_list(context, file, "categories")) if self._categories else {}
            shared = theirs.keys() & self._categories.keys()
            if ids := sorted(id for id in shared if theirs[id].get("name") != self._categories[id].get("name")):
                context.warn(f"labels mean other classes in {file!r}, whose category {ids[0]} has another name")
            else:
                self._categories = theirs | self._categories

    def _take_keypoints(self, record: int, file: str) -> None:
        """COCO's keypoint files repeat the people of its instance files, under the same ids."""
        if record not in self._from_keypoint_file:
            raise ConfigError(
                f"{self._builder.files[record]!r} and {file!r} both annotate {self._job.pictures[record]!r}; "
                "set annotations to the one to use"
            )
        self._from_keypoint_file.remove(record)
        for entry in self._objects.pop(record):
            self._keypoints[record, str(entry.get("id"))] = None if "error" in entry else entry.get("keypoints")

    def finish(self) -> None:
        builder = self._builder
        if not builder.has_objects:
            return
        if not self._categories:
            ids = (_as_id(entry.get("category_id")) for entries in self._objects.values() for entry in entries)
            self._categories = {int(id): {} for id in ids if _is_whole(id)}
        builder.category_ids = sorted(self._categories)
        names = {id: self._categories[id].get("name") for id in builder.category_ids}
        builder.classes = [str(id if name is None else name) for id, name in names.items()]
        self._describe_keypoints()
        labels = {id: label for label, id in enumerate(builder.category_ids)}
        for record, picture in enumerate(self._job.pictures):
            if record not in self._objects:
                advice = "the COCO file does not list it; serve that file itself to leave such pictures out"
                builder.report(Kind.NOT_ANNOTATED, repr(picture), advice)
            for entry in self._objects.pop(record, ()):
                try:
                    builder.add(record, self._item(record, entry, labels))
                except ValueError as error:
                    builder.fail(record, OBJECTS, f"{builder.files[record]!r}, annotation {entry.get('id')}", error)

    def _describe_keypoints(self) -> None:
        named = (category.get("keypoints") for category in self._categories.values())
        skeletons = {tuple(map(str, names)) for names in named if isinstance(names, list) and names}
        own = (entry.get("keypoints") for entries in self._objects.values() for entry in entries)
        longest = max((len(values) for values in (*own, *self._keypoints.values()) if _is_packed(values)), default=0)
        self._builder.keypoint_count = longest and max([longest // 3, *map(len, skeletons)])
        if len(skeletons) == 1 and len(names := skeletons.pop()) == self._builder.keypoint_count:
            self._builder.keypoint_names = list(names)

    def _item(self, record: int, entry: JsonDict, labels: dict[Any, int]) -> Item:
        if "error" in entry:
            raise ValueError(entry["error"])
        category, id, region = _as_id(entry.get("category_id")), entry.get("id"), entry["segmentation"]
        label = labels.get(category) if isinstance(category, _ID_TYPES) else None
        if label is None:
            raise ValueError(f"its category_id, {category!r}, is not among the categories")
        keypoints = entry.get("keypoints") or (self._keypoints.get((record, str(id))) if self._keypoints else None)
        if keypoints and (len(keypoints) % 3 or not math.isfinite(sum(keypoints))):
            raise ValueError("its keypoints are not triples of x, y and visibility")
        crowd = entry.get("iscrowd") not in (None, 0, "0")
        id = id if type(id) is int else int(id) if _is_whole(id) else None
        return Item(entry["bbox"] or bounds_of(region), label, 0, id, crowd, region, keypoints or None)


def _categories_of(file: str, categories: Any) -> dict[int, JsonDict]:
    categories = categories or []
    if not isinstance(categories, list) or not all(
        isinstance(category, dict) and _is_whole(_as_id(category.get("id"))) for category in categories
    ):
        raise ConfigError(f"{file!r}: each entry of `categories` needs an `id` that is a whole number")
    by_id = {int(category["id"]): category for category in categories}
    for category in categories:
        if category.get("name") != by_id[int(category["id"])].get("name"):
            raise ConfigError(f"{file!r}: several categories have the id {category['id']}")
    return by_id


def _is_whole(value: Any) -> TypeGuard[int | float]:
    return isinstance(value, int) or (isinstance(value, float) and value.is_integer())


def _is_packed(values: Any) -> TypeGuard[Sized]:
    return isinstance(values, array.array)
