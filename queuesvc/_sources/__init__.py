"""Datasets, whatever their format.

`registry.py` lists the formats, each of which recognises its own files in `select`; `format.py` says how to add one.
`opening.py` turns a configuration into handles, `build.py` scans a source, and `index/` stores what the scan found.
"""

from queuesvc._sources.opening import DATASET_OPTIONS, attach, ignored_files, open_datasets
from queuesvc._sources.saved import saved_files

__all__ = ["DATASET_OPTIONS", "attach", "ignored_files", "open_datasets", "saved_files"]
