"""Datasets, whatever their format. `format.py` says how a format plugs in."""

from queuesvc._sources.opening import DATASET_OPTIONS, attach, ignored_files, open_datasets
from queuesvc._sources.saved import saved_files

__all__ = ["DATASET_OPTIONS", "attach", "ignored_files", "open_datasets", "saved_files"]
