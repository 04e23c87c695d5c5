"""JPEGs as pictures that decode only the box asked for, and leave anything irregular to the reference decoder."""

import weakref
from collections.abc import Callable, Mapping, Sequence

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders import DecodeOptions, Patch, Picture, open_picture
from queuesvc._decoders.arrays import to_gray
from queuesvc._decoders.exif import orient
from queuesvc._decoders.jpeg_header import read_header, reduction
from queuesvc._sources.base import Stamp
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc_workers.decode.jpeg import entry_points
from queuesvc_workers.decode.jpeg.decoder import Decoder
from queuesvc_workers.decode.jpeg.entry_point_file import EntryPointFile

_FOLDER_SHARE = 0.5
"""Of the cache folder, for the entry points of all datasets, so that they do not evict each other or the indexes."""

_MAX_DECODERS = 4
"""Enough for a mosaic. With more pictures open at once, some are loaded twice."""

_ONE_CODE = b"\x01" + bytes(16)
_GRAY_PIXEL = b"".join(
    (
        b"\xff\xd8\xff\xdb\x00\x43\x00" + b"\x01" * 64,
        b"\xff\xc0\x00\x0b\x08\x00\x01\x00\x01\x01\x01\x11\x00",
        b"\xff\xc4\x00\x26\x00" + _ONE_CODE + b"\x10" + _ONE_CODE,
        b"\xff\xda\x00\x08\x01\x01\x00\x00\x3f\x00\x3f\xff\xd9",
    )
)
"""The smallest JPEG that runs every kernel."""


class _SharedDecoder(Decoder):
    holder: Callable[[], object] = staticmethod(lambda: None)
    """A weak reference to the picture whose file is loaded."""


class JpegPictures:
    """One for each worker. `datasets` gives each one's identity and size. Entry points are stored in `folder`."""

    def __init__(self, limits: Limits, folder: CacheFolder | None, datasets: Sequence[tuple[str, int]]) -> None:
        self.limits, self._decoders = limits, [_SharedDecoder()]
        self.counters = dict.fromkeys(("entry_hits", "entry_misses", "entry_bytes", "jpeg_fallbacks"), 0)
        self._folder = folder
        self._files: dict[int, EntryPointFile] = {}
        self.use(dict(enumerate(datasets)))

    def use(self, datasets: Mapping[int, tuple[str, int]]) -> None:
        """Keep entry points for these datasets, by number, from here on."""
        if folder := self._folder:
            per_record = _FOLDER_SHARE * folder.limit_bytes / max(sum(size for _, size in datasets.values()), 1)
            self._files = {
                number: EntryPointFile(folder, identity, size, int(per_record * size))
                for number, (identity, size) in datasets.items()
            }

    def prepare(self) -> None:
        """Compile or load the kernels."""
        if picture := self.open(_GRAY_PIXEL, DecodeOptions(), 0, 0, None):
            picture.patch(0, 0, 1, 1)

    def open(
        self, data: bytes, options: DecodeOptions, dataset: int, index: int, stamp: Stamp | None
    ) -> Picture | None:
        """A picture, or None to use the reference decoder. Raises `BadRecord`."""
        decoder, orientation, factor = self._free_decoder(), 1, 1
        accepted = decoder.load(data, self.limits.max_image_pixels)
        is_reduced = accepted and reduction(decoder.height, decoder.width, options.min_side) > 1
        if is_reduced or (accepted and options.exif and decoder.has_exif):
            header = read_header(data, self.limits)
            factor = header.reduction(options.min_side)
            accepted = decoder.reduce(factor)
            orientation = header.orientation if options.exif else 1
        if not accepted:
            self.counters["jpeg_fallbacks"] += 1
            return None
        known = None
        if self._files and stamp:
            jpeg = entry_points.JpegRecord(index, stamp, data, decoder.down, decoder.across)
            known = self._all_entries(decoder, self._files[dataset], jpeg)
        return _JpegPicture(self, decoder, data, options, orientation, factor, known)

    def _free_decoder(self) -> _SharedDecoder:
        """The first that no open picture holds, so that one picture at a time keeps using the same memory."""
        for decoder in self._decoders:
            if decoder.holder() is None:
                return decoder
        if len(self._decoders) < _MAX_DECODERS:
            self._decoders.append(_SharedDecoder())
        self._decoders[-1].holder = _SharedDecoder.holder
        return self._decoders[-1]

    def _all_entries(
        self, decoder: Decoder, file: EntryPointFile, jpeg: entry_points.JpegRecord
    ) -> tuple[Array, int] | None:
        """The entry points of a whole picture and their spacing, if they are stored or can be stored now."""
        if not jpeg.is_worth_storing():
            return None
        packed = file.read(jpeg.record)
        if packed and (known := entry_points.unpack(jpeg, packed)):
            self.counters["entry_hits"] += 1
            return known
        self.counters["entry_misses"] += 1
        if packed is None:
            return None
        size = jpeg.packed_bytes(jpeg.spacing())
        in_place = size <= len(packed) and entry_points.belongs_to(packed, jpeg.record)
        if not (in_place or file.has_room(size)):
            return None
        entries = decoder.find_entries(jpeg.down)
        if entries is None:
            return None
        packed = entry_points.pack(jpeg, entries)
        if file.write(jpeg.record, packed, in_place):
            self.counters["entry_bytes"] += len(packed)
        return entries.copy(), 1


class _JpegPicture:
    """A file that a decoder has loaded, and loads again if it has since worked on another."""

    def __init__(
        self,
        owner: JpegPictures,
        decoder: _SharedDecoder,
        data: bytes,
        options: DecodeOptions,
        orientation: int,
        factor: int,
        known: tuple[Array, int] | None,
    ) -> None:
        self._owner, self._data, self._options = owner, data, options
        self._orientation, self._factor, self._known = orientation, factor, known
        self._decoder, decoder.holder = decoder, weakref.ref(self)
        self._reference: Picture | None = None
        height, width, channels = decoder.height, decoder.width, options.channels or 3
        self.shape = (height, width, channels) if orientation < 5 else (width, height, channels)

    def patch(self, top: int, left: int, height: int, width: int) -> Patch:
        # The kernels would write out of bounds.
        if not (0 <= top < top + height <= self.shape[0] and 0 <= left < left + width <= self.shape[1]):
            raise ValueError(f"the box {(top, left, height, width)} is empty or outside a picture of {self.shape}")
        if not self._reference:
            decode = self._stored if self._orientation == 1 else self._oriented
            if patch := decode(top, left, height, width):
                return patch
            self._owner.counters["jpeg_fallbacks"] += 1
            self._reference = open_picture(self._data, self._options, self._owner.limits)
        return self._reference.patch(top, left, height, width)

    def _stored(self, top: int, left: int, height: int, width: int) -> Patch | None:
        decoder, channels = self._decoder, self.shape[2]
        if decoder.holder() is not self:
            decoder.load(self._data, self._owner.limits.max_image_pixels)
            decoder.reduce(self._factor)
            decoder.holder = weakref.ref(self)
        entries, spacing = self._known or (decoder.find_entries(decoder.rows_for(top + height)), 1)
        if entries is None:
            return None
        patch = decoder.decode(entries, spacing, top, left, height, width, max(channels, decoder.components))
        return patch._replace(pixels=to_gray(patch.pixels)) if patch and channels < decoder.components else patch

    def _oriented(self, top: int, left: int, height: int, width: int) -> Patch | None:
        """Undo the steps of `orient` on the box, and do them on its pixels."""
        y = self.shape[0] - top - height if self._orientation in (3, 4, 7, 8) else top
        x = self.shape[1] - left - width if self._orientation in (2, 3, 6, 7) else left
        box = (y, x, height, width) if self._orientation < 5 else (x, y, width, height)
        patch = self._stored(*box)
        return patch and Patch(orient(patch.pixels[:, box[1] - patch.left :], self._orientation), top, left)
