"""Folders of images, on disk or inside archives.

`tree` and `split_folders` tell splits and classes from the folders' names. `side_files` finds the tables that lie
beside the pictures, `matching` finds the picture that a row names, and `side_splits` and `side_labels` apply what the
tables say.
"""

from queuesvc._sources.formats.folder.reading import FolderFormat

__all__ = ["FolderFormat"]
