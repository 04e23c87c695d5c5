"""The table of formats."""

from queuesvc._sources.arrays import ArraysFormat
from queuesvc._sources.cifar import Cifar10Format, Cifar100Format
from queuesvc._sources.fixed_length import FixedLengthFormat
from queuesvc._sources.folder import FolderFormat
from queuesvc._sources.format import Format, Live
from queuesvc._sources.manifest import ManifestFormat
from queuesvc._sources.mnist import MnistFormat
from queuesvc._sources.parquet import ParquetFormat
from queuesvc._sources.python import PythonSources
from queuesvc._sources.tfrecord import TFRecordFormat
from queuesvc._sources.webdataset import WebDatasetFormat
from queuesvc._sources.zip import ZipFormat

FORMATS: tuple[Format, ...] = (
    FixedLengthFormat(),
    MnistFormat(),
    Cifar10Format(),
    Cifar100Format(),
    ParquetFormat(),
    TFRecordFormat(),
    WebDatasetFormat(),
    ArraysFormat(),
    ZipFormat(),
    ManifestFormat(),
    FolderFormat(),
)
"""In the order in which they are tried. Archives and manifests come last, for they often lie beside other data."""

LIVE: dict[str, Live] = {"python": PythonSources()}
"""Sources without files, by the key that chooses them."""
