"""For PyTorch: `DataLoader` takes the place of torch's own, and `Loader` reads from a daemon."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("queuesvc.torch needs PyTorch: pip install 'queuesvc[torch]'", name="torch") from None

from queuesvc._torch.batch import Batch
from queuesvc._torch.dataloader.loader import DataLoader, patch_transformers
from queuesvc._torch.frameworks import FabricState
from queuesvc._torch.loader import Loader

__all__ = ["Batch", "DataLoader", "FabricState", "Loader", "patch_transformers"]
