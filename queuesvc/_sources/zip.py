"""The zip format."""

from queuesvc._sources.folder import FolderFormat


class ZipFormat(FolderFormat):
    name = "zip"
