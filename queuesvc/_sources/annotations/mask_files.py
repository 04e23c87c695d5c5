"""Tells which of a folder's pictures are masks, and whose."""

import fnmatch
import os
import posixpath
import re
from typing import NamedTuple

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._decoders.formats import identify
from queuesvc._sources.annotations import pairing
from queuesvc._sources.scan_context import ScanContext, is_image
from queuesvc._storage import locate
from queuesvc._storage.patterns import expand

_OBJECT_FOLDER = "/segmentationobject/"
_SAMPLED_NAMES = 64
_MAX_VALUES_OF_A_TWIN = 32


class MaskFiles(NamedTuple):
    """All are locations."""

    classes: dict[str, str]
    """The class mask of each picture that has one."""
    objects: dict[str, str]
    unpaired: list[str]
    """Masks without a picture."""
    not_pictures: set[str]
    """All masks, and whatever else lies in their folders."""


def find_masks(context: ScanContext) -> MaskFiles | None:
    found = None
    if any(map(pairing.names_masks, context.listing.folders)) or "masks" in context.options:
        pictures = [context.root + name for name in context.listing.images]
        found = masks_among(context, pictures)
        if "masks" in context.options:
            # Beside `SegmentationClassAug`, the other masks are still no pictures.
            others = found or MaskFiles({}, {}, [], set())
            named = named_masks(context, [picture for picture in pictures if picture not in others.not_pictures])
            return named._replace(objects=others.objects, not_pictures=named.not_pictures | others.not_pictures)
    return found or _beside_pictures(context)


def named_masks(context: ScanContext, pictures: list[str]) -> MaskFiles:
    """By the option `masks`, which `locate_masks` has made absolute."""
    pattern: str = context.options["masks"]
    backend = context.storage.at(pattern)
    if backend.kind(pattern) == "folder":
        masks = [f"{pattern}/{name}" for name, _ in backend.walk(pattern + "/", context) if is_image(name)]
        stem = pairing.mask_stem
    else:
        root, matches = expand(pattern, backend, context)
        masks = [root + name for name, _ in matches if is_image(name)]
        start, star, end = posixpath.basename(pattern).partition("*")
        wild = re.compile(f"(?s).{{{len(start)}}}(.*?){fnmatch.translate(end)}")

        def stem(name: str) -> str:
            match = wild.match(posixpath.basename(name)) if star and "." in end else None
            return match[1] if match else pairing.mask_stem(name)

    taken = set(masks)
    pictures = [picture for picture in pictures if picture not in taken]
    pairs = pairing.pair(pictures, masks, stem, anywhere=True) | pairing.pair(pictures, masks, anywhere=True)
    pairs = pairs or pairing.pair_by_numbers(pictures, masks, anywhere=True)
    if not pairs:
        raise ConfigError(f"masks: no file in {pattern!r} has the stem of a picture of {context.location!r}")
    return MaskFiles(pairs, {}, sorted(taken.difference(pairs.values())), taken)


def locate_masks(context: ScanContext, masks: str) -> str:
    """Looks inside the dataset, then where the configuration is, and then beside the dataset."""
    pattern = masks.replace("{stem}", "*")
    fixed = re.split(r"[*?\[{]", pattern)[0]
    folder = pattern if fixed == pattern else posixpath.dirname(fixed) or "."
    for base in (context.root, os.fspath(context.base), posixpath.dirname(context.root[:-1])):
        if context.storage.at(start := _joined(base, folder)).kind(start) == "folder":
            return _joined(base, pattern)
    raise ConfigError(f"masks: there is no folder {folder!r}, here or in {context.location!r}")


def _joined(base: str, path: str) -> str:
    return locate(path if "://" in path or path[0] == "~" else posixpath.join(base, path).removesuffix("/."), "/")


def masks_among(context: ScanContext, names: list[str]) -> MaskFiles | None:
    """Those of these locations that have folders of their own."""
    folders = {posixpath.dirname(name) for name in names}
    # The folder that wraps a whole dataset may well be called `segmentation`.
    top = len(posixpath.commonprefix([folder + "/" for folder in folders]).rpartition("/")[0])
    suspects = {folder for folder in folders if pairing.names_masks(folder[top:])}
    objects = {folder for folder in folders if f"/{folder.lower()}/".endswith(_OBJECT_FOLDER)}
    pictures = [name for name in names if posixpath.dirname(name) not in suspects | objects]
    masks = [name for name in names if posixpath.dirname(name) in suspects - objects]
    pairs = pairing.pair(pictures, masks, pairing.mask_stem) | pairing.pair(pictures, masks)
    pairs = pairs or _by_looser_names(context, pictures, masks)
    used = {posixpath.dirname(mask) for mask in pairs.values()}
    if not pairs or 2 * len(pairs) < min(len(pictures), sum(posixpath.dirname(mask) in used for mask in masks)):
        return None
    instances = pairing.pair(pictures, (name for name in names if posixpath.dirname(name) in objects), anywhere=True)
    # Of Cityscapes' three files for each picture, only one is named like those that are paired.
    endings, paired = {_ending(mask) for mask in pairs.values()}, set(pairs.values())
    unpaired = [m for m in masks if m not in paired and posixpath.dirname(m) in used and _ending(m) in endings]
    return MaskFiles(pairs, instances, unpaired, set(names).difference(pictures))


def _by_looser_names(context: ScanContext, pictures: list[str], masks: list[str]) -> dict[str, str]:
    """Classes may be named so too, so the files must also look like masks."""
    pairs = pairing.pair_by_numbers(pictures, masks)
    pairs = pairs or pairing.pair(pictures, filter(pairing.has_mask_suffix, masks), pairing.mask_stem, anywhere=True)
    return pairs if all(_has_few_values(context, mask) for mask in list(pairs.values())[:3]) else {}


def _ending(mask: str) -> str:
    return posixpath.basename(mask).removeprefix(pairing.mask_stem(mask))


def _beside_pictures(context: ScanContext) -> MaskFiles | None:
    """`1_mask.png` beside `1.jpg`, or a `1.png` of a few gray levels beside it."""
    images = context.listing.images
    # Runs of neighbours, since masks and pictures take turns.
    starts = np.linspace(0, len(images) - 1, _SAMPLED_NAMES).astype(np.int64)
    sampled = images.take(np.unique(np.minimum(starts[:, None] + np.arange(3), len(images) - 1)))
    if 4 * sum(map(pairing.has_mask_suffix, sampled)) >= len(sampled):
        is_mask, stem = pairing.has_mask_suffix, pairing.mask_stem
    elif 4 * len({name.rpartition(".")[0] for name in sampled}) <= 3 * len(sampled) + 2:
        is_mask, stem = _is_png, pairing.stem_of
    else:
        return None
    masks, pictures = [name for name in images if is_mask(name)], [name for name in images if not is_mask(name)]
    pairs = pairing.pair(pictures, masks, stem)
    if not pairs or 4 * len(pairs) < 3 * max(len(masks), len(pictures)):
        return None
    some_masks = [context.root + mask for mask in list(pairs.values())[:3]]
    if not all("mask" in pairing.stem_of(mask).lower() or _has_few_values(context, mask) for mask in some_masks):
        return None
    located = {context.root + picture: context.root + mask for picture, mask in pairs.items()}
    all_masks = {context.root + mask for mask in masks}
    return MaskFiles(located, {}, sorted(all_masks.difference(located.values())), all_masks)


def _is_png(name: str) -> bool:
    return name.lower().endswith(".png")


def _has_few_values(context: ScanContext, location: str) -> bool:
    from queuesvc._decoders.pillow import stored_values

    try:
        data = context.storage.at(location).read(location, context.limits.max_image_bytes)[0]
        values, _ = stored_values(data, identify(data, context.limits), context.limits)
    except BadRecord:
        return False
    is_gray = values.ndim == 2 or (values == values[:, :, :1]).all()
    return "mask_values" in context.options or bool(is_gray and len(np.unique(values)) <= _MAX_VALUES_OF_A_TWIN)
