"""Helpers for the tests of kernels and colour steps."""

import ctypes
import mmap

import numpy as np
from PIL import Image

from queuesvc._base.limits import Limits
from queuesvc._decoders.base import Pixels
from queuesvc._order import draws
from queuesvc._recipes import resolve
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.pipeline import Pipeline
from queuesvc_workers.transforms.sample import Sample
from support import real_data


def noise(*shape, seed=0):
    """Bytes that are the same in every version of NumPy."""
    return draws.bits(seed, np.arange(np.prod(shape))).astype(np.uint8).reshape(shape)


def photo_paths(every=1):
    return sorted(path for path in real_data("imagenet").rglob("*") if path.suffix.lower() == ".jpeg")[::every]


def photo(path, size=None):
    with Image.open(path) as image:
        rgb = image.convert("RGB")
    return np.array(rgb.resize(size) if size else rgb)


def to_pillow(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def difference(ours, theirs):
    theirs = np.atleast_3d(np.asarray(theirs))
    assert ours.shape == theirs.shape
    return ours.astype(np.float64) - theirs


def distance(ours, theirs):
    return np.abs(difference(ours, theirs)).max()


def fenced(pixels, at_end):
    """A copy that touches a page which may not be read or written, so that one byte too far is a crash."""
    page = mmap.PAGESIZE
    inner = -(-pixels.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for fence in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page), 0) == 0
    copy = np.ndarray(pixels.shape, pixels.dtype, memory, page + (inner - pixels.nbytes if at_end else 0))
    copy[...] = pixels
    return copy


def planned(steps, count=1, seed=0):
    """A pipeline and its plan for the first `count` positions."""
    pipeline = Pipeline(resolve([{"op": "decode", "channels": 0}, *steps]).steps, Limits())
    return pipeline, pipeline.plan(seed, np.arange(count), np.zeros(count, np.int64))


def samples(steps, pixels, count=1, seed=0):
    """What the steps make of one image at the first `count` positions. The image is read-only, as a cached one is."""
    pipeline, plan = planned(steps, count, seed)
    source = pixels.view()
    source.setflags(write=False)
    return [pipeline.run(plan, row, Pixels(source), np.empty(0, np.uint8))["image"] for row in range(count)]


def finished(sample):
    """The float32 values that a trainer gets."""
    return sample.array if sample.scale is None else sample.array * sample.scale + sample.offset


def run(step, pixels):
    return samples([step], pixels)[0].array


def applied(step, pixels, draws):
    """What an implemented step makes of an image with these draws."""
    sample = Sample(Canvas(Pixels(pixels), Limits()))
    step.apply(sample, draws)
    return sample.image.pixels()
