"""Manifests: tables that list image files, as people save them.

`text` decodes the file, `delimited` and `json_lines` parse it into a `Sheet` of text cells, `roles` tells what each
column is for, `values` types the cells, and `paths` finds the files.
"""

from queuesvc._sources.formats.manifest.reading import ManifestFormat, labels_beside, warn_of_unused

__all__ = ["ManifestFormat", "labels_beside", "warn_of_unused"]
