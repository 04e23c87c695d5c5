"""The table of formats."""

from queuesvc._sources.folder import FolderFormat
from queuesvc._sources.format import Format, Live
from queuesvc._sources.manifest import ManifestFormat
from queuesvc._sources.zip import ZipFormat

FORMATS: tuple[Format, ...] = (ZipFormat(), ManifestFormat(), FolderFormat())
"""In the order in which they are tried. Archives and manifests come last, for they often lie beside other data."""

LIVE: dict[str, Live] = {}
"""Sources without files, by the key that chooses them."""
