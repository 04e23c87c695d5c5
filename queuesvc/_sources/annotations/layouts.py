"""Indexes annotated sources: it tells their pictures from their masks and finds their splits, and reads no objects.

A folder that reads right as a plain folder of pictures stays one, with the same fingerprint and default recipe.
"""

import contextlib
import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._sources.annotations import discovery, named_splits
from queuesvc._sources.annotations.mask_files import locate_masks
from queuesvc._sources.annotations.options import (
    BOX_FORMATS,
    OBJECTS,
    OPTIONS,
    check_mask_values,
    is_named_for_captions,
)
from queuesvc._sources.annotations.readers import RECORD_FORMATS, coco
from queuesvc._sources.annotations.readers.record_files import caption_column
from queuesvc._sources.annotations.readers.tables import masks_in_table
from queuesvc._sources.format import DEFAULT_RECIPE, Access, Format, Reader, Table
from queuesvc._sources.formats.archive.unpacked import ArchiveFormat, Unpacked, has_table
from queuesvc._sources.formats.folder.side_files import is_candidate
from queuesvc._sources.formats.manifest.table import TABLE_OPTIONS, take_rows
from queuesvc._sources.index.columns import Named
from queuesvc._sources.index.files import FileReader, location_of
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import Listing, ScanContext, is_image
from queuesvc._sources.splits import TRAIN
from queuesvc._storage import locate

_FOR_BOXES, _FOR_MASKS = "ssd", "segment"
_NAMING_ANNOTATIONS = {"annotations", "masks", "mask_values", "box_format"}
_CHOOSING_CLASSES = ("class_folders", "label_file", "split_file", "label", "classes")


class _FileFormat(Format):
    options: ClassVar[Mapping[str, str]] = {"root": "where the pictures' paths start; default: detected"}
    default_recipe = _FOR_BOXES

    def reader(self, table: Table, access: Access) -> Reader:
        return FileReader(table, access)

    def _the_file(self, context: ScanContext, files: list[str]) -> str:
        if context.is_folder or len(files) != 1:
            raise ConfigError(f"format = {self.name!r} takes one file; a folder needs no format, for it is detected")
        return context.root + files[0]


class CocoFormat(_FileFormat):
    name = "coco"

    def select(self, context: ScanContext) -> list[str]:
        is_one_file = not context.is_folder and len(context.files) == 1
        return [name for name in context.files if is_one_file and discovery.is_coco(context, context.root + name)]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        file = self._the_file(context, files)
        pictures = named_splits.of_coco_file(context, file)
        if not pictures:
            return {}
        table = named_splits.table_of(context, pictures)
        if is_named_for_captions(file):
            table.meta[DEFAULT_RECIPE] = Format.default_recipe
        split = coco.split_of(file, context.root) or coco.split_of(file, os.path.dirname(context.root[:-1]) + "/")
        return {split or TRAIN: table}


class YoloFormat(_FileFormat):
    name = "yolo"

    def select(self, context: ScanContext) -> list[str]:
        is_one_file = not context.is_folder and len(context.files) == 1
        return [name for name in context.files if is_one_file and name.lower().endswith(discovery.YAML_EXTENSIONS)]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        return _tables(context, named_splits.of_yolo_file(context, self._the_file(context, files)))


def scan(context: ScanContext, form: Format, files: list[str]) -> dict[str, Table]:
    """As `form.scan`. It also sets `context.annotations` if the source may have any."""
    options = context.options
    if options.get("annotations") is False:
        return form.scan(context, files)
    if isinstance(form, ArchiveFormat):
        return _scan_archives(context, Unpacked(form, context, files))
    # The names of indexes are made from the options as they were given.
    context.options = dict(options)
    try:
        _check_options(context, form, files)
        tables, is_annotated = _scan(context, form, files)
        kept = {key: value for key, value in context.options.items() if key in OPTIONS or key in TABLE_OPTIONS}
    finally:
        context.options = options
    if is_annotated:
        context.annotations = {"location": context.location, "options": kept}
    elif "caption" in options:
        raise ConfigError(f"caption: no table of {context.location!r} has a column {options['caption']!r}")
    elif given := options.keys() & OPTIONS.keys():
        raise ConfigError(f"the option {min(given)!r} does not apply to {context.location!r}, which has no annotations")
    return tables


def _scan_archives(context: ScanContext, folder: Unpacked) -> dict[str, Table]:
    tables = folder.placed(scan(folder.context, folder, []))
    context.annotations, context.has_own_targets = folder.context.annotations, folder.context.has_own_targets
    context.members = vars(folder.members) if context.annotations or has_table(folder.context.files) else None
    return tables


def may_have_annotations(index: JsonDict, split: str) -> bool:
    """An index of release 0.1.0 does not say. Only record files among those can have any."""
    if index["format"] in RECORD_FORMATS and index["splits"][split]["table"]["meta"].get("shape"):
        return False  # Plain pixels in a TFRecord.
    return bool(index.get("annotations", index["format"] in RECORD_FORMATS))


def _scan(context: ScanContext, form: Format, files: list[str]) -> tuple[dict[str, Table], bool]:
    if form.name == "folder":
        found = discovery.discover(context)
        is_annotated = bool(found.masks or found.files())
        context.has_own_targets = is_annotated
        if found.tables_with("corners") and _repeats_pictures(context, form, files):
            context.options["label_file"] = []
        is_plain = not is_annotated or found.is_nearby
        return form.scan(context, files) if is_plain else _scan_folder(context, form, found), is_annotated
    if form.name == "manifest":
        return _scan_manifest(context, form, files)
    tables = form.scan(context, files)
    context.has_own_targets |= isinstance(form, _FileFormat) or not context.options.keys().isdisjoint(OPTIONS)
    if form.name in RECORD_FORMATS:
        context.has_own_targets |= all(caption_column(table, None) for table in tables.values())
    if form.name in RECORD_FORMATS and context.options.keys() & {"masks", "box_format"}:
        _set_default_recipe(tables, has_boxes="box_format" in context.options)
    return tables, form.name in RECORD_FORMATS or isinstance(form, _FileFormat)


def _scan_manifest(context: ScanContext, form: Format, files: list[str]) -> tuple[dict[str, Table], bool]:
    contents = {each for name in files for each in discovery.table_contents(context, context.root + name)}
    is_named = bool(context.options.keys() & _NAMING_ANNOTATIONS)
    context.has_own_targets = is_named or bool(contents)
    if not is_named and contents <= {"captions"}:
        return form.scan(context, files), bool(contents)
    if repeats := "corners" in contents and _repeats_pictures(context, form, files):
        context.options["label"] = []
    trial, tables = _scan_without_false_labels(context, form, files)
    for split, table in tables.items() if repeats else ():
        firsts = np.unique(np.array(list(table.keys), object), return_index=True)[1]
        tables[split] = take_rows(replace(table, columns={}), np.sort(firsts))
    _keep_messages(context, trial, [])
    given = context.options.get("annotations")
    names_captions = given and not contents - {"captions"} and is_named_for_captions(given)
    if (is_named or context.corrections) and not names_captions:
        _set_default_recipe(tables, has_boxes=OBJECTS in contents or bool(given))
    return tables, True


def _repeats_pictures(context: ScanContext, form: Format, files: list[str]) -> bool:
    """Whether a table of boxes, taken for labels unasked, would give a picture once for each of its boxes."""
    if context.options.get("label") or context.options.get("label_file"):
        return False
    repeats = any(len(set(table.keys)) < len(table.keys) for table in form.scan(_trial(context), files).values())
    if repeats:
        context.note_correction("it did not read a table of boxes as such")
    return repeats


def _scan_without_false_labels(
    context: ScanContext, form: Format, files: list[str]
) -> tuple[ScanContext, dict[str, Table]]:
    """A table's only other column counts as its labels, but not if it holds objects or masks."""
    trial = _trial(context)
    if "label" in context.options:
        return trial, form.scan(trial, files)
    # A list of objects is refused as a label. Any other error comes again below.
    with contextlib.suppress(*([ConfigError] if files else [])):
        tables = form.scan(trial, files)
        names = [name for table in tables.values() if isinstance(table.labels, Named) for name in table.labels.names]
        if not names or not all(name.startswith(("{", "[")) or is_image(name) for name in names):
            return trial, tables
    trial = _trial(context)
    trial.options = context.options | {"label": []}
    trial.note_correction("it took a column of objects or masks for the class names")
    return trial, form.scan(trial, files)


def _check_options(context: ScanContext, form: Format, files: list[str]) -> None:
    """Checks them, and makes their paths absolute."""
    options: JsonDict = context.options
    context.option("caption", str)
    if "box_format" in options:
        validation.choice("box_format", options["box_format"], BOX_FORMATS)
    if "mask_values" in options:
        check_mask_values(options["mask_values"])
        if isinstance(values := options["mask_values"], dict):
            options["mask_values"] = {str(value): id for value, id in values.items()}
    if (given := context.option("annotations", str)) is not None:
        if form.name in RECORD_FORMATS:
            raise ConfigError(f"annotations: {context.location!r} is {form.name}, whose records hold their own")
        inside = given if "://" in given else os.path.join(context.root, given)
        places = (locate(path, context.base) for path in (given, inside))
        options["annotations"] = next((place for place in places if context.storage.at(place).kind(place)), None)
        if options["annotations"] is None:
            raise ConfigError(f"annotations: there is no {given!r}, here or in {context.location!r}")
    if (masks := context.option("masks", str)) is not None and form.name not in RECORD_FORMATS:
        tables = [context.root + name for name in files or context.files if is_candidate(name)][:64]
        is_column = any("masks" in discovery.table_contents(context, table) for table in tables)
        options["masks"] = masks if is_column else locate_masks(context, masks or ".")


def _scan_folder(context: ScanContext, form: Format, found: discovery.Found) -> dict[str, Table]:
    context.opened.update(file.removeprefix(context.root) for file in found.files())
    if not found.has_boxes and not found.has_masks:
        trial = _trial(context)
        tables = form.scan(trial, [])
        _keep_messages(context, trial, list(found.tables))
        return tables
    trial, tables = _scan_without_masks(context, form, _masks_of(context, found))
    has_one_class = _has_one_class(tables)
    is_flat = tables.keys() == {TRAIN} and tables[TRAIN].labels is None and "split_column" not in context.options
    if (has_one_class or is_flat) and context.options.keys().isdisjoint(_CHOOSING_CLASSES):
        other = _trial(context)
        splits = _named_splits(other, found)
        if has_one_class:
            context.note_correction("it took the folder that holds the pictures for a class")
        elif _holds_some_out(splits):
            context.note_correction("it served the pictures of all splits as one dataset")
        if splits and (has_one_class or _holds_some_out(splits)):
            trial, tables = other, _tables(other, splits)
            _ignore_unlisted(trial, splits)
        elif has_one_class:
            other.options = context.options | {"class_folders": "none"}
            trial, tables = other, form.scan(other, [])
    _keep_messages(context, trial, [*found.tables, *found.coco])
    has_boxes = replace(found, coco=[file for file in found.coco if not is_named_for_captions(file)]).has_boxes
    if (has_boxes or found.has_masks) and (context.corrections or context.options.keys() & _NAMING_ANNOTATIONS):
        has_masks_named = context.options.keys() & {"masks", "mask_values"}
        _set_default_recipe(tables, has_boxes and not (has_masks_named and "annotations" not in context.options))
    return tables


def _scan_without_masks(context: ScanContext, form: Format, masks: set[str]) -> tuple[ScanContext, dict[str, Table]]:
    plain = None
    # A list of stems cannot be read while masks have them too.
    with contextlib.suppress(*([ConfigError] if masks else [])):
        trial, plain = _scan_without_false_labels(context, form, [])
        if not masks:
            return trial, plain
    _leave_out(context, masks)
    trial, tables = _scan_without_false_labels(context, form, [])
    locations = (location_of(table, row) for table in (plain or {}).values() for row in range(len(table.keys)))
    if plain and not any(location.removeprefix(context.root) in masks for location in locations):
        return trial, plain  # The second scan only spares the warning that the masks are left out.
    context.note_correction("it served the masks as pictures")
    return trial, tables


def _holds_some_out(splits: named_splits.Splits) -> bool:
    trained = set(splits.get(TRAIN, ()))
    return bool(trained) and not all(map(trained.issuperset, splits.values()))


def _trial(context: ScanContext) -> ScanContext:
    """A copy whose messages count only if its reading is kept."""
    trial = copy.copy(context)
    trial.warnings, trial.corrections, trial.ignored = [], [], {}
    return trial


def _keep_messages(context: ScanContext, trial: ScanContext, annotation_files: list[str]) -> None:
    """All but those about taking labels from a file of annotations, if none were taken."""
    for warning in trial.warnings:
        is_about_labels = "no labels" in warning or "so none is used" in warning
        is_about_labels |= trial.options.get("label") == [] and "the labels of" in warning
        if not is_about_labels or not any(os.path.basename(file) in warning for file in annotation_files):
            context.warn(warning)
    for reason in trial.corrections:
        context.note_correction(reason)
    context.ignored |= trial.ignored


def _masks_of(context: ScanContext, found: discovery.Found) -> set[str]:
    """From the root."""
    masks = found.masks.not_pictures if found.masks else set()
    for table in found.tables_with("masks"):
        masks = masks | masks_in_table(context, table)
    return {mask.removeprefix(context.root) for mask in masks}


def _leave_out(context: ScanContext, masks: set[str]) -> None:
    """Takes the masks, and the folders of nothing else, out of the listing."""
    listing = context.listing
    pictures = [entry for entry in zip(listing.images, listing.image_lengths, strict=True) if entry[0] not in masks]
    emptied = _folders_of(masks) - _folders_of({name for name, _ in pictures})
    folders = [(folder, 0) for folder in listing.folders if folder not in emptied]
    context.listing = Listing([*folders, *pictures, *listing.others.items()])


def _folders_of(names: set[str]) -> set[str]:
    folders = {name[: name.rfind("/") + 1] for name in names}
    return {folder[: at + 1] for folder in folders for at, character in enumerate(folder) if character == "/"}


def _has_one_class(tables: dict[str, Table]) -> bool:
    """Whether one folder, such as `JPEGImages`, holds every picture and was taken for their class."""
    used: set[str] = set()
    for table in tables.values():
        if isinstance(labels := table.labels, Named):
            names = {labels.names[code] for code in np.unique(labels.codes).tolist() if code >= 0}
            if not all(any(key.startswith(f"{name}/") for name in names) for key in table.keys.take(np.array([0]))):
                return False  # The names come from a table.
            used |= names
    return len(used) == 1 or (bool(used) and all(name.startswith("VOC20") for name in used))


def _named_splits(context: ScanContext, found: discovery.Found) -> named_splits.Splits:
    pictures = [context.root + name for name in context.listing.images]
    if found.yaml:
        try:
            return named_splits.of_yolo_file(context, found.yaml)
        except ConfigError as error:
            context.warn(f"the splits are those of the folders, since {error}")
    return named_splits.of_image_sets(context, pictures) or named_splits.of_coco_files(context, found.coco, pictures)


def _tables(context: ScanContext, splits: named_splits.Splits) -> dict[str, Table]:
    return {split: named_splits.table_of(context, pictures) for split, pictures in splits.items() if pictures}


def _ignore_unlisted(context: ScanContext, splits: named_splits.Splits) -> None:
    listed = {picture for pictures in splits.values() for picture in pictures}
    if unlisted := [name for name in context.listing.images if context.root + name not in listed]:
        context.warn(f"pictures that are in no split are left out: {some(unlisted)}")
        context.ignored |= dict.fromkeys(unlisted, "in no split")


def _set_default_recipe(tables: dict[str, Table], has_boxes: bool) -> None:
    for split, table in tables.items():
        table.meta[DEFAULT_RECIPE] = _FOR_BOXES if has_boxes and not split.startswith("segmentation_") else _FOR_MASKS
