"""Finds the annotations among a folder's files, by their names and the first bytes of a few. Nothing is parsed."""

import itertools
import posixpath
import re
from dataclasses import dataclass, field

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._sources.annotations import pairing
from queuesvc._sources.annotations.mask_files import MaskFiles, find_masks, masks_among
from queuesvc._sources.annotations.nearby import files_nearby
from queuesvc._sources.annotations.options import (
    CAPTION_NAMES,
    CLASS_LISTS,
    CORNERS,
    MASK_NAMES,
    OBJECTS,
    OPEN_CLIP_COLUMNS,
    is_named_for_captions,
    is_numbered_caption,
)
from queuesvc._sources.formats.folder.side_files import is_candidate
from queuesvc._sources.formats.manifest.roles import plain_name
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext, is_image

YAML_EXTENSIONS = (".yaml", ".yml")
NUMBERED_CAPTION = re.compile(r'(?m)(?:^|(?<=\r))"?([^\t\r\n",;]+?\.\w{3,4})#\d+"?[\t ,;]([^\r\n]*)')
"""A line of Flickr8k's and Flickr30k's token files: a picture and a caption."""

_COCO_START = re.compile(r'\{\s*"(info|licenses|images|annotations|categories|type)"\s*:')
_COCO_KEY = re.compile(r'"(info|licenses|file_name|image_id|categories|annotations)"\s*:')
_PARQUET_METADATA = "/metadata.parquet"
YOLO_ROW = re.compile(r"\d+(\.0*)?([ \t]+[-+]?[\d.]+([eE][-+]?\d+)?){4,}")
_PICTURE = re.compile(r"(?i)\.(png|jpe?g|bmp|tiff?|gif|webp)\b")
_MAX_HEADER_LINES = 8
_MAX_FILES_IN_A_FOLDER = 64
_SNIFFED_FILES = 16
_HEAD_BYTES = 4096
_LONG_HEAD_BYTES = 65536


@dataclass
class Found:
    """All are locations, and each dict is by picture."""

    coco: list[str] = field(default_factory=list)
    yaml: str | None = None
    yolo: dict[str, str] = field(default_factory=dict)
    settings: str | None = None
    """A YAML file outside the folder, which gives the classes and the keypoints, but not the splits."""
    class_lists: list[str] = field(default_factory=list)
    """The names of YOLO's classes, as labelImg or Darknet keeps them."""
    xml: dict[str, str] = field(default_factory=dict)
    masks: MaskFiles | None = None
    captions: dict[str, str] = field(default_factory=dict)
    json_captions: dict[str, str] = field(default_factory=dict)
    tables: dict[str, set[str]] = field(default_factory=dict)
    """What the header of each table suggests: "objects", "masks" or "captions"; and "corners" if each row is a box."""
    unpaired: list[str] = field(default_factory=list)
    """XML and YOLO files without a picture."""
    is_nearby: bool = False
    """Whether they lie outside the folder, which holds only the pictures."""

    @property
    def has_boxes(self) -> bool:
        return bool(self.coco or self.yaml or self.yolo or self.xml or self.tables_with(OBJECTS))

    @property
    def has_masks(self) -> bool:
        return bool(self.masks or self.tables_with("masks"))

    def tables_with(self, content: str) -> list[str]:
        return [table for table, contents in self.tables.items() if content in contents]

    def files(self) -> set[str]:
        """Those that are no pictures."""
        paired = (file for files in (self.yolo, self.xml, self.captions, self.json_captions) for file in files.values())
        return {*self.coco, *filter(None, [self.yaml]), *self.class_lists, *paired, *self.tables, *self.unpaired}


def discover(context: ScanContext) -> Found:
    """The context's files must have been listed."""
    found = Found()
    given = context.options.get("annotations")
    if given is False or not len(context.listing.images):
        return found
    files = _given_files(context, given) if given else [context.root + name for name in context.files]
    _find_documents(context, found, files, is_given=bool(given))
    if not found.tables_with("masks"):
        found.masks = find_masks(context)
    if any(file.lower().endswith((".xml", ".txt", ".caption", ".json")) for file in files):
        masks = found.masks.not_pictures if found.masks else ()
        pictures = [context.root + name for name in context.listing.images if context.root + name not in masks]
        _find_companions(context, found, pictures, files, anywhere=bool(given))
    if given and not found.files():
        raise ConfigError(f"annotations: {given!r} holds no COCO, YOLO or VOC annotations, nor a table of any")
    if not found.masks and not found.files():
        found = _discover_nearby(context)
    if found.yolo and not (found.yaml or found.class_lists):
        documents = files_nearby(context)[0]
        settings = [file for file in documents if is_yolo_yaml(context, file)]
        found.settings = settings[0] if len(settings) == 1 else None
        if len(settings) > 1:
            context.warn(f"the classes have no names, since {some(settings)} all might give them; serve the right one")
        found.class_lists = _class_lists_in(documents)
    return found


def _discover_nearby(context: ScanContext) -> Found:
    """For a dataset's folder of pictures, such as `coco/train2017` or `images/val`."""
    found = Found(is_nearby=True)
    documents, twins = files_nearby(context)
    found.coco = [file for file in documents if is_coco(context, file) and not _is_about_stuff(file)]
    if twins:
        pictures = [context.root + name for name in context.listing.images]
        found.masks = masks_among(context, [*pictures, *filter(is_image, twins)])
        _find_companions(context, found, pictures, twins, anywhere=False)
        found.captions, found.json_captions = {}, {}
    return found


def _class_lists_in(files: list[str]) -> list[str]:
    return [file for file in files if posixpath.basename(file).lower() in CLASS_LISTS]


def _is_about_stuff(file: str) -> bool:
    return posixpath.basename(file).startswith(("stuff_", "panoptic_"))


def head_of(context: ScanContext, location: str, length: int = _HEAD_BYTES) -> str:
    """Enough of a file's start to recognise ASCII keys in it, whatever its encoding."""
    try:
        head = context.storage.at(location).read_range(location, 0, length)[0]
    except BadRecord:
        return ""
    return head.replace(b"\0", b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n").decode("ascii", "ignore").strip()


def is_coco(context: ScanContext, location: str) -> bool:
    head = head_of(context, location, _LONG_HEAD_BYTES) if location.lower().endswith(".json") else ""
    # Such a file is refused when it is read, which is better than passing it over.
    head = re.sub(r"\A((//|#|```).*\s+)+", "", head)
    if not head.startswith("{") or re.match(r'\{[^{\[]*"(file_name|image|path)"', head):
        return False
    if re.search(r'"images"\s*:', head):
        return bool(_COCO_KEY.search(head))
    may_follow = _COCO_START.match(head) or re.search(r'"annotations"\s*:\s*\[[^}]*"image_id"', head)
    return bool(may_follow) and context.storage.at(location).lengths("", [location])[0] > _LONG_HEAD_BYTES


def is_yolo_yaml(context: ScanContext, location: str) -> bool:
    head = head_of(context, location, _LONG_HEAD_BYTES) if location.lower().endswith(YAML_EXTENSIONS) else ""
    return all(re.search(rf"(?mi)(^\s*|[{{,]\s*)[\"']?({key})[\"']?\s*:", head) for key in ("train|val", "names|nc"))


def table_contents(context: ScanContext, location: str) -> set[str]:
    """What a table seems to hold, by the names of its columns."""
    head = head_of(context, location)
    if NUMBERED_CAPTION.search(head):
        # Flickr8k has its captions a second time, with every word in its base form.
        is_lemmatised = ".lemma." in posixpath.basename(location) and location != context.options.get("annotations")
        return set() if is_lemmatised else {"captions"}
    if re.search(r"(?m)^\s*[{\[]", head):
        headers = [re.findall(r'"([^"]+)"\s*:', head)]
    else:
        # Titles may come before the header, and a row that names a picture is not the header.
        lines = itertools.takewhile(lambda line: not _PICTURE.search(line), head.splitlines()[:_MAX_HEADER_LINES])
        headers = [re.split(r"[,;|\t]", line) for line in lines]
    names = {plain_name(key) for keys in headers if len(keys) > 1 for key in keys}
    options = context.options
    columns = {
        # Cityscapes and Supervisely have a JSON file of `objects` for each picture, which does not name it.
        OBJECTS: [OBJECTS] if _PICTURE.search(head) or not location.lower().endswith(".json") else [],
        # A column of that name may just as well say whether a face wears a mask.
        "masks": [plain_name(options.get("masks", "")), *(MASK_NAMES if _names_two_pictures(head) else ())],
        "captions": [plain_name(options["caption"])] if "caption" in options else CAPTION_NAMES,
    }
    contents = {content for content, wanted in columns.items() if names.intersection(filter(None, wanted))}
    if names.issuperset(CORNERS) and not head.startswith(("{", "[")):
        contents |= {OBJECTS, "corners"}
    has_other_signs = (
        names.issuperset(OPEN_CLIP_COLUMNS)
        or any(map(is_numbered_caption, names))
        or (is_named_for_captions(location) and _PICTURE.search(head))
    )
    return contents | {"captions"} if has_other_signs and "caption" not in options else contents


def _names_two_pictures(head: str) -> bool:
    rows = re.split(r"\}" if head.startswith(("{", "[")) else r"[\r\n]", head)
    return any(len(_PICTURE.findall(row)) > 1 for row in rows)


def _given_files(context: ScanContext, given: str) -> list[str]:
    backend = context.storage.at(given)
    if backend.kind(given) != "folder":
        return [given]
    return [f"{given}/{name}" for name, _ in backend.walk(given + "/", context) if not name.endswith("/")]


def _find_documents(context: ScanContext, found: Found, files: list[str], is_given: bool) -> None:
    """Files about many pictures. A folder that is full of such files has one for each picture instead."""
    by_kind: dict[tuple[str, str], list[str]] = {}
    for file in files:
        by_kind.setdefault((posixpath.dirname(file), file.rpartition(".")[2].lower()), []).append(file)
    documents = [file for alike in by_kind.values() if len(alike) <= _MAX_FILES_IN_A_FOLDER for file in alike]
    images = context.listing.images
    top = posixpath.commonprefix([images[0], images[len(images) - 1]]).rpartition("/")[0]
    for file in documents:
        name = file.removeprefix(context.root)
        if is_coco(context, file):
            if is_given or not _is_about_stuff(file):
                found.coco.append(file)
        elif is_yolo_yaml(context, file):
            is_above_pictures = is_given or f"{top}/".startswith(name[: name.rfind("/") + 1])
            if is_above_pictures and (found.yaml is None or pairing.stem_of(file) in ("data", "dataset")):
                found.yaml = file
        elif file.endswith(_PARQUET_METADATA):
            found.tables[file] = {"captions"}
        elif (is_given or is_candidate(name)) and (contents := table_contents(context, file)):
            found.tables[file] = contents


def _find_companions(context: ScanContext, found: Found, pictures: list[str], files: list[str], anywhere: bool) -> None:
    """Files about one picture each."""

    def with_extension(*extensions: str) -> list[str]:
        return [file for file in files if file.lower().endswith(extensions)]

    xml = pairing.pair(pictures, with_extension(".xml"), anywhere=anywhere)
    if any("<annotation" in head for head in _heads(context, xml)):
        found.xml = xml
    texts = pairing.pair(pictures, with_extension(".txt"), anywhere=anywhere)
    heads = _heads(context, texts)
    rows = sum(bool(YOLO_ROW.match(head)) for head in heads)
    is_in_labels = any(_is_in_labels(picture, text) for picture, text in texts.items())
    if 2 * rows > len(heads) or (rows and is_in_labels) or found.yaml:
        found.yolo = texts
        found.class_lists = _class_lists_in(files)
    else:
        # KITTI and VisDrone have boxes there, in rows of their own kinds.
        is_other = _is_in_labels if anywhere else _is_among_annotations
        found.captions = {picture: text for picture, text in texts.items() if not is_other(picture, text)}
    found.captions |= pairing.pair(pictures, with_extension(".caption"), anywhere=anywhere)
    notes = pairing.pair(pictures, set(with_extension(".json")).difference(found.coco), anywhere=anywhere)
    keys = {plain_name(key) for head in _heads(context, notes) for key in re.findall(r'"([^"]+)"\s*:\s*["\[]', head)}
    wanted = context.options.get("caption")
    if keys.intersection([plain_name(wanted)] if wanted else CAPTION_NAMES):
        found.json_captions = notes
    for file in (*found.captions.values(), *found.json_captions.values()):
        if found.tables.get(file) == {"captions"} or file.lower().endswith(".txt"):
            found.tables.pop(file, None)
    for pairs, extension in ((found.xml, ".xml"), (found.yolo, ".txt")):
        # Among the pictures, a text file may be anything.
        folders = {posixpath.dirname(file) for picture, file in pairs.items() if _is_in_labels(picture, file)}
        folders |= {posixpath.dirname(file) for file in pairs.values() if extension == ".xml"}
        others = set(with_extension(extension)).difference(pairs.values())
        found.unpaired += sorted(
            file for file in others if posixpath.dirname(file) in folders and pairing.stem_of(file) != "classes"
        )


def _is_in_labels(picture: str, file: str) -> bool:
    folder = posixpath.dirname(file)
    return "labels" in folder.split("/") and folder != posixpath.dirname(picture)


def _is_among_annotations(picture: str, file: str) -> bool:
    return pairing.names_masks(posixpath.relpath(posixpath.dirname(file), posixpath.dirname(picture)))


def _heads(context: ScanContext, pairs: dict[str, str]) -> list[str]:
    """Of a few files that are not empty, from all along."""
    files = [file for file in pairs.values() if context.files.get(file.removeprefix(context.root), 1)]
    heads = (head_of(context, file) for file in files[:: max(len(files) // _SNIFFED_FILES, 1)])
    return [head for head in heads if head]
