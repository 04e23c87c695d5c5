"""Recognises Arrow files, and the folders that Hugging Face's `save_to_disk` makes of them.

A saved dataset has `state.json`, which lists its files. Several splits are such folders, named in `dataset_dict.json`.
"""

import json
import posixpath
from typing import Any

from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import ConfigError, DataLoss
from queuesvc._sources.format import Table
from queuesvc._sources.formats import record_files
from queuesvc._sources.formats.columnar.format import ColumnarFormat
from queuesvc._sources.scan_context import ScanContext

_STATE, _SPLITS = "state.json", "dataset_dict.json"
_MAX_JSON_BYTES = 1 << 26


class ArrowFormat(ColumnarFormat):
    name = "arrow"

    def select(self, context: ScanContext) -> list[str]:
        return [name for name in context.files if name.lower().endswith(".arrow")]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        data = _data_files(context, files)
        for name in sorted(set(files).difference(data)):
            context.ignore(name, "not part of the saved dataset")
        return self.tables(context, _splits(context, data), {})


def _data_files(context: ScanContext, files: list[str]) -> list[str]:
    """`map` and `shuffle` leave `cache-*.arrow`, and saving over an older dataset leaves that one's files."""
    data = []
    for folder in dict.fromkeys(map(posixpath.dirname, files)):
        state = posixpath.join(folder, _STATE)
        if state not in context.files:
            in_folder = [name for name in files if posixpath.dirname(name) == folder]
            data += [name for name in in_folder if not posixpath.basename(name).startswith("cache-")]
            continue
        for entry in _json_list(context, state, "_data_files"):
            name = posixpath.join(folder, str(entry.get("filename") if isinstance(entry, dict) else entry))
            if name not in context.files:
                raise DataLoss(f"{context.root + state!r} lists {name!r}, which is missing")
            data.append(name)
    return data or files


def _splits(context: ScanContext, files: list[str]) -> dict[str, list[str]]:
    listings = [name for name in context.files if posixpath.basename(name) == _SPLITS]
    if len(listings) > 1:
        raise ConfigError(f"{context.location!r} holds several saved datasets, as {listings[:2]} show; give one")
    if not listings:
        return record_files.by_split(context, files)
    splits = {}
    for split in map(str, _json_list(context, listings[0], "splits")):
        folder = posixpath.join(posixpath.dirname(listings[0]), split)
        if posixpath.join(folder, _STATE) not in context.files:
            raise DataLoss(f"{context.root + listings[0]!r} lists the split {split!r}, whose {_STATE} is missing")
        splits[split] = [name for name in files if posixpath.dirname(name) == folder]
    for name in sorted(set(files).difference(*splits.values())):
        context.ignore(name, "in none of the splits")
    return splits


def _json_list(context: ScanContext, name: str, key: str) -> list[Any]:
    location = context.root + name
    text = decode_text(context.open(name).read(0, _MAX_JSON_BYTES), location)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataLoss(f"{location!r} is not valid JSON: {error}") from None
    if not isinstance(content, dict) or not isinstance(content.get(key), list):
        raise DataLoss(f"{location!r} has no list {key!r}, so it was not written by save_to_disk")
    return content[key]
