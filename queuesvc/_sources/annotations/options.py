"""The options of a dataset that concern its annotations, and the names that annotations usually have."""

import posixpath
import re
from typing import Any

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError

OPTIONS = {
    "annotations": "the COCO file, table, or folder of XML or YOLO files that annotates the pictures; false for none",
    "masks": 'the folder or pattern of the masks, such as "gt/*_mask.png", or the column that holds them',
    "mask_values": "the gray levels or colours of the classes: a list in the order of their ids, or a table of ids",
    "box_format": 'how the boxes of an `objects` column are stored: "xywh", "xyxy" or "cxcywh"',
    "caption": "the column or member that holds the captions",
}
BOX_FORMATS = ("xywh", "xyxy", "cxcywh")

# In order of preference, without case and punctuation.
CAPTION_NAMES = ("caption", "captions", "txt", "text", "texts", "prompt", "alttext", "sentence", "sentences", "comment")
OPEN_CLIP_COLUMNS = ("filepath", "title")
"""Only beside the first is the second a caption."""
MASK_NAMES = (
    *("mask", "masks", "maskpath", "maskfile", "maskfilename", "segmentation", "segmentationmask", "seg", "segmap"),
    *("annotation", "annotationfilename", "labelfilename", "labelmap"),
)
OBJECTS = "objects"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

Colour = tuple[int, int, int]

_MAX_GRAY = 2**16 - 1
_MAX_ID = 2**31 - 1


def is_named_for_captions(file: str) -> bool:
    """As COCO's `captions_val2017.json` is. Indexing parses no annotations, and goes by that."""
    return posixpath.basename(file).startswith("captions")


def is_numbered_caption(plain_name: str) -> bool:
    return bool(re.fullmatch(r"caption\d+", plain_name))


def check_mask_values(given: Any) -> list[tuple[int | Colour, int]]:
    """Each gray level or colour, with its class id."""
    if not isinstance(given, dict | list | tuple) or not given:
        raise ConfigError(f'mask_values must be a list such as [0, 128, 255] or {{"#ff0000" = 1}}, not {given!r}')
    pairs = given.items() if isinstance(given, dict) else zip(given, range(len(given)), strict=True)
    checked = [(_mask_value(value), validation.integer("an id in mask_values", id, 0, _MAX_ID)) for value, id in pairs]
    if len(dict(checked)) < len(checked):
        raise ConfigError(f"mask_values names a value twice: {given!r}")
    return checked


def _mask_value(value: Any) -> int | Colour:
    numbers = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, str):
        if re.fullmatch("#[0-9a-fA-F]{6}", value):
            numbers = list(bytes.fromhex(value[1:]))
        elif re.fullmatch(r"[\d\s,()\[\]]+", value):
            numbers = list(map(int, re.findall(r"\d+", value)))
    if len(numbers) == 1 and not isinstance(numbers[0], str):
        return validation.integer("a gray level in mask_values", numbers[0], 0, _MAX_GRAY)
    if len(numbers) != 3:
        raise ConfigError(
            f'{value!r} in mask_values is neither a gray level nor a colour such as "#ff0000" or "255,0,0"'
        )
    red, green, blue = (validation.integer("a colour in mask_values", number, 0, 255) for number in numbers)
    return red, green, blue
