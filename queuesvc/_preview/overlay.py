"""Draws a sample's targets over its picture: class maps, masks, boxes with their names, and keypoints."""

import colorsys
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from queuesvc._base.text import printable
from queuesvc._base.types import Array
from queuesvc._preview.captions import FONT_SIZE, fit

SIDE = 320
"""The longer side of a picture with targets, so that lines and names have one size."""
_UNTINTED_CLASSES = (0, 255)  # The background and padding.
_OPACITY = 0.5
_KEYPOINT_RADIUS = 2.5

Colour = tuple[int, int, int]


def colour_of(number: int) -> Colour:
    """Steps of the golden ratio keep the hues of neighbouring numbers far apart."""
    red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.75, 1))
    return red, green, blue


def draw_targets(
    picture: Image.Image,
    size: tuple[int, int],
    objects: Mapping[str, Array] | None,
    class_map: Array | None,
    object_classes: Sequence[str],
) -> Image.Image:
    """`picture` shows a sample of `size`, which is its height and width. Masks may be padded beyond that."""
    height, width = size
    zoom = SIDE / max(size)
    picture = picture.resize((max(round(width * zoom), 1), max(round(height * zoom), 1)), Image.Resampling.BILINEAR)
    rows = ((np.arange(picture.height) + 0.5) * height / picture.height).astype(int)
    columns = ((np.arange(picture.width) + 0.5) * width / picture.width).astype(int)
    centres, pixels = np.ix_(rows, columns), np.array(picture)
    if class_map is not None:
        classes = class_map[centres]
        for number in np.setdiff1d(classes, _UNTINTED_CLASSES).tolist():
            _tint(pixels, classes == number, colour_of(number))
    if objects is None:
        return Image.fromarray(pixels)
    labels = objects["labels"].tolist()
    for label, mask in zip(labels, objects.get("masks", ()), strict=False):
        _tint(pixels, mask[centres] != 0, colour_of(label))
    picture = Image.fromarray(pixels)
    draw = ImageDraw.Draw(picture)
    boxes = (objects["boxes"] * zoom).tolist()
    for label, box in zip(labels, boxes, strict=True):
        draw.rectangle(box, outline=colour_of(label), width=2)
    for label, box in zip(labels, boxes, strict=True):
        name = printable(object_classes[label]) if 0 <= label < len(object_classes) else str(label)
        _write_name(draw, name, box, colour_of(label), picture.width)
    for points in objects.get("keypoints", ()):
        for number, (x, y, visibility) in enumerate(points.tolist()):
            if visibility > 0:
                draw.circle((x * zoom, y * zoom), _KEYPOINT_RADIUS, colour_of(number), "black")
    return picture


def _tint(pixels: Array, where: Array, colour: Colour) -> None:
    pixels[where] = pixels[where] * (1 - _OPACITY) + np.array(colour) * _OPACITY


def _write_name(draw: ImageDraw.ImageDraw, name: str, box: list[float], colour: Colour, picture_width: int) -> None:
    """Above the box where there is room, and never beyond the picture."""
    lines = fit(name, SIDE // 2)
    text = lines.texts[0] if lines.texts else ""
    width, height = lines.font.getlength(text) + 4, FONT_SIZE + 2
    left, top = max(min(box[0], picture_width - width), 0), max(box[1] - height, 0)
    draw.rectangle((left, top, left + width, top + height), colour)
    draw.text((left + 2, top), text, "black", lines.font)
