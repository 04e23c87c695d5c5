"""Steps that crop by boxes, put pictures on a larger canvas, and drop objects."""

import math
from typing import Any

import numpy as np

from queuesvc._recipes import detection_steps as specs
from queuesvc_workers.kernels import iou_crop, resize
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.sample import Sample


def _place(sample: Sample[Canvas], top: int, left: int, size: tuple[int, int], fill: list[int]) -> None:
    """Pad the sample to `size`, with its upper left corner at (top, left)."""
    height, width = sample.size
    if size != (height, width):
        sample.pad((left, top, size[1] - width - left, size[0] - height - top), "constant", fill)


class RandomIouCrop(Step):
    args: specs.RandomIouCrop
    uniforms = 1
    """The number of tries has no useful bound, so this one number seeds them all."""

    def __init__(self, args: specs.RandomIouCrop) -> None:
        super().__init__(args)
        bounds = args.min_scale, args.max_scale, args.min_aspect_ratio, args.max_aspect_ratio
        self._rules = np.array(args.sampler_options), args.trials, bounds

    def prepare(self) -> None:
        iou_crop.choose(np.ones((1, 4)), 1, 1, 0.0, *self._rules)

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        objects = sample.objects
        height, width = sample.size
        if objects is not None and (chosen := iou_crop.choose(objects.boxes, height, width, draws[0], *self._rules)):
            box, is_centred_inside = chosen
            objects.keep(is_centred_inside)
            sample.crop(*box)


class RandomZoomOut(Step):
    args: specs.RandomZoomOut
    uniforms = 3

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        (height, width), (low, high) = sample.size, self.args.side_range
        ratio = low + draws[0] * (high - low)
        rows, columns = int(height * ratio), int(width * ratio)
        top, left = int((rows - height) * draws[1]), int((columns - width) * draws[2])
        _place(sample, top, left, (rows, columns), self.args.fill)


class FixedSizeCrop(Step):
    args: specs.FixedSizeCrop
    uniforms = 2

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        (height, width), (rows, columns) = sample.size, self.args.size
        down, across = draws[0], draws[0 if self.args.diagonal else 1]
        top, left = int(down * (max(height - rows, 0) + 1)), int(across * (max(width - columns, 0) + 1))
        sample.crop(top, left, min(height, rows), min(width, columns))
        _place(sample, 0, 0, (rows, columns), self.args.fill)


class Letterbox(Step):
    args: specs.Letterbox

    def prepare(self) -> None:
        resize.prepare()

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        (height, width), (rows, columns), args = sample.size, self.args.size, self.args
        ratio = min(rows / height, columns / width, math.inf if args.scale_up else 1)
        height, width = max(round(height * ratio), 1), max(round(width * ratio), 1)
        sample.resize((height, width), args.interpolation, args.antialias)
        top, left = ((rows - height) // 2, (columns - width) // 2) if args.center else (0, 0)
        _place(sample, top, left, (rows, columns), args.fill)


class Mosaic(Step):
    """Two draws place the centre. The others choose the partners, which the caller gives as `sample.partners`."""

    args: specs.Mosaic
    PARTNERS = 3
    uniforms = 2 + PARTNERS

    def prepare(self) -> None:
        resize.prepare()

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        rows, columns = self.args.size
        y, x = int(rows * (0.5 + draws[0])), int(columns * (0.5 + draws[1]))
        placed = []
        for corner, tile in enumerate([sample, *sample.partners]):
            height, width = tile.size
            ratio = min(rows / height, columns / width)
            height, width = min(math.ceil(height * ratio), rows), min(math.ceil(width * ratio), columns)
            if (height, width) != tile.size:
                tile.resize((height, width), "bilinear", True)
            is_below, is_right = divmod(corner, 2)
            placed.append((tile, y if is_below else y - height, x if is_right else x - width))
        size = 2 * rows, 2 * columns
        sample.join_targets(placed, size)
        sample.image.join([(tile.image, top, left) for tile, top, left in placed], size, self.args.fill)
        if sample.objects is not None:
            # As in Ultralytics, what the mosaic's own edge cuts off does not count as hidden.
            sample.objects.shares = np.ones(len(sample.objects.boxes))


class FilterBoxes(Step):
    args: specs.FilterBoxes
    in_place = True

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        objects, args = sample.objects, self.args
        if objects is not None:
            objects.filter(args.min_size, args.min_area, args.min_visibility, args.max_aspect_ratio or 0)
