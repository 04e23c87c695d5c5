"""The dataset formats. Each one's `select` recognises its files."""

from queuesvc._sources.annotations.layouts import CocoFormat, YoloFormat
from queuesvc._sources.format import Format, UnindexedSource
from queuesvc._sources.formats.archive import TarFormat, ZipFormat
from queuesvc._sources.formats.arrays import ArraysFormat
from queuesvc._sources.formats.cifar import Cifar10Format, Cifar100Format
from queuesvc._sources.formats.columnar.arrow import ArrowFormat
from queuesvc._sources.formats.columnar.parquet import ParquetFormat
from queuesvc._sources.formats.fixed_length import FixedLengthFormat
from queuesvc._sources.formats.folder import FolderFormat
from queuesvc._sources.formats.manifest import ManifestFormat
from queuesvc._sources.formats.mnist import MnistFormat
from queuesvc._sources.formats.recordio import RecordIOFormat
from queuesvc._sources.formats.tfrecord import TFRecordFormat
from queuesvc._sources.formats.webdataset.format import WebDatasetFormat
from queuesvc._sources.python.source import PythonSources

FORMATS: tuple[Format, ...] = (
    FixedLengthFormat(),
    MnistFormat(),
    Cifar10Format(),
    Cifar100Format(),
    ParquetFormat(),
    ArrowFormat(),
    RecordIOFormat(),
    TFRecordFormat(),
    TarFormat(),
    WebDatasetFormat(),
    ArraysFormat(),
    ZipFormat(),
    CocoFormat(),
    YoloFormat(),
    ManifestFormat(),
    FolderFormat(),
)
"""In the order in which they are tried. Archives and manifests come last, because they often lie beside other data."""

UNINDEXED_SOURCES: dict[str, UnindexedSource] = {"python": PythonSources()}
"""Sources without files, by the key that chooses them."""
