"""Which indexes that release 0.1.0 saved can be served as they are.

That release misread some layouts, and its index does not say so. One is accepted only if it shows none of the signs of
those layouts. Any other source is indexed again, and keeps its fingerprint if it was read right.
"""

import posixpath
import re

import numpy as np

from queuesvc._base.types import JsonDict
from queuesvc._sources import splits
from queuesvc._sources.annotations import pairing
from queuesvc._sources.format import Table
from queuesvc._sources.formats.webdataset.members import JSON_PREFIX, as_number
from queuesvc._sources.index.columns import Texts

VERSION = "0.1.0"

_HARMLESS_WARNING = "every label is -1"
_RECORD_FILES = ("mnist", "cifar10", "cifar100", "arrays", "fixed_length", "tfrecord", "parquet", "webdataset")
_IGNORED_IMAGES = re.compile(rb"\.(avif|jp[2cfx]|j2[ck]|mpo|hei[cf]|hif)", re.IGNORECASE)


def ignored_some_of(images: Texts) -> bool:
    """Whether these file names include formats that the release did not list as images."""
    return bool(_IGNORED_IMAGES.search(images.data.data))


def was_read_right(index: JsonDict) -> bool:
    # Side files and pictures in newer formats were ignored, with a warning.
    if not all(warning.startswith(_HARMLESS_WARNING) for warning in index["warnings"]):
        return False
    tables = {name: Table(**split["table"]) for name, split in index["splits"].items()}
    if index["format"] == "folder":
        return tables.keys() <= splits.CERTAIN.keys() and all(map(_is_tidy_class_folder, tables.values()))
    if index["format"] not in _RECORD_FILES or not _has_plain_file_names(index):
        return False
    if index["format"] == "webdataset" and not all(map(_has_plain_members, tables.values())):
        return False
    return not any(map(_has_numbers_as_text, tables.values()))


def _is_tidy_class_folder(table: Table) -> bool:
    one_folder_each = np.count_nonzero(table.keys.data == ord("/")) == len(table.keys)
    named_by_numbers = any(map(str.isdigit, table.classes))  # as img2dataset's folders are
    has_classes = len(table.classes) > 1 and np.min(np.asarray(table.labels)) >= 0 and not named_by_numbers
    if any(map(pairing.names_masks, table.classes)) or any(map(pairing.has_mask_suffix, next(table.keys.chunks()))):
        return False
    return bool(one_folder_each and has_classes) and not any(map(splits.splits_in, table.classes))


def _has_plain_file_names(index: JsonDict) -> bool:
    """No Hive columns, no scratch folders, and the same splits as the names give today."""
    root = posixpath.dirname(index["anchor"]) + "/"
    names = [location.removeprefix(root) for location, *_ in index["shards"]]
    if any("=" in name or "/_" in "/" + name for name in names):
        return False
    variants = {(split, splits.variant_of_file(name)) for name, split in splits.splits_of_files(names).items()}
    found = {split for split, _ in variants}
    if found == {None}:
        return True
    return len(variants) == len(found) and (len(found) == 1 or found == index["splits"].keys())


def _has_plain_members(table: Table) -> bool:
    """Records have members besides their pictures, and no stem was cut at a dot."""
    has_members = bool(table.columns) or np.min(np.asarray(table.labels)) >= 0
    return bool(has_members) and not any("." in name and not name.startswith(JSON_PREFIX) for name in table.columns)


def _has_numbers_as_text(table: Table) -> bool:
    """A missing value turned numbers into text, or into class names."""
    for column in table.columns.values():
        if isinstance(column, Texts):
            filled = np.diff(column.offsets) > 0
            if not filled.all() and _is_number(column[int(filled.argmax())]):
                return True
    return any(map(_is_number, table.classes))


def _is_number(text: str) -> bool:
    return text in ("nan", "inf", "-inf") or not isinstance(as_number(text), str)
