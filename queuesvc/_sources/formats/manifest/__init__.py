"""Manifests: tables that list image files, as people save them.

`text` decodes the file, `delimited` and `json_lines` parse it into a `Sheet` of text cells, `roles` and `split_column`
tell what each column is for, `values` types the cells, `table` puts them together, and `paths` finds the files.
"""

from queuesvc._sources.formats.manifest.reading import ManifestFormat

__all__ = ["ManifestFormat"]
