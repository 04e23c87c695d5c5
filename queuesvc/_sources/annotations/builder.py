"""Collects what the readers find, in any order, and packs it into arrays in the order of the records."""

import array
import hashlib
import json
import math
import re
import struct
import unicodedata
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.annotations.base import BOXES, CAPTION, KEYPOINTS, MASKS, SEGMENTATION, Rle, Summary
from queuesvc._sources.annotations.problems import Kind, Problem, reach_outside, show_box
from queuesvc._sources.index.columns import Texts

OBJECTS, CLASS_MASKS, OBJECT_MASKS, CAPTIONS = "objects", "class_masks", "object_masks", "captions"
"""What a record can have. Each fails on its own."""

_MAX_LABEL = 2**31 - 1
_ROW = struct.Struct("4d10q")
"""An object's box, then its record, label, id, crowd, line and row of keypoints, and four numbers for its region."""
_SIDES = {"left": "right", "right": "left", "l": "r", "r": "l"}
_SIDE = re.compile(r"left|right|^[lr](?=[_\- ])|(?<=[_\- ])[lr]$")


@dataclass(slots=True)
class Polygons:
    coordinates: "array.array[float]"
    """x and y of every point of every polygon."""
    lengths: Sequence[int]
    """The number of points in each polygon."""


class Item(NamedTuple):
    """One object."""

    box: Sequence[float]
    label: int | str
    """A name gets its number once all are known."""
    line: int = 0
    """In the record's file. Without one, messages give the id."""
    id: int | None = None
    """By default its place in the record."""
    crowd: bool = False
    region: Polygons | Rle | None = None
    keypoints: Sequence[float] | None = None
    """x, y and visibility of each."""


class MaskFile(NamedTuple):
    location: str
    length: int
    content: bytes = b""
    """Of a mask that is no file of its own. `location` then only names it in messages."""


def place_of(file: str, line: int, id: int) -> str:
    return f"{file!r}, line {line}" if line else f"{file!r}, annotation {id}"


class Builder:
    def __init__(self, size: int) -> None:
        self.size = size
        self.has_objects = False
        self.classes: list[str] | None = None
        """Names for labels that are numbers."""
        self.names: set[str] = set()
        """Labels that are names, in any split."""
        self.category_ids: list[int] = []
        self.keypoint_count = 0
        self.keypoint_names: list[str] = []
        self.flip_index: list[int] | None = None
        self.files = [""] * size
        """Where each record's objects are written."""
        self.sizes = np.zeros((size, 2), np.int32)
        self.normalized = np.zeros(size, bool)
        self.masks: dict[str, dict[int, MaskFile]] = {CLASS_MASKS: {}, OBJECT_MASKS: {}}
        self.captions: dict[int, list[str]] = {}
        self.caption_field: str | None = None
        """The field of a source whose index holds its captions already. `captions` has any that it lacks."""
        self.problems: list[Problem] = []
        self._faults: dict[str, dict[int, str]] = {}
        self._counts = [0] * size
        self._codes: dict[str, int] = {}
        self._rows = bytearray()
        self._points, self._keypoints = array.array("d"), array.array("d")
        self._polygon_ends = array.array("q", [0])
        self._runs = array.array("I")

    def add(self, record: int, item: Item) -> None:
        """Raises `ValueError` if it has a value that cannot be served."""
        box, label, line, id, crowd, region, keypoints = item
        if len(box) != 4 or not math.isfinite(sum(box)):
            raise ValueError(f"a box must be four finite numbers, not {list(box)}")
        if id is None:
            id = self._counts[record]
        elif not -(2**63) <= id < 2**63:
            raise ValueError(f"the id {id} does not fit 64 bits")
        if isinstance(label, str):
            label = -1 - self._codes.setdefault(label, len(self._codes))
        elif not 0 <= label <= _MAX_LABEL:
            raise ValueError(f"a class must be a whole number, 0 or more, not {label}")
        keypoint_row = -1 if keypoints is None else self._add_keypoints(keypoints)
        self._rows += _ROW.pack(*box, record, label, id, crowd, line, keypoint_row, *self._add_region(region))
        self._counts[record] += 1

    def _add_keypoints(self, keypoints: Sequence[float]) -> int:
        width, start = 3 * self.keypoint_count, len(self._keypoints)
        if len(keypoints) > width:
            raise ValueError(f"it has {len(keypoints) // 3} keypoints, and others {self.keypoint_count}")
        self._keypoints.extend(keypoints)
        self._keypoints.extend([0] * (width - len(keypoints)))
        return start // width if width else -1

    def _add_region(self, region: Polygons | Rle | None) -> tuple[int, int, int, int]:
        """Its first run or polygon, the one after its last, and the height and width of run lengths."""
        if isinstance(region, Rle):
            start = len(self._runs)
            self._runs.frombytes(region.counts.astype(np.uint32).tobytes())
            return start, len(self._runs), region.height, region.width
        ends = self._polygon_ends
        start = len(ends) - 1
        if region is not None:
            self._points += region.coordinates
            for length in region.lengths:
                ends.append(ends[-1] + length)
        return start, len(ends) - 1, 0, 0

    def add_captions(self, record: int, captions: list[str], place: str) -> None:
        if not all(map(str.strip, captions)):
            self.report(Kind.EMPTY_CAPTION, place, "it has no text")
        # JSON can hold half of a surrogate pair, which no encoding can.
        self.captions.setdefault(record, []).extend(text.encode(errors="replace").decode() for text in captions)

    def text_of(self, content: bytes | BadRecord, place: str) -> str:
        """Of a file about one picture. Raises `ValueError`."""
        if isinstance(content, BadRecord):
            raise ValueError(content)
        advice = "if it is cut, or in another encoding, its text is garbled; save it as UTF-8"
        return decode_text(content, "the file", lambda _: self.report(Kind.NOT_UTF_8, place, advice))

    def report(self, kind: Kind, place: str, detail: str) -> None:
        self.problems.append(Problem(kind, place, detail))

    def fail(self, record: int, part: str, place: str, reason: object) -> None:
        """Makes this a bad record for the streams that need this part of it."""
        self._faults.setdefault(part, {}).setdefault(record, f"{place}: {reason}")
        self.report(Kind.UNREADABLE, place, str(reason))

    def finish(self, keys: Texts, mask_values: object) -> JsonDict:
        """The content of an `AnnotationTable`."""
        objects = self._objects() if self.has_objects else {}
        masks = {part: self._masks(part, keys) for part, files in self.masks.items() if files}
        captions = self._captions(keys) if self.captions else {}
        faults = {part: Texts.of(found.get(i, "") for i in range(self.size)) for part, found in self._faults.items()}
        has_regions = bool(len(self._runs) or len(self._points))
        offered = {
            BOXES: self.has_objects,
            MASKS: has_regions or (self.has_objects and OBJECT_MASKS in masks),
            KEYPOINTS: self.has_objects and self.keypoint_count,
            SEGMENTATION: has_regions or CLASS_MASKS in masks,
            CAPTION: captions or self.caption_field or CAPTIONS in faults,
        }
        facts: JsonDict = {
            "targets": [target for target, is_offered in offered.items() if is_offered],
            "object_classes": self.classes or [],
            "category_ids": self.category_ids,
            "keypoint_count": self.keypoint_count,
            "keypoint_names": self.keypoint_names,
            "flip_pairs": self._flip_pairs(),
            "has_class_masks": CLASS_MASKS in masks,
            "has_object_masks": OBJECT_MASKS in masks and not has_regions,
        }
        settings = [facts, mask_values, self.caption_field, {part: sorted(rows) for part, rows in self._faults.items()}]
        fingerprint = _fingerprint(settings, [objects, *masks.values(), captions])
        painted = 1 + max(len(self.classes or ()), int(objects["labels"].max()) + 1) if has_regions else None
        summary = Summary(fingerprint=fingerprint, segmentation_classes=painted, **facts)
        return {
            "summary": asdict(summary),
            OBJECTS: objects,
            "masks": masks,
            "mask_values": mask_values,
            CAPTIONS: captions,
            "caption_field": self.caption_field,
            "faults": faults,
            "problems": Texts.of(json.dumps([kind.name, place, detail]) for kind, place, detail in self.problems),
        }

    def _objects(self) -> JsonDict:
        packed = np.frombuffer(self._rows, np.int64).reshape(-1, _ROW.size // 8)
        boxes, rows = np.split(packed[np.argsort(packed[:, 4], kind="stable")], [4], axis=1)
        objects: JsonDict = {
            "starts": np.concatenate([[0], np.cumsum(self._counts)]),
            "sizes": self.sizes,
            "normalized": self.normalized,
            "files": Texts.of(self.files),
            "boxes": boxes.copy().view(np.float64),
            "labels": self._labels(rows[:, 1]),
            "ids": rows[:, 2].copy(),
            "crowd": rows[:, 3].astype(bool),
            "lines": rows[:, 4].astype(np.int32),
            "keypoint_rows": rows[:, 5].astype(np.int32),
            "keypoints": np.frombuffer(self._keypoints, np.float64).reshape(-1, max(self.keypoint_count, 1), 3),
            "regions": rows[:, 6:].copy(),
            "points": np.frombuffer(self._points, np.float64).reshape(-1, 2),
            "polygon_ends": np.frombuffer(self._polygon_ends, np.int64),
            "runs": np.frombuffer(self._runs, np.uint32),
        }
        self._report_objects(objects, rows[:, 0])
        return objects

    def _labels(self, labels: Array) -> Array:
        """Names stand as negative codes until here."""
        if self._codes or self.names:
            # macOS composes accents differently, and one class must not become two.
            composed = {name: unicodedata.normalize("NFC", name) for name in self.names.union(self._codes)}
            self.classes = sorted(set(composed.values()))
            numbers = {name: number for number, name in enumerate(self.classes)}
            named = labels < 0
            labels[named] = np.array([numbers[composed[name]] for name in self._codes], np.int64)[-1 - labels[named]]
        return labels.astype(np.int32)

    def _report_objects(self, objects: JsonDict, records: Array) -> None:
        boxes, labels, regions = objects["boxes"], objects["labels"], objects["regions"]
        sizes, normalized = self.sizes[records], self.normalized[records]
        # The stated size may be the stored one, of a picture that is turned by EXIF. Boxes then belong to it too.
        outside = np.where(normalized, reach_outside(boxes, None), sizes.all(axis=1) & reach_outside(boxes, sizes))
        lacks_region = regions[:, 0] == regions[:, 1]
        shorter_side = (boxes[:, 2:] - boxes[:, :2]).min(axis=1)
        found = {
            Kind.BOX_OUTSIDE: outside,
            Kind.BOX_WITHOUT_AREA: shorter_side <= 0,
            Kind.THIN_BOX: ~normalized & (shorter_side > 0) & (shorter_side < 0.999),
            Kind.UNKNOWN_CLASS: labels >= (_MAX_LABEL if self.classes is None else len(self.classes)),
            Kind.MISSING_REGION: lacks_region & (not lacks_region.all()),
        }
        for kind, has_problem in found.items():
            for row in np.flatnonzero(has_problem).tolist():
                detail = show_box(boxes[row])
                if kind is Kind.UNKNOWN_CLASS:
                    detail = f"the class is {labels[row]}, and there are {len(self.classes or ())}, counted from 0"
                self.report(
                    kind, place_of(self.files[records[row]], objects["lines"][row], objects["ids"][row]), detail
                )

    def _masks(self, part: str, keys: Texts) -> JsonDict:
        found, absent = self.masks[part], MaskFile("", 0)
        files = [found.get(record, absent) for record in range(self.size)]
        if part == CLASS_MASKS or not self.masks[CLASS_MASKS]:
            self._report_absent(Kind.MISSING_MASK, part, found, keys, "no mask goes with it")
        return {
            "files": Texts.of(file.location for file in files),
            "lengths": np.array([file.length for file in files], np.int64),
            "starts": np.cumsum([0, *(len(file.content) for file in files)]),
            "content": np.frombuffer(b"".join(file.content for file in files), np.uint8),
        }

    def _captions(self, keys: Texts) -> JsonDict:
        if not self.caption_field:
            self._report_absent(Kind.MISSING_CAPTION, CAPTIONS, self.captions, keys, "no caption goes with it")
        lists = [self.captions.get(record, ()) for record in range(self.size)]
        texts = Texts.of(text for captions in lists for text in captions)
        return {"starts": np.cumsum([0, *map(len, lists)]), "texts": texts}

    def _report_absent(self, kind: Kind, part: str, present: Container[int], keys: Texts, why: str) -> None:
        for record in range(self.size):
            if record not in present and record not in self._faults.get(part, ()):
                self.report(kind, repr(keys[record]), why)

    def _flip_pairs(self) -> list[list[int]] | None:
        partners = self.flip_index
        if partners is None:
            names = [name.lower() for name in self.keypoint_names]
            mirrored = [_SIDE.sub(lambda side: _SIDES[side[0]], name) for name in names]
            partners = [names.index(name) if name in names else own for own, name in enumerate(mirrored)]
            if partners == list(range(len(names))):
                return None
        return [[own, partner] for own, partner in enumerate(partners) if own < partner]


def _fingerprint(settings: object, parts: list[JsonDict]) -> str:
    """Of what is served, and not of where it is written. Saved stream states hold it, so it never changes."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for part in parts:
        for name in sorted(part.keys() - {"files", "lines"}):
            column = part[name]
            for values in (column.offsets, column.data) if isinstance(column, Texts) else (column,):
                digest.update(f"{name}{values.shape}".encode())
                digest.update(
                    np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
                )
    return digest.hexdigest()[:32]
