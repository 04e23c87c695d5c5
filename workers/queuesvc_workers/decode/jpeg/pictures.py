"""JPEGs as pictures that decode only what is asked of them, and go the plain way whenever anything is irregular."""

from collections.abc import Sequence

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders import DecodeOptions, Patch, Picture, open_picture
from queuesvc._decoders.arrays import to_gray
from queuesvc._decoders.exif import orient
from queuesvc._decoders.jpeg_header import read_header
from queuesvc._sources.base import Stamp
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc_workers.decode.jpeg import entry_points
from queuesvc_workers.decode.jpeg.decoder import Decoder
from queuesvc_workers.decode.jpeg.entry_point_file import EntryPointFile

_FOLDER_SHARE = 0.5
"""Of the cache folder, for the notes of all datasets together, so that they do not evict each other or the indexes."""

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


class JpegPictures:
    """One for each worker. `datasets` gives each one's identity and size. Without a `folder`, no notes are kept."""

    def __init__(self, limits: Limits, folder: CacheFolder | None, datasets: Sequence[tuple[str, int]]) -> None:
        self.limits, self.decoder = limits, Decoder()
        self.counters = dict.fromkeys(("entry_hits", "entry_misses", "entry_bytes", "jpeg_fallbacks"), 0)
        self._files: list[EntryPointFile] = []
        if folder:
            per_record = _FOLDER_SHARE * folder.limit_bytes / max(sum(size for _, size in datasets), 1)
            self._files = [
                EntryPointFile(folder, identity, size, int(per_record * size)) for identity, size in datasets
            ]

    def prepare(self) -> None:
        """Compile or load the kernels."""
        if picture := self.open(_GRAY_PIXEL, DecodeOptions(), 0, 0, None):
            picture.patch(0, 0, 1, 1)

    def open(
        self, data: bytes, options: DecodeOptions, dataset: int, index: int, stamp: Stamp | None
    ) -> Picture | None:
        """A picture that is valid until the next call, or None to take the plain path. Raises `BadRecord`."""
        decoder, orientation = self.decoder, 1
        taken = decoder.load(data, self.limits.max_image_pixels)
        if taken and (options.min_side or (options.exif and decoder.has_exif)):
            header = read_header(data, self.limits)
            taken = decoder.reduce(header.reduction(options.min_side))
            orientation = header.orientation if options.exif else 1
        if not taken:
            self.counters["jpeg_fallbacks"] += 1
            return None
        noted = None
        if self._files and stamp:
            noted = self._noted_entries(
                self._files[dataset], entry_points.Subject(index, stamp, data, decoder.down, decoder.across)
            )
        return _JpegPicture(self, data, options, orientation, noted)

    def _noted_entries(self, file: EntryPointFile, subject: entry_points.Subject) -> tuple[Array, int] | None:
        """The entries of a whole picture and their spacing, if it has a note or is given one now."""
        if not subject.is_worth_a_note():
            return None
        note = file.read(subject.record)
        if note and (noted := entry_points.unpack(subject, note)):
            self.counters["entry_hits"] += 1
            return noted
        self.counters["entry_misses"] += 1
        if note is None:
            return None
        size = subject.note_bytes(subject.spacing())
        in_place = size <= len(note) and entry_points.is_about(note, subject.record)
        if not (in_place or file.has_room(size)):
            return None
        entries = self.decoder.find_entries(subject.down)
        if entries is None:
            return None
        note = entry_points.pack(subject, entries)
        if file.write(subject.record, note, in_place):
            self.counters["entry_bytes"] += len(note)
        return entries, 1


class _JpegPicture:
    """The file that the owner's decoder has loaded."""

    def __init__(
        self,
        owner: JpegPictures,
        data: bytes,
        options: DecodeOptions,
        orientation: int,
        noted: tuple[Array, int] | None,
    ) -> None:
        self._owner, self._data, self._options, self._orientation, self._noted = (
            owner,
            data,
            options,
            orientation,
            noted,
        )
        self._plain: Picture | None = None
        height, width, channels = owner.decoder.height, owner.decoder.width, options.channels or 3
        self.shape = (height, width, channels) if orientation < 5 else (width, height, channels)

    def patch(self, top: int, left: int, height: int, width: int) -> Patch:
        # The kernels would write out of bounds.
        if not (0 <= top < top + height <= self.shape[0] and 0 <= left < left + width <= self.shape[1]):
            raise ValueError(f"the box {(top, left, height, width)} is empty or outside a picture of {self.shape}")
        if not self._plain:
            decode = self._stored if self._orientation == 1 else self._turned
            if patch := decode(top, left, height, width):
                return patch
            self._owner.counters["jpeg_fallbacks"] += 1
            self._plain = open_picture(self._data, self._options, self._owner.limits)
        return self._plain.patch(top, left, height, width)

    def _stored(self, top: int, left: int, height: int, width: int) -> Patch | None:
        decoder, channels = self._owner.decoder, self.shape[2]
        entries, spacing = self._noted or (decoder.find_entries(decoder.rows_for(top + height)), 1)
        if entries is None:
            return None
        patch = decoder.decode(entries, spacing, top, left, height, width, max(channels, decoder.components))
        return patch._replace(pixels=to_gray(patch.pixels)) if patch and channels < decoder.components else patch

    def _turned(self, top: int, left: int, height: int, width: int) -> Patch | None:
        """Undo the steps of `orient` on the box, and do them on its pixels."""
        y = self.shape[0] - top - height if self._orientation in (3, 4, 7, 8) else top
        x = self.shape[1] - left - width if self._orientation in (2, 3, 6, 7) else left
        box = (y, x, height, width) if self._orientation < 5 else (x, y, width, height)
        patch = self._stored(*box)
        return patch and Patch(orient(patch.pixels[:, box[1] - patch.left :], self._orientation), top, left)
