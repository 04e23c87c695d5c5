"""A dataset's annotations, as views of the packed arrays that every process maps."""

import itertools
import json
from typing import cast

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.annotations.base import FastPath, Objects, Region, Rle, Summary
from queuesvc._sources.annotations.builder import CAPTIONS, CLASS_MASKS, OBJECT_MASKS, OBJECTS, place_of
from queuesvc._sources.annotations.mask_decoding import MaskDecoder
from queuesvc._sources.annotations.problems import Kind, Problem
from queuesvc._sources.format import Access
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.index.fields import StoredFields


class AnnotationTable:
    """Implements `Annotations`."""

    def __init__(self, content: JsonDict, access: Access, fields: StoredFields | None) -> None:
        self.summary = Summary(**content["summary"])
        self._content, self._access, self._fields = content, access, fields
        self._objects: JsonDict = content[OBJECTS]
        self._decoders = {
            CLASS_MASKS: MaskDecoder(content["mask_values"], access.limits),
            OBJECT_MASKS: MaskDecoder(None, access.limits),
        }

    def objects(self, index: int, regions: bool = False) -> Objects:
        self._raise_fault(OBJECTS, index)
        table = self._objects
        if not table:
            raise BadRecord("it has no objects")
        rows = slice(*table["starts"][index : index + 2].tolist())
        height, width = table["sizes"][index].tolist()
        has_regions = regions and bool(len(table["points"]) or len(table["runs"]))
        return Objects(
            table["boxes"][rows],
            table["labels"][rows],
            table["crowd"][rows],
            table["ids"][rows],
            self._keypoints(table["keypoint_rows"][rows]) if self.summary.keypoint_count else None,
            [self._region(*row) for row in table["regions"][rows].tolist()] if has_regions else None,
            bool(table["normalized"][index]),
            (height, width) if height and width else None,
        )

    def _keypoints(self, rows: Array) -> Array:
        keypoints = np.zeros((len(rows), self.summary.keypoint_count, 3))
        keypoints[rows >= 0] = self._objects["keypoints"][rows[rows >= 0]]
        return keypoints

    def _region(self, start: int, stop: int, height: int, width: int) -> Region:
        if height:
            return Rle(self._objects["runs"][start:stop], height, width)
        ends = self._objects["polygon_ends"][start : stop + 1].tolist()
        return [self._objects["points"][first:last] for first, last in itertools.pairwise(ends)]

    def captions(self, index: int) -> list[str]:
        self._raise_fault(CAPTIONS, index)
        table, name = self._content[CAPTIONS], self._content["caption_field"]
        start, stop = table["starts"][index : index + 2].tolist() if table else (0, 0)
        if start < stop:
            return [table["texts"][row] for row in range(start, stop)]
        cell = self._fields.cells(np.array([index]))[0].get(name) if self._fields and name else None
        if texts := [text for text in (cell if isinstance(cell, list) else [cell]) if isinstance(text, str)]:
            return texts
        raise BadRecord(f"it has no caption in {name!r}" if name else "it has no caption")

    def first_captions(self, size: int) -> Texts:
        """Of each record, with an empty text for one that has none."""

        def first(index: int) -> str:
            try:
                return self.captions(index)[0]
            except BadRecord:
                return ""

        fields, name = self._fields, self._content["caption_field"]
        is_whole_column = fields and name in fields.types and not self._content[CAPTIONS]
        if fields and is_whole_column and fields.types[name].max_count == 1:
            return cast(Texts, fields.column(name))
        return Texts.of(map(first, range(size)))

    def class_mask(self, index: int, fast_path: FastPath | None = None) -> Array:
        return self._mask(CLASS_MASKS, index, fast_path)

    def object_mask(self, index: int, fast_path: FastPath | None = None) -> Array:
        return self._mask(OBJECT_MASKS, index, fast_path)

    def _mask(self, part: str, index: int, fast_path: FastPath | None) -> Array:
        self._raise_fault(part, index)
        if not (file := self.mask_file(part, index)):
            raise BadRecord("it has no mask")
        table = self._content["masks"][part]
        start, stop = table["starts"][index : index + 2].tolist()
        try:
            if start < stop:
                data = table["content"][start:stop].tobytes()
            else:
                data = self._access.storage.at(file).read(file, self._access.limits.max_image_bytes)[0]
            return self._decoders[part].decode(data, fast_path)
        except BadRecord as error:
            raise BadRecord(f"its mask {file!r} cannot be used: {error}") from None

    def _raise_fault(self, part: str, index: int) -> None:
        if (faults := self._content["faults"].get(part)) and (reason := faults[index]):
            raise BadRecord(f"its annotation cannot be read: {reason}")

    # For reports.

    @property
    def object_count(self) -> int:
        return len(self._objects.get("boxes", ()))

    @property
    def has_caption_field(self) -> bool:
        """Whether captions are read from the source's index, where no reader has looked at them."""
        return bool(self._content["caption_field"])

    def mask_file(self, part: str, index: int) -> str:
        """Empty if the record has no such mask."""
        table = self._content["masks"].get(part)
        return table["files"][index] if table else ""

    def object_file(self, index: int) -> str:
        return str(self._objects["files"][index])

    def object_place(self, index: int, number: int) -> str:
        row = self._objects["starts"][index] + number
        return place_of(self.object_file(index), self._objects["lines"][row], self._objects["ids"][row])

    def problems(self) -> list[Problem]:
        """Those that showed without a picture being decoded."""
        return [Problem(Kind[kind], *rest) for kind, *rest in map(json.loads, self._content["problems"])]

    @property
    def warnings(self) -> list[str]:
        return list(self._content["warnings"])
