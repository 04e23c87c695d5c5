"""Files of fixed-length records, each with raw pixels and perhaps a label."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._formats.fixed_length import Framing
from queuesvc._sources.format import Table
from queuesvc._sources.formats import pixel_layout, rows
from queuesvc._sources.formats.record_files import by_split
from queuesvc._sources.scan_context import ScanContext

_LABEL_BYTES = (0, 1, 2, 4, 8)
_EXTENSIONS = (".bin", ".dat", ".raw")


@dataclass(frozen=True)
class Layout:
    framing: Framing
    shape: pixel_layout.Shape
    planar: bool
    dtype: np.dtype[Any]
    image_offset: int
    label_offset: int
    label_dtype: np.dtype[Any] | None

    def records(self, context: ScanContext, name: str) -> rows.FileRecords:
        shard = context.add_shard(name, mapped=True)
        count = self.framing.exact_count(shard.size, shard.location)
        start, hop = self.framing.offset(0), self.framing.hop
        if not count:
            context.warn(f"{name!r} holds no records")
        sides, strides = (count, math.prod(self.shape)), (hop, self.dtype.itemsize)
        images = rows.StoredArray(shard.number, start + self.image_offset, self.dtype.str, sides, strides)
        if self.label_dtype is None:
            return rows.FileRecords(name, images, None)
        labels = rows.StoredArray(shard.number, start + self.label_offset, self.label_dtype.str, (count,), (hop,))
        return rows.FileRecords(name, images, labels.view(context.shards))


class FixedLengthFormat(rows.RowsFormat):
    name = "fixed_length"
    options = (
        pixel_layout.SHAPE_OPTIONS
        | pixel_layout.DTYPE_OPTION
        | {
            "record_bytes": "the length of a fixed-length record; default: its label and its pixels",
            "header_bytes": "bytes before a file's first record",
            "footer_bytes": "bytes after a file's last record",
            "hop_bytes": "from one record's start to the next one's; default: record_bytes",
            "label_bytes": "the length of a record's label: 0, 1, 2, 4 or 8; default: what the pixels leave",
            "label_offset": "where the label starts in a record; default: 0",
            "image_offset": "where the pixels start in a record; default: after a label that comes first",
            "little_endian": "the byte order of a record's label and pixels; default: true",
        }
    )

    def select(self, context: ScanContext) -> list[str]:
        if not context.options.keys() & {"record_bytes", "label_bytes"}:
            return []
        return [name for name in context.files if name.lower().endswith(_EXTENSIONS)] or list(context.files)

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        layout = _layout(context)
        return {
            split: rows.table(context, [layout.records(context, name) for name in names], (layout.shape, layout.planar))
            for split, names in by_split(context, files).items()
            if names
        }


def _layout(context: ScanContext) -> Layout:
    shape = pixel_layout.shape_option(context)
    record_bytes, label_bytes = context.option("record_bytes", int), context.option("label_bytes", int)
    if shape is None or (record_bytes is None and label_bytes is None):
        raise ConfigError(
            f"the fixed-length records of {context.location!r} need shape, and record_bytes or label_bytes"
        )
    order: Any = ">" if context.option("little_endian", bool) is False else "<"
    dtype = pixel_layout.dtype_option(context).newbyteorder(order)
    image_bytes = math.prod(shape) * dtype.itemsize
    if label_bytes is None:
        label_bytes = (record_bytes or 0) - image_bytes
    if label_bytes not in _LABEL_BYTES:
        raise ConfigError(
            f"a label cannot have {label_bytes} bytes (the pixels take {image_bytes}); "
            f"check shape, dtype and record_bytes, or set label_bytes to one of {_LABEL_BYTES}"
        )
    spacing = {key: context.option(key, int) or 0 for key in ("header_bytes", "footer_bytes", "hop_bytes")}
    framing = Framing(label_bytes + image_bytes if record_bytes is None else record_bytes, **spacing)
    image_offset, label_offset = _offsets(context, framing.record_bytes, image_bytes, label_bytes)
    sign = "u" if label_bytes < 4 else "i"
    label_dtype = np.dtype(f"{order}{sign}{label_bytes}") if label_bytes else None
    planar = bool(pixel_layout.planar_option(context))
    return Layout(framing, shape, planar, dtype, image_offset, label_offset, label_dtype)


def _offsets(context: ScanContext, record_bytes: int, image_bytes: int, label_bytes: int) -> tuple[int, int]:
    label = context.option("label_offset", int) or 0
    image = context.option("image_offset", int)
    if image is None:
        image = 0 if label >= image_bytes else label + label_bytes
    overlap = label_bytes and label < image + image_bytes and image < label + label_bytes
    if overlap or min(image, label) < 0 or max(image + image_bytes, label + label_bytes) > record_bytes:
        raise ConfigError(
            f"pixels of {image_bytes} bytes at {image} and a label of {label_bytes} at {label} do not fit apart in a "
            f"record of {record_bytes}; check image_offset, label_offset and record_bytes"
        )
    return image, label
