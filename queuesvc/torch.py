"""A stand-in for PyTorch's `DataLoader`."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("queuesvc.torch needs PyTorch: pip install 'queuesvc[torch]'", name="torch") from None

from queuesvc._torch.batch import Batch
from queuesvc._torch.loader import Loader

__all__ = ["Batch", "Loader"]
