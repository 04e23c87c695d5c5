"""A fast, reproducible data-loading service for training image models."""

import importlib

from queuesvc._base.errors import (
    AuthError,
    Cancelled,
    ConfigError,
    DataLoss,
    Error,
    InvalidArgument,
    NotFound,
    OutOfRange,
    SampleError,
    Unavailable,
)
from queuesvc._base.flags import FIXED_STANDARDIZATION, FLIP, NO_MOSAIC, RANDOM_CROP, RANDOM_FLIP, RANDOM_ROTATE
from queuesvc._client.batch import Batch
from queuesvc._client.client import Client, Description, Evaluation, connect
from queuesvc._client.input_queue import InputQueue
from queuesvc._client.stream import Stream
from queuesvc._serve import Daemon, serve
from queuesvc._version import __version__

__all__ = [
    "FIXED_STANDARDIZATION",
    "FLIP",
    "NO_MOSAIC",
    "RANDOM_CROP",
    "RANDOM_FLIP",
    "RANDOM_ROTATE",
    "AuthError",
    "Batch",
    "Cancelled",
    "Client",
    "ConfigError",
    "Daemon",
    "DataLoss",
    "Description",
    "Error",
    "Evaluation",
    "InputQueue",
    "InvalidArgument",
    "NotFound",
    "OutOfRange",
    "SampleError",
    "Stream",
    "Unavailable",
    "__version__",
    "connect",
    "serve",
]


def __getattr__(name: str) -> object:
    """`queuesvc.torch` and the like work without an import of their own, and cost nothing until they are used."""
    if name in ("ray", "toolbox", "torch"):
        return importlib.import_module(f"queuesvc.{name}")
    raise AttributeError(f"module 'queuesvc' has no attribute {name!r}")
