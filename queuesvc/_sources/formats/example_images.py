"""How an Example holds its image: encoded, as raw bytes, or as a list of numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.formats import JPEG_SIGNATURE, identify
from queuesvc._formats.example import Feature
from queuesvc._sources.formats import pixel_layout
from queuesvc._sources.formats.pixel_layout import Shape
from queuesvc._sources.scan_context import ScanContext

Features = Mapping[str, Feature]

_JPEG_END = b"\xff\xd9"
_PREFIXES = ("", "image/", "image_", "img_")
_SIDES = (("height", "rows"), ("width", "cols"), ("channels", "depth", "channel", "num_channels"))


def looks_encoded(features: Sequence[Feature]) -> bool:
    """Whether these values of one feature, from a few records, are image files.

    Raw pixels may start with a short signature such as BM by chance, and one damaged file must not hide the others.
    """
    strings = [bytes(values[0]) for f in features if f.kind == "bytes" and len(values := f.values()) == 1]
    formats = list(map(_format_of, strings))
    has_whole_jpeg = any(data.startswith(JPEG_SIGNATURE) and _JPEG_END in data[-64:] for data in strings)
    return "PNG" in formats or has_whole_jpeg or formats.count(None) < len(formats) / 2


def _format_of(data: bytes) -> str | None:
    try:
        return identify(data, Limits())
    except BadRecord:
        return None


class ImageFeature(NamedTuple):
    name: str
    kind: str
    """"encoded", or the kind of list that holds plain pixels."""
    dtype: str = "|u1"
    """Of pixels that are raw bytes."""
    shape: Shape | None = None
    """None where each record states its own."""
    planar: bool = False

    @classmethod
    def choose(cls, context: ScanContext, name: str, samples: Sequence[Features], where: str) -> "ImageFeature":
        """From the first few records."""
        holders = [features for features in samples if name in features and features[name].kind]
        if not holders or looks_encoded([features[name] for features in holders]):
            return cls(name, "encoded")
        first, dtype = holders[0], pixel_layout.dtype_option(context).str
        image = cls(
            name,
            str(first[name].kind),
            dtype,
            pixel_layout.shape_option(context),
            bool(pixel_layout.planar_option(context)),
        )
        what = f"the feature {name!r} of {where!r}, which is not an encoded image,"
        try:
            count = len(image.values(first))
            if image.shape is None and not _stated_sides(first, image.planar):
                return image._replace(shape=pixel_layout.guess_square(context, count, what))
            image.shape_of(first, count)
        except BadRecord as error:
            raise ConfigError(f"cannot read {what} as pixels: {error}; set shape, and dtype for raw bytes") from None
        return image

    def span(self, features: Features) -> tuple[int, int] | None:
        """Where the image lies in the payload, if it is one run of bytes that needs no parsing."""
        feature = features.get(self.name)
        if feature is None or feature.kind != self._feature_kind or self.kind == "int64":  # integers are varints
            return None
        spans = list(feature.spans())
        return spans[0] if len(spans) == 1 else None

    @property
    def _feature_kind(self) -> str:
        return "bytes" if self.kind == "encoded" else self.kind

    @property
    def span_dtype(self) -> str:
        return "<f4" if self.kind == "float32" else self.dtype

    def values(self, features: Features) -> Array:
        """The image's bytes or numbers, flat. Raises `BadRecord`."""
        feature, kind = features.get(self.name), self._feature_kind
        if feature is None or feature.kind != kind:
            raise BadRecord(f"the record has no {kind} feature {self.name!r}")
        values = feature.values()
        if kind != "bytes":
            return values
        if len(values) != 1:
            raise BadRecord(f"the feature {self.name!r} holds {len(values)} strings, not one")
        if len(values[0]) % np.dtype(self.dtype).itemsize:
            raise BadRecord(f"{len(values[0])} bytes are not a whole number of {np.dtype(self.dtype).name} values")
        return np.frombuffer(values[0], self.dtype)

    def shape_of(self, features: Features, count: int) -> Shape:
        """The shape of this record's `count` values. Raises `BadRecord`."""
        sides = self.shape or _stated_sides(features, self.planar)
        if not sides:
            raise BadRecord("the record does not state its height and width")
        # Four bytes a pixel may as well be one float as four channels, so only gray and RGB are guessed.
        guessed_channels = 3 if count == 3 * math.prod(sides) else 1
        channels = sides[2] if len(sides) == 3 else guessed_channels
        if min(sides) < 1 or count != sides[0] * sides[1] * channels:
            raise BadRecord(f"{count} values do not fit the shape {list(sides)}")
        return sides[0], sides[1], channels


def _stated_sides(features: Features, planar: bool) -> tuple[int, ...]:
    """Height, width and perhaps channels, from features with usual names. Empty if there are none."""

    def integers(*names: str) -> list[int]:
        found = (features.get(prefix + name) for name in names for prefix in _PREFIXES)
        return next((f.values().tolist() for f in found if f is not None and f.kind == "int64"), [])

    if len(shape := integers("shape")) in (2, 3):
        return (*shape[1:], shape[0]) if planar and len(shape) == 3 else tuple(shape)
    height, width, channels = (integers(*names) for names in _SIDES)
    return (*height, *width, *channels[:1]) if len(height) == len(width) == 1 else ()
