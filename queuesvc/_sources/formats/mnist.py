"""MNIST and its look-alikes: pairs of IDX files, plain or gzipped."""

import posixpath
import re
from collections.abc import Iterator
from typing import BinaryIO

from queuesvc._base.errors import ConfigError
from queuesvc._formats import idx
from queuesvc._formats.streams import Inflated, chunks, damaged, sniff_compression
from queuesvc._sources.format import Table
from queuesvc._sources.formats import rows
from queuesvc._sources.formats.pixel_layout import SHAPE_OPTIONS
from queuesvc._sources.formats.record_files import beside
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext
from queuesvc._sources.splits import split_of_file

_NAME = re.compile(r"(?:.*/)?([^/]*?)(images|labels)[-._](?:idx\d?(?:[-._][a-z]+)?|ubyte)(?:\.gz)?", re.IGNORECASE)


def _stem(name: str, role: str) -> str | None:
    """What comes before `images` or `labels` in a file's name, if it has that role."""
    match = _NAME.fullmatch(name)
    return match[1].lower() if match and match[2].lower() == role else None


class MnistFormat(rows.RowsFormat):
    name = "mnist"
    options = SHAPE_OPTIONS
    default_recipe = "mnist"

    def select(self, context: ScanContext) -> list[str]:
        return [name for name in context.files if _stem(name, "images") is not None]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        splits: dict[str, list[str]] = {}
        for name in files:
            splits.setdefault(split_of_file(name) or "train", []).append(name)
        return {
            split: rows.table(context, [_records(context, _without_duplicates(context, names))])
            for split, names in splits.items()
        }


def _without_duplicates(context: ScanContext, names: list[str]) -> str:
    """Downloads often hold a file twice: gzipped and not, or again in a folder of its own."""
    best = min(names, key=lambda name: (name.count("/"), name.lower().endswith(".gz")))
    for name in names:
        elsewhere = name.count("/") == best.count("/") and posixpath.dirname(name) != posixpath.dirname(best)
        if elsewhere or _stem(name, "images") != _stem(best, "images"):
            raise ConfigError(
                f"{context.location!r} holds several IDX datasets, {some([best, name])}; "
                "give the folder of one, or a pattern that matches its files alone"
            )
        if name != best:
            context.ignore(name, "another copy of a file")
    return best


def _records(context: ScanContext, name: str) -> rows.FileRecords:
    images = _array(context, name)
    if len(images.shape) < 2:
        raise damaged(context.root + name, 0, "wrong magic number: it is that of a file of labels, not of images")
    stem = _stem(name, "images")

    def holds_its_labels(other: str) -> bool:
        return stem is not None and _stem(other, "labels") == stem

    found = list(filter(holds_its_labels, beside(context, name))) or list(filter(holds_its_labels, context.files))
    if not found:
        context.warn(f"there is no file of labels for {name!r}, so its labels are -1")
        return rows.FileRecords(name, images, None)
    chosen = _without_duplicates(context, found)
    labels = _array(context, chosen)
    if len(labels.shape) > 2:
        raise damaged(context.root + chosen, 0, "wrong magic number: it is that of a file of images, not of labels")
    if labels.shape[0] != images.shape[0]:
        problem = f"it has {labels.shape[0]} labels, but {name!r} has {images.shape[0]} images"
        raise damaged(context.root + chosen, 4, problem)
    return rows.FileRecords(name, images, labels.view(context.shards))


def _array(context: ScanContext, name: str) -> rows.StoredArray:
    def inflate(file: BinaryIO) -> Iterator[bytes]:
        """Stops as soon as there is more than the header promises."""
        left = idx.read_header(Inflated(file, "GZIP", name), name).end
        file.seek(0)
        for chunk in chunks(Inflated(file, "GZIP", name)):
            yield chunk
            if (left := left - len(chunk)) < 0:
                return

    # Browsers unpack a download and leave its name, so the first bytes decide.
    gzipped = sniff_compression(context.open(name).read(0, 4)) == "GZIP"
    shard = context.add_shard(name, inflate if gzipped else None, mapped=True)
    header = idx.read_header(shard.open(), shard.location)
    header.check_size(shard.size, shard.location)
    return rows.StoredArray.from_header(header, shard)
