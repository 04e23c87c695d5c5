"""The `objects` of Hugging Face's datasets: a table of lists, or a list of tables, in each row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._sources.annotations.builder import OBJECTS, Item
from queuesvc._sources.annotations.problems import reach_outside
from queuesvc._sources.annotations.readers.job import Job
from queuesvc._sources.annotations.readers.regions import parse_region

BOX_KEYS = ("bbox", "bboxes", "box", "boxes")
LABEL_KEYS = ("category", "categories", "label", "labels", "category_id", "class", "classes", "class_id", "name")
_ID_KEYS = ("id", "bbox_id", "ids")
_CROWD_KEYS = ("iscrowd", "is_crowd", "difficult")
_MAX_FRACTION = 1.01
_MIN_BOXES_AS_EVIDENCE = 20


class Row(NamedTuple):
    record: int
    file: str
    line: int
    objects: Any
    size: tuple[Any, Any] = (None, None)
    """The height and width that the row states."""


def add_objects(job: Job, rows: Sequence[Row], form: str | None = None) -> None:
    """All rows at once, since only all boxes together tell whether they are fractions."""
    builder = job.builder
    builder.has_objects = True
    parsed: list[tuple[Row, str, list[Item]]] = []
    for row in rows:
        builder.files[row.record] = row.file
        if all(isinstance(side, int | float) and 0 < side < 2**31 and not side % 1 for side in row.size):
            builder.sizes[row.record] = row.size
        place = f"{row.file!r}, line {row.line}" if row.line else repr(row.file)
        try:
            parsed.append((row, place, [_item(entry, row.line) for entry in entries_of(row.objects)]))
        except ValueError as error:
            builder.fail(row.record, OBJECTS, place, error)
    if len({isinstance(item.label, str) for _, _, items in parsed for item in items}) > 1:
        raise ConfigError(f"the classes in {rows[0].file!r} are names in some rows and numbers in others")
    boxes = np.array([item.box for _, _, items in parsed for item in items]).reshape(-1, 4)
    sizes = builder.sizes[[row.record for row, _, items in parsed for _ in items]]
    is_normalized = bool(len(boxes) and boxes.max() <= _MAX_FRACTION and (boxes % 1).any())
    form = form or job.context.options.get("box_format") or _stored_format(job, boxes, None if is_normalized else sizes)
    for row, place, items in parsed:
        builder.normalized[row.record] = is_normalized
        try:
            for item in items:
                builder.add(row.record, item._replace(box=_corners(item.box, form)))
        except ValueError as error:
            builder.fail(row.record, OBJECTS, place, error)


def entries_of(objects: Any) -> list[JsonDict]:
    """One table for each object. Raises `ValueError`."""
    if isinstance(objects, dict):
        columns = {key: values for key, values in objects.items() if isinstance(values, list)}
        boxes = _first(columns, BOX_KEYS)
        if boxes is None and any(objects.values()):
            raise ValueError(f"`objects` has no `bbox`, only {sorted(objects)}")
        if (labels := _first(columns, LABEL_KEYS)) is not None and len(labels) != len(boxes or ()):
            raise ValueError(f"`objects` has {len(boxes or ())} boxes but {len(labels)} classes")
        columns = {key: values for key, values in columns.items() if len(values) == len(boxes or ())}
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if objects is None or (isinstance(objects, list) and all(isinstance(entry, dict) for entry in objects)):
        return objects or []
    raise ValueError('`objects` must look like {"bbox": [[x, y, w, h]], "category": [0]}')


def names_in(objects: Any) -> set[str]:
    """The classes that a row gives by name."""
    try:
        labels = [_first(entry, LABEL_KEYS) for entry in entries_of(objects)]
    except ValueError:
        return set()
    return {label for label in labels if isinstance(label, str)}


def _first(entry: JsonDict, keys: tuple[str, ...]) -> Any:
    return next((entry[key] for key in keys if entry.get(key) is not None), None)


def _item(entry: JsonDict, line: int) -> Item:
    box, label, id = _first(entry, BOX_KEYS), _first(entry, LABEL_KEYS), _first(entry, _ID_KEYS)
    if not isinstance(box, list) or len(box) != 4 or not all(isinstance(value, int | float) for value in box):
        raise ValueError(f"a box must be four numbers, not {box!r}")
    if label is None or (isinstance(label, float) and label.is_integer()):
        label = int(label or 0)
    if not isinstance(label, int | str) or label == "":
        raise ValueError(f"a class must be a name or a whole number, not {label!r}")
    crowd, region = bool(_first(entry, _CROWD_KEYS)), parse_region(entry.get("segmentation"))
    return Item(box, label, line, id if isinstance(id, int) else None, crowd, region)


def _corners(box: Any, form: str) -> Any:
    a, b, c, d = box
    if form == "cxcywh":
        return a - c / 2, b - d / 2, a + c / 2, b + d / 2
    return (a, b, a + c, b + d) if form == "xywh" else (a, b, c, d)


def _stored_format(job: Job, boxes: Any, sizes: Any) -> str:
    """COCO's form, which Hugging Face documents, unless the numbers speak against it."""
    known = np.ones(len(boxes), bool) if sizes is None else sizes.all(axis=1)
    sizes = None if sizes is None else sizes[known]

    def share_outside(form: str) -> float:
        corners = np.column_stack(_corners(boxes[known].T, form))
        return float(reach_outside(corners, sizes).mean()) if known.any() else 0.0

    could_be_corners = len(boxes) > 0 and (boxes[:, 2:] >= boxes[:, :2]).all()
    others = ["xyxy"] * bool(could_be_corners) + ["cxcywh"]
    fitting = [form for form in others if share_outside(form) == 0]
    if (share_outside("xywh") > 0.1 and fitting) or (could_be_corners and len(boxes) >= _MIN_BOXES_AS_EVIDENCE):
        raise ConfigError(
            f"the boxes of {job.context.location!r} look like {(fitting or others)[0]!r} rather than the usual "
            "'xywh'; set box_format to the form that they are stored in"
        )
    if could_be_corners:
        job.context.warn("the boxes are read as x, y, width and height; if they are corners, set box_format = 'xyxy'")
    return "xywh"
