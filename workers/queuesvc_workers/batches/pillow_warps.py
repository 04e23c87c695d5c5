"""Runs the rotations, shears and shifts that Python code asks of Pillow with the built-in kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from queuesvc_workers.kernels import rotate

_FILTERS = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}  # Nearest is quick as it is.


class _Warped(Image.Image):
    """`rotate` calls `transform` too."""

    def transform(  # type: ignore[override]
        self, size: Any, method: Any, data: Any = None, resample: Any = 0, *, fillcolor: Any = None
    ) -> Image.Image:
        is_colour = type(fillcolor) is tuple and [type(n) is int and 0 <= n < 256 for n in fillcolor] == [True] * 3
        if method != Image.Transform.AFFINE or resample not in _FILTERS or not is_colour:
            return super().transform(size, method, data, resample, fillcolor=fillcolor)
        out = np.empty((size[1], size[0], 3), np.uint8)
        rotate.affine(np.asarray(self), data, out, interpolation=_FILTERS[resample], fill=fillcolor)
        return Image.fromarray(out)


def call(function: Callable[..., Any], image: Any, *arguments: Any, **options: Any) -> Any:
    """Within one gray level of `function(image, ...)`, which works out the matrix as it always does."""
    if isinstance(image, Image.Image) and image.mode == "RGB":
        image = image.copy()
        image.__class__ = _Warped
    return function(image, *arguments, **options)
