"""Zip and tar archives of image folders, read in place. `unpacked` reads them as the folder that they would give."""

from queuesvc._sources.formats.archive.tar import TarFormat
from queuesvc._sources.formats.archive.zip import ZipFormat

__all__ = ["TarFormat", "ZipFormat"]
