"""Ultralytics' YOLO format: a YAML file, and a text file of boxes, polygons or poses for each picture."""

import array
import functools
import math
import posixpath
from typing import Any, NamedTuple

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._sources.annotations import pairing
from queuesvc._sources.annotations.builder import OBJECTS, Item, Polygons
from queuesvc._sources.annotations.problems import Kind
from queuesvc._sources.annotations.readers.job import Job, read_text
from queuesvc._sources.annotations.readers.regions import bounds_of
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext
from queuesvc._storage.base import Missing

_MAX_CLASSES = 1_000_000
_MAX_KEYPOINTS = 10_000


class Settings(NamedTuple):
    classes: list[str] | None = None
    keypoint_shape: tuple[int, int] = (0, 0)
    flip_index: list[int] | None = None
    keypoint_names: tuple[str, ...] = ()


def read_yaml(context: ScanContext, location: str) -> JsonDict:
    """Only data is loaded, and `download` is never run."""
    import yaml

    try:
        document = yaml.safe_load(text := read_text(context, location))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{location!r}{line}: not valid YAML ({error.problem})") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{location!r} is not valid YAML ({error})") from None
    if not isinstance(document, dict):
        raise ConfigError(f"{location!r} must have keys such as `train`, `val` and `names`")
    # Classes called `no` or `010` stay text.
    if isinstance(document.get("names"), list | dict):
        document["names"] = yaml.load(text, yaml.BaseLoader).get("names", document["names"])
    return {str(key).lower(): value for key, value in document.items()}


def settings_of(document: JsonDict, where: str) -> Settings:
    shape, flip = document.get("kpt_shape") or [0, 0], document.get("flip_idx") or None
    if shape != [0, 0] and not (_are_whole(shape, _MAX_KEYPOINTS) and len(shape) == 2 and shape[1] in (2, 3)):
        raise ConfigError(f"{where!r}: kpt_shape must be the number of keypoints and then 2 or 3, not {shape!r}")
    count = shape[0]
    if flip and count and not (_are_whole(flip, count) and len(flip) == count and _undoes_itself(flip)):
        raise ConfigError(f"{where!r}: flip_idx must give each of the {count} keypoints a partner that has it too")
    skeletons = document.get("kpt_names")
    names = next(iter(skeletons.values()), ()) if isinstance(skeletons, dict) else skeletons
    names = tuple(map(str, names)) if isinstance(names, list) and len(names) == count else ()
    return Settings(_classes(document, where), (count, shape[1]), flip if count else None, names)


def _are_whole(values: Any, bound: int) -> bool:
    return isinstance(values, list) and all(type(value) is int and 0 <= value < bound for value in values)


def _undoes_itself(flip: list[int]) -> bool:
    return all(flip[partner] == own for own, partner in enumerate(flip))


def _classes(document: JsonDict, where: str) -> list[str]:
    names, count = document.get("names"), document.get("nc")
    if isinstance(names, dict):
        by_number = {str(key): name for key, name in names.items()}
        if by_number.keys() != set(map(str, range(len(names)))):
            raise ConfigError(f"{where!r}: the keys of `names` must be the numbers 0 to {len(names) - 1}")
        names = [by_number[str(number)] for number in range(len(names))]
    if names is None and _are_whole([count], _MAX_CLASSES):
        names = list(range(count or 0))
    if not isinstance(names, list) or any(isinstance(name, list | dict) for name in names):
        raise ConfigError(f"{where!r} needs `names`, a list of the classes, or `nc`, their number")
    if count is not None and str(count) != str(len(names)):
        raise ConfigError(f"{where!r}: nc is {count!r}, but there are {len(names)} names; correct one, or remove nc")
    return list(map(str, names))


def read_class_lists(context: ScanContext, files: list[str]) -> Settings:
    """labelImg keeps one in each folder, and lengthens it as classes are used."""
    lists = {file: list(filter(None, map(str.strip, read_text(context, file).splitlines()))) for file in files}
    if not lists:
        return Settings()
    longest = max(lists, key=lambda file: len(lists[file]))
    if others := [file for file, names in lists.items() if names != lists[longest][: len(names)]]:
        context.warn(f"the classes are named by {longest!r}, but {some(others)} gives the same numbers other names")
    return Settings(lists[longest])


def label_files(job: Job) -> list[str]:
    """That of each record, which need not exist."""

    @functools.cache
    def labels_of(folder: str) -> str:
        places = pairing.yolo_label_folders(folder)
        children = job.context.storage.at(folder).children
        filled = (place for place in places if any(name.endswith(".txt") for name in children(place + "/")))
        return next(filled, places[0])

    return [f"{labels_of(posixpath.dirname(picture))}/{pairing.stem_of(picture)}.txt" for picture in job.pictures]


def read_yolo(job: Job, settings: Settings, files: list[str]) -> None:
    """`files` has the label file of each record, which need not exist."""
    builder = job.builder
    builder.has_objects, builder.classes, builder.files = True, settings.classes, files
    builder.keypoint_count, builder.flip_index = settings.keypoint_shape[0], settings.flip_index
    builder.keypoint_names = list(settings.keypoint_names)
    builder.normalized[:] = True
    for record, (file, content) in enumerate(zip(files, job.read_each(files), strict=True)):
        if isinstance(content, Missing):
            builder.report(Kind.NOT_ANNOTATED, repr(job.pictures[record]), f"there is no {file!r}")
            continue
        try:
            lines = builder.text_of(content, repr(file)).splitlines()
        except ValueError as error:
            builder.fail(record, OBJECTS, repr(file), error)
            continue
        for number, line in enumerate(lines, 1):
            try:
                if fields := line.strip("\ufeff\x1a").partition("#")[0].split():
                    builder.add(record, _item(fields, number, settings))
            except ValueError as error:
                builder.fail(record, OBJECTS, f"{file!r}, line {number}", error)


def _item(fields: list[str], line: int, settings: Settings) -> Item:
    try:
        label, *numbers = map(float, fields)
    except ValueError:
        raise ValueError(f"a row must be numbers with spaces between, not {' '.join(fields)[:60]!r}") from None
    if not label.is_integer() or not math.isfinite(sum(numbers)):
        raise ValueError("a row must be a whole number for the class, and then finite numbers")
    count, width = settings.keypoint_shape
    if not count and len(numbers) >= 6 and len(numbers) % 2 == 0:
        polygon = Polygons(array.array("d", numbers), (len(numbers) // 2,))
        return Item(bounds_of(polygon), int(label), line, region=polygon)
    if len(numbers) != 4 + count * width:
        expected = f"kpt_shape asks for {5 + count * width}" if count else "a box has 5, and a pose needs kpt_shape"
        raise ValueError(f"the row has {len(fields)} fields, but {expected}")
    (x, y, w, h), points = numbers[:4], numbers[4:]
    if width == 2:
        pairs = zip(points[::2], points[1::2], strict=True)
        points = [value for px, py in pairs for value in (px, py, px >= 0 and py >= 0)]
    return Item((x - w / 2, y - h / 2, x + w / 2, y + h / 2), int(label), line, keypoints=points or None)
