"""A translated dataset's files, as a source that `Pictures` can read."""

import hashlib
import io

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._decoders.formats import JPEG_SIGNATURE, PNG_SIGNATURE
from queuesvc._sample.translated import Files
from queuesvc._sources.base import Record
from queuesvc._storage.local import LocalFiles

_PNG_DEPTH_AT = 24
_HASHED_BYTES = 1 << 16


class ImageFiles:
    def __init__(self, files: Files, limits: Limits) -> None:
        self._files, self._limits, self._storage = files, limits, LocalFiles()
        self.size = len(files)
        # Entry points are checked against each file's bytes, so a likely identity is enough.
        ends = files.paths[:_HASHED_BYTES].tobytes(), files.paths[-_HASHED_BYTES:].tobytes()
        self.identity = hashlib.sha256(repr((self.size, ends)).encode()).hexdigest()[:32]

    def read(self, index: int) -> Record:
        data, stamp = self._storage.read(
            self._files.path(index).decode(errors="surrogateescape"), self._limits.max_image_bytes
        )
        if data.startswith(JPEG_SIGNATURE) or (data.startswith(PNG_SIGNATURE) and data[_PNG_DEPTH_AT] <= 8):
            return Record(data, stamp)
        # The dataset's pixels are Pillow's, which differ from the built-in decoders' for such as 16-bit files.
        from PIL import Image

        return Record(np.asarray(Image.open(io.BytesIO(data)).convert("RGB")), None)
