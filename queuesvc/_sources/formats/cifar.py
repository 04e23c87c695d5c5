"""The binary versions of CIFAR-10 and CIFAR-100: label bytes, then three planes of 32 x 32."""

import posixpath
import re
from typing import ClassVar

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._formats.fixed_length import Framing
from queuesvc._formats.streams import damaged
from queuesvc._sources.format import Table
from queuesvc._sources.formats import rows
from queuesvc._sources.formats.fixed_length import Layout
from queuesvc._sources.formats.record_files import class_names
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext
from queuesvc._sources.splits import split_in

_SHAPE = (32, 32, 3)
_PIXEL_BYTES = 32 * 32 * 3
_BYTE = np.dtype(np.uint8)
_PICKLED = re.compile(r"(.*/)?(data_batch_\d+|cifar-100-python/train)")


class _CifarFormat(rows.RowsFormat):
    default_recipe = "cifar"
    _file_name: ClassVar[str]
    _labels: ClassVar[dict[str, str]]
    """The file that names the classes of each label byte, in the order of those bytes. The last is the default."""

    def select(self, context: ScanContext) -> list[str]:
        return [name for name in context.files if re.fullmatch(self._file_name, posixpath.basename(name))]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        _refuse_others(context, files)
        kinds = list(self._labels)
        kind = (context.option("label", str) or kinds[-1]).removesuffix("_label")
        if kind not in kinds:
            raise unknown("label", kind, kinds, repr(context.location))
        layout = Layout(Framing(len(kinds) + _PIXEL_BYTES), _SHAPE, True, _BYTE, len(kinds), kinds.index(kind), _BYTE)
        classes = class_names(context, files[0], self._labels[kind]) if files else []
        splits: dict[str, list[rows.FileRecords]] = {}
        for name in files:
            records = layout.records(context, name)
            labels = records.labels
            if classes and labels is not None and labels.max(initial=0) >= len(classes):
                row = int(np.argmax(labels >= len(classes)))
                problem = f"record {row} has label {labels[row]}, but {self._labels[kind]} names {len(classes)} classes"
                raise damaged(context.root + name, layout.framing.offset(row), problem)
            splits.setdefault(split_in(posixpath.basename(name)) or "train", []).append(records)
        tables = {split: rows.table(context, records, (_SHAPE, True)) for split, records in splits.items()}
        for table in tables.values():
            table.classes = classes
        return tables


def _refuse_others(context: ScanContext, files: list[str]) -> None:
    if any(map(_PICKLED.fullmatch, files)):
        raise ConfigError(
            f"{context.location!r} holds CIFAR's Python version, which is pickled, and nothing is ever unpickled; "
            'download the binary version, or serve it as a Python source: python = "torchvision.datasets:CIFAR10"'
        )
    if len(set(map(posixpath.basename, files))) < len(files):
        folders = sorted(set(map(posixpath.dirname, files)))
        raise ConfigError(f"{context.location!r} holds CIFAR files in several folders, {some(folders)}; give one")


class Cifar10Format(_CifarFormat):
    name = "cifar10"
    _file_name = r"(data_batch_\d+|test_batch)\.bin"
    _labels: ClassVar = {"class": "batches.meta.txt"}


class Cifar100Format(_CifarFormat):
    name = "cifar100"
    options: ClassVar = {"label": 'for CIFAR-100, "fine" or "coarse"'}
    _file_name = r"(train|test)\.bin"
    _labels: ClassVar = {"coarse": "coarse_label_names.txt", "fine": "fine_label_names.txt"}

    def select(self, context: ScanContext) -> list[str]:
        # The pickled version is selected only to be refused with advice, after both binary versions were tried.
        return super().select(context) or list(filter(_PICKLED.fullmatch, context.files))
