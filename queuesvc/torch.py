"""For PyTorch: `DataLoader` takes the place of torch's own, and `Loader` reads from a daemon."""

from typing import TYPE_CHECKING

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("queuesvc.torch needs PyTorch: pip install 'queuesvc[torch]'", name="torch") from None

from queuesvc._torch.batch import Batch
from queuesvc._torch.frameworks import FabricState
from queuesvc._torch.loader import Loader

if TYPE_CHECKING:
    from queuesvc._torch.dataloader.loader import DataLoader, patch_transformers

__all__ = ["Batch", "DataLoader", "FabricState", "Loader", "patch_transformers"]


def __getattr__(name: str) -> object:
    """`DataLoader` needs the daemon's dependencies, which a machine that only uses `Loader` may lack."""
    if name not in __all__:
        raise AttributeError(f"module 'queuesvc.torch' has no attribute {name!r}")
    from queuesvc._torch.dataloader import loader

    return getattr(loader, name)
