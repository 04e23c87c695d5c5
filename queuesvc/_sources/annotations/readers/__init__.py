"""Reads one dataset's annotations, with a reader for each of their formats."""

import json
import posixpath

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._sources.annotations import discovery, pairing
from queuesvc._sources.annotations.base import CAPTION
from queuesvc._sources.annotations.builder import CAPTIONS, CLASS_MASKS, OBJECT_MASKS, MaskFile
from queuesvc._sources.annotations.mask_files import MaskFiles, named_masks
from queuesvc._sources.annotations.options import CAPTION_NAMES, check_mask_values, is_named_for_captions
from queuesvc._sources.annotations.problems import Kind, summarize
from queuesvc._sources.annotations.readers import captions, coco, record_files, tables, voc, yolo
from queuesvc._sources.annotations.readers.job import Job
from queuesvc._sources.annotations.readers.mask_classes import count_classes

__all__ = ["RECORD_FORMATS", "Job", "read"]

RECORD_FORMATS = {
    "parquet": record_files.read_columnar,
    "arrow": record_files.read_columnar,
    "tfrecord": record_files.read_examples,
    "webdataset": record_files.read_members,
}
"""The formats whose records hold their own annotations."""


def read(job: Job) -> JsonDict:
    """The content of an `AnnotationTable`. Raises `ConfigError` if a file about many pictures cannot be used."""
    context, options = job.context, job.context.options
    try:
        if job.format in RECORD_FORMATS:
            record_files.read_captions(job)
            RECORD_FORMATS[job.format](job)
        else:
            context.list_files()
            _read_files(job, discovery.discover(context) if len(context.listing.images) else _in_named_files(job))
    except BadRecord as error:
        raise ConfigError(f"cannot read {context.location!r}: {error}") from None
    mask_values = check_mask_values(options["mask_values"]) if "mask_values" in options else None
    content = job.builder.finish(job.table.keys, mask_values)
    if job.builder.masks[CLASS_MASKS]:
        content["summary"]["segmentation_classes"] = count_classes(job, mask_values)
    if "caption" in options and CAPTION not in content["summary"]["targets"]:
        raise ConfigError(f"caption: no table of {context.location!r} has a column {options['caption']!r}")
    return content | {"warnings": [*context.warnings, *summarize(job.builder.problems)]}


def _in_named_files(job: Job) -> discovery.Found:
    """For a source that is a COCO file, a YAML file or manifests."""
    context, found = job.context, discovery.Found()
    files = [context.root + name for name in context.files]
    if given := context.options.get("annotations"):
        files = [given, *(files if job.format == "manifest" else ())]
    for file in files:
        if job.format == "yolo" and file == context.location:
            found.yaml = file
        elif (job.format == "coco" and file == context.location) or discovery.is_coco(context, file):
            found.coco.append(file)
        elif contents := discovery.table_contents(context, file):
            found.tables[file] = contents
    if "masks" in context.options and not found.tables_with("masks"):
        found.masks = named_masks(context, job.pictures)._replace(unpaired=[])
    return found


def _read_files(job: Job, found: discovery.Found) -> None:
    """Objects come from the first format that has any."""
    context, builder = job.context, job.builder
    # Two formats may number the classes differently, so the splits must not take one each.
    is_partial = (found.xml or found.yolo) and not coco.covers_the_splits(job, found.coco)
    coco.read_coco(job, [file for file in found.coco if not is_partial or is_named_for_captions(file)])
    if found.xml and not found.yaml and not builder.has_objects:
        voc.read_voc(job, found.xml)
    if (found.yaml or found.yolo) and not builder.has_objects:
        if file := found.yaml or found.settings:
            settings = yolo.settings_of(yolo.read_yaml(context, file), file)
        else:
            settings = yolo.read_class_lists(context, found.class_lists)
        files = list(map(found.yolo.get, job.pictures, yolo.label_files(job)))
        yolo.read_yolo(job, settings, files)
        if job.format == "yolo":
            found.unpaired = _labels_without_pictures(job, files)
    tables.read_tables(job, found.tables)
    if found.masks:
        _add_masks(job, found.masks)
    # The option names a key, which only a JSON file has.
    _add_caption_files(job, {} if found.json_captions and "caption" in context.options else found.captions)
    _add_caption_files(job, found.json_captions)
    own = {posixpath.dirname(file) for file in builder.files}
    own |= {posixpath.dirname(mask.location) for mask in builder.masks[CLASS_MASKS].values()}
    for file in [*found.unpaired, *(found.masks.unpaired if found.masks else ())]:
        if posixpath.dirname(file) in own:
            builder.report(Kind.MISSING_PICTURE, repr(file), "no picture has its stem")


def _labels_without_pictures(job: Job, files: list[str]) -> list[str]:
    folders = {
        posixpath.dirname(file): posixpath.dirname(picture) for file, picture in zip(files, job.pictures, strict=True)
    }
    unpaired = []
    for labels, images in folders.items():
        backend = job.context.storage.at(labels)
        job.context.depend(labels + "/", backend.version(labels + "/"))
        stems = {"classes", *map(pairing.stem_of, backend.children(images + "/"))}
        names = [name for name in backend.children(labels + "/") if name.endswith(".txt") and name[0] != "."]
        unpaired += [f"{labels}/{name}" for name in sorted(names) if pairing.stem_of(name) not in stems]
    return unpaired


def _add_masks(job: Job, masks: MaskFiles) -> None:
    for part, files in ((CLASS_MASKS, masks.classes), (OBJECT_MASKS, masks.objects)):
        for record, picture in enumerate(job.pictures):
            if file := files.get(picture):
                backend = job.context.storage.at(file)
                job.context.depend(file, backend.version(file))
                job.builder.masks[part][record] = MaskFile(file, backend.lengths("", [file])[0])


def _add_caption_files(job: Job, files: dict[str, str]) -> None:
    """A whole text file is one caption, and a JSON file has its own under a key. They give way to earlier ones."""
    own = {record: files[picture] for record, picture in enumerate(job.pictures) if picture in files}
    own = {record: file for record, file in own.items() if record not in job.builder.captions}
    for (record, file), content in zip(own.items(), job.read_each(own.values()), strict=True):
        try:
            text = captions.whole_text(job.builder.text_of(content, repr(file)))
            value = json.loads(text) if file.lower().endswith(".json") else text
        except (ValueError, RecursionError) as error:
            job.builder.fail(record, CAPTIONS, repr(file), error)
            continue
        if isinstance(value, dict):
            value = value.get(tables.choose_column(value, CAPTION_NAMES, job.context.options.get("caption")))
        captions.add_captions(job.builder, record, value, repr(file))
