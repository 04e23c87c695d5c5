"""Chooses a source's format, scans it and packs the index."""

import os
from pathlib import Path

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import JsonDict
from queuesvc._sources import first_release, labels
from queuesvc._sources.annotations import layouts
from queuesvc._sources.annotations.options import OPTIONS as ANNOTATION_OPTIONS
from queuesvc._sources.class_list import read_classes
from queuesvc._sources.format import CONTROL, Format, Table
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.index.fingerprint import fingerprint
from queuesvc._sources.index.kept_copy import slots
from queuesvc._sources.index.key_finder import key_finder
from queuesvc._sources.registry import FORMATS
from queuesvc._sources.scan_context import ScanContext
from queuesvc._storage import locate
from queuesvc._storage.base import MISSING

READING_VERSION = 7
"""Part of a saved index's name. Raise it when the same files come to give other records."""

COMMON_OPTIONS = {
    "path": "a folder, a file, a pattern of shards or an s3:// URL",
    "format": "the format, where it should not be detected",
    "split": "which split to take from a source that has several; default: the dataset's name",
    "classes": "the class names in the order of their labels: a list, a text file, or a count for names from 0",
    "keep_copy": "how much of an s3:// source to keep in the cache folder, such as 50GB",
    **ANNOTATION_OPTIONS,
}
_SIDE_FILE_OPTIONS = {"classes", "label_file", "split_file"}
_FOLDER = "folder"
_MIN_IMAGES_OF_A_FOLDER_DATASET = 100


def format_named(name: object) -> Format:
    for form in FORMATS:
        if form.name == name:
            return form
    raise unknown("format", name, (form.name for form in FORMATS))


def locate_side_files(options: JsonDict, base: Path) -> None:
    """Makes the side files that exist at `base` absolute. Other names are looked for inside the dataset."""

    def located(name: object) -> object:
        if isinstance(name, os.PathLike):
            name = os.fspath(name)
        return locate(name, base) if isinstance(name, str) and os.path.isfile(locate(name, base)) else name

    for key in options.keys() & _SIDE_FILE_OPTIONS:
        value = options[key]
        options[key] = list(map(located, value)) if isinstance(value, list) and key != "classes" else located(value)


def scan(context: ScanContext) -> tuple[Format, dict[str, Table]]:
    try:
        context.list_files()
        context.classes = read_classes(context) or context.classes
        form, files = _choose(context)
        if unused := context.options.keys() - COMMON_OPTIONS.keys() - form.options.keys():
            raise ConfigError(
                f"the option {min(unused)!r} does not apply to {context.location!r}, whose format is {form.name!r}"
            )
        tables = layouts.scan(context, form, files)
    except BadRecord as error:
        raise ConfigError(f"cannot index {context.location!r}: {error}") from None
    _note_unused(context, form, files)
    tables = {split: table for split, table in tables.items() if len(table.keys)}
    if not tables:
        raise ConfigError(f"{context.location!r} holds no records")
    return form, tables


def _choose(context: ScanContext) -> tuple[Format, list[str]]:
    if "format" in context.options:
        form = format_named(context.options["format"])
        return form, form.select(context) or ([] if form.name == _FOLDER else list(context.files))
    images = context.listing.image_lengths
    if len(images) < _MIN_IMAGES_OF_A_FOLDER_DATASET:
        for form in FORMATS:
            files = form.select(context)
            if files and not images:
                return form, files
            if files and len(files) >= len(images) and sum(map(context.files.__getitem__, files)) > sum(images):
                context.warn(f'read as {form.name}, though it has images too; set format = "folder" to serve those')
                return form, files
    if not images and not context.is_folder:
        known = ", ".join(form.name for form in FORMATS)
        raise ConfigError(f"cannot tell the format of {context.location!r}; set format to one of {known}")
    return format_named(_FOLDER), []


def _note_unused(context: ScanContext, form: Format, files: list[str]) -> None:
    reason = "not an image" if form.name == _FOLDER else f"not part of the {form.name} data"
    used = context.opened.union(files)
    for name, length in context.listing.others.items():
        if name not in used:
            context.ignore(name, "a broken link" if length == MISSING else reason)
    if form.name != _FOLDER:
        for name in context.listing.images:
            context.ignore(name, reason)


def content(context: ScanContext, classes: list[str] | None) -> JsonDict:
    """All that the index holds about a source."""
    if classes is not None and "classes" in context.options:
        raise ConfigError(f"{context.location!r} has both classes and classes_from; keep one")
    context.classes = classes
    form, tables = scan(context)
    classes = read_classes(context, labels.used_names(tables.values())) or classes
    labels.assign_labels(tables, classes, context.location, context.warn)
    wants_no_labels = context.options.get("label") == [] or context.options.get("class_folders") == "none"
    has_warned = any(labels.NO_LABELS in warning for warning in context.warnings)
    if not wants_no_labels and not context.has_own_targets and not has_warned:
        for split, table in tables.items():
            # The only split is served under any name.
            name = split if len(tables) > 1 else context.location
            labels.warn_of_uniform_labels(name, table, _label_advice(form, split), context.warn)
    if any(first_release.ignored_some_of(table.keys) for table in tables.values()):
        context.note_correction("it ignored AVIF, JPEG 2000, MPO and HEIC files")
    if counts := context.ignored_counts():
        listed = ", ".join(f"{count} {reason}" for reason, count in counts.items())
        context.warn(f"files ignored: {listed}; `queuesvc check` lists them")
    return {
        "format": form.name,
        "anchor": context.location if context.location.removeprefix(context.root) in context.files else context.root,
        "splits": {split: _split(table, context) for split, table in tables.items()},
        "shards": [(shard.location, *shard.stamp, shard.copy and shard.copy[1:]) for shard in context.shards],
        "warnings": context.warnings,
        "corrections": context.corrections,
        "annotations": context.annotations,
        "members": context.members,
        "depends_on": Texts.of(context.versions),
        "versions": np.fromiter(context.versions.values(), np.int64),
    }


def _label_advice(form: Format, split: str) -> str:
    """Why a split's labels may all be the same, and the option that changes it."""
    cause = "it may be published without labels" if split == "test" else None
    if "label_file" in form.options:
        return (
            f"{cause or 'no class folders or table beside the pictures tell them apart'}; set label_file to a table "
            'of labels, class_folders = "innermost" if the classes lie deeper, or "none" if there are none'
        )
    if "label" in form.options:
        return f"{cause or 'the labels may be in another column or member'}; set label to the one that holds them"
    return f"{cause or 'the files give no other labels'}; check that their format is {form.name!r}, or set format"


def _split(table: Table, context: ScanContext) -> JsonDict:
    where = context.location
    lengths = np.asarray(table.lengths)
    table.lengths = lengths.astype(np.int32 if lengths.max() < 2**31 else np.int64, copy=False)
    if (control := table.columns.get(CONTROL)) is not None:
        if isinstance(control, Texts) or control.ndim != 1 or control.dtype.kind not in "iub" or control.min() < 0:
            raise ConfigError(f"the column {CONTROL!r} of {where!r} must hold a whole number, 0 or more, in every row")
        table.columns[CONTROL] = control.astype(np.int64)
    split = {"table": vars(table), "fingerprint": fingerprint(table), "finder": key_finder(table.keys)}
    return split | {"slots": slots(table.lengths)} if "keep_copy" in context.options else split
