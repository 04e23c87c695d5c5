"""Each row of a batch as one picture: its views side by side, with their targets drawn."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from queuesvc._base.types import Array
from queuesvc._client.batch import Batch
from queuesvc._preview.overlay import draw_targets
from queuesvc._preview.pixels import picture_of, value_range

_GAP = 4
_MIN_SHEET_WIDTH = 452  # Two views of 224 and the gap between them.


class View(NamedTuple):
    image: Array
    """Without what `dynamic_pad` has added."""
    objects: dict[str, Array] | None
    class_map: Array | None


def views_of(batch: Batch, row: int) -> list[View]:
    """One for an ordinary sample, and none for a row that is not valid."""
    if not batch.valid[row]:
        return []
    parts: list[Any] = [batch.images, batch.sizes, batch.objects, batch.segmentation]
    if isinstance(parts[0], list):
        by_view = [[None if part is None else part[view] for part in parts] for view in range(len(parts[0]))]
    else:
        by_view = [parts]
    views = []
    for view in by_view:
        image, size, objects, class_map = (None if part is None else part[row] for part in view)
        assert image is not None and size is not None
        views.append(View(image[tuple(map(slice, size[: image.ndim]))], objects, class_map))
    return views


def pictures_of(rows: Sequence[list[View]], object_classes: Sequence[str]) -> list[Image.Image | None]:
    """None for a row that has nothing to show."""
    black, white = value_range([view.image for views in rows for view in views])

    def draw(view: View) -> Image.Image:
        picture = picture_of(view.image, black, white)
        if view.objects is None and view.class_map is None:
            return picture
        return draw_targets(picture, view.image.shape[:2], view.objects, view.class_map, object_classes)

    return [_side_by_side([draw(view) for view in views if view.image.size]) for views in rows]


def problem_in(views: list[View]) -> str | None:
    if not all(view.image.size for view in views):
        return "empty"
    return None if all(np.isfinite(view.image).all() for view in views) else "NaN or infinity"


def _side_by_side(pictures: list[Image.Image]) -> Image.Image | None:
    """From left to right, on as many lines as they need."""
    if len(pictures) < 2:
        return pictures[0] if pictures else None
    max_width = max(_MIN_SHEET_WIDTH, pictures[0].width + _GAP + pictures[1].width)
    corners, x, y, right, bottom = [], 0, 0, 0, 0
    for picture in pictures:
        if x + picture.width > max_width:
            x, y = 0, bottom + _GAP
        corners.append((x, y))
        right, bottom = max(right, x + picture.width), max(bottom, y + picture.height)
        x += picture.width + _GAP
    sheet = Image.new("RGB", (right, bottom), "white")
    for picture, corner in zip(pictures, corners, strict=True):
        sheet.paste(picture, corner)
    return sheet
