"""Running recipes in tests, without a daemon."""

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._decoders.base import Patch
from queuesvc._order import draws
from queuesvc._recipes import resolve
from queuesvc_workers.transforms.pipeline import Pipeline

MOVING_STEPS = [
    {"op": "resize", "size": 75},
    {"op": "cover", "size": [60, 100]},
    {"op": "resize", "size": [50, 100], "interpolation": "bicubic", "antialias": False},
    {"op": "pad", "padding": [1, 2, 3, 4]},
    {"op": "flip"},
    {"op": "random_flip", "direction": "vertical"},
    {"op": "rotate", "degrees": 60, "interpolation": "bilinear"},
    {"op": "rotate", "degrees": 180, "interpolation": "bilinear", "expand": True},
    {"op": "rotate", "degrees": 20, "interpolation": "bilinear", "center": [30, 10]},
    {"op": "random_resize", "min_size": 50, "max_size": 90},
    {"op": "random_shortest_size", "min_size": [50, 70, 90], "max_size": 110},
    {"op": "scale_jitter", "target_size": [84, 84], "scale_range": [0.8, 1.5]},
    {"op": "random_affine", "degrees": 40, "translate": [0.1, 0.1], "shear": 15, "interpolation": "bilinear"},
    {"op": "random_affine", "degrees": 0, "scale": [0.9, 1.5], "interpolation": "bilinear", "output_size": 70},
    {"op": "random_perspective", "distortion_scale": 0.2, "p": 1},
    {"op": "random_zoom_out", "side_range": [1, 1.5]},
    {"op": "fixed_size_crop", "size": [64, 70]},
    {"op": "letterbox", "size": [90, 100], "fill": 0},
]
"""Geometric steps for a picture of 60 x 84. Tests add the crops, as tight as their checks can bear."""


def pipeline(recipe, limits=None, **options):
    return Pipeline(resolve(recipe, trusted=True, **options).steps, limits or Limits())


def noise(*shape, seed=0):
    """Bytes that are the same with every version of NumPy."""
    return (draws.bits(seed, np.arange(np.prod(shape))) >> np.uint64(56)).astype(np.uint8).reshape(shape)


def plan_for(line, count, controls=0, seed=0):
    return line.plan(seed, np.arange(count), np.broadcast_to(controls, count))


class Stingy:
    """A picture that gives only the box that is asked for, inside a margin of junk, and remembers it."""

    def __init__(self, array):
        self.array, self.shape, self.boxes = array, array.shape, []

    def patch(self, top, left, height, width):
        assert 0 <= top < top + height <= self.shape[0]
        assert 0 <= left < left + width <= self.shape[1]
        self.boxes.append((top, left, height, width))
        above, before = min(top, 2), min(left, 3)
        box = self.array[top : top + height, left : left + width]
        pixels = np.pad(box, ((above, 1), (before, 2), (0, 0)), constant_values=171)
        pixels.setflags(write=False)
        return Patch(pixels, top - above, left - before)


def values(sample):
    """What a client makes of a sample, or of a block of them."""
    pixels, scale, offset = sample if isinstance(sample, tuple) else (sample.values, sample.scale, sample.offset)
    if scale is None:
        assert (pixels.dtype, offset) == (np.float32, None)
        return pixels.copy()
    assert (pixels.dtype, scale.dtype, offset.dtype) == (np.uint8, np.float32, np.float32)
    assert scale.shape == offset.shape
    if scale.ndim == 2:
        scale, offset = (part.reshape(len(part), *[1] * (pixels.ndim - 2), -1) for part in (scale, offset))
    return pixels.astype(np.float32) * scale + offset


def run(line, image, plan=None, row=0):
    return line.run(plan or plan_for(line, 1), row, Stingy(image), np.empty(1 << 18, np.uint8))["image"]


def inject(line, plan, op, *, active=None, uniforms=None):
    """Replace what `plan` drew for the step `op`."""
    (index,) = (n for n, step in enumerate(line.steps) if step.name == op)
    if active is not None:
        plan.active[index] = active
    if uniforms is not None:
        plan.draws[index] = line.steps[index].draw(np.array(uniforms, np.float64, ndmin=2))
