"""A fast, reproducible data-loading service for training image models."""

from queuesvc._errors import (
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
from queuesvc._flags import FIXED_STANDARDIZATION, FLIP, RANDOM_CROP, RANDOM_FLIP, RANDOM_ROTATE
from queuesvc._version import __version__

__all__ = [
    "FIXED_STANDARDIZATION",
    "FLIP",
    "RANDOM_CROP",
    "RANDOM_FLIP",
    "RANDOM_ROTATE",
    "AuthError",
    "Cancelled",
    "ConfigError",
    "DataLoss",
    "Error",
    "InvalidArgument",
    "NotFound",
    "OutOfRange",
    "SampleError",
    "Unavailable",
    "__version__",
]
