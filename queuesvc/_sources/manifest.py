"""The manifest format."""

from queuesvc._sources.folder import FolderFormat


class ManifestFormat(FolderFormat):
    name = "manifest"
