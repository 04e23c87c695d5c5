"""Keeps the work with queuesvc when a framework builds a loader anew.

Lightning and Fabric rebuild a loader with its own class. Accelerate always names torch's, and copies a few attributes
to it. So `num_workers`, one of those, carries a mark, and Accelerate's two constructors are wrapped to look for it.
They build everybody else's loaders as before.
"""

import functools
import sys
import weakref
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from queuesvc._base.types import JsonDict

Rebuild = Callable[..., Any]
"""Takes the arguments of torch's `DataLoader`."""


class _Marked(int):
    rebuild: Rebuild

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def marked(num_workers: int, rebuild: Rebuild) -> int:
    """Call it whenever `num_workers` is read, which Accelerate does just before it builds a loader."""
    _wrap_accelerate()
    number = _Marked(num_workers)
    number.rebuild = rebuild
    return number


def is_lightning_trainer(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("lightning.pytorch.", "pytorch_lightning."))


def take_lightning_state(frame: FrameType | None, loader: Any) -> JsonDict | None:
    """Once: the loader's state in a checkpoint from an epoch's end, which Lightning saves but does not load."""
    while frame is not None and frame.f_code.co_name != "setup_data":
        frame = frame.f_back
    loop = frame.f_locals.get("self") if frame else None
    states = getattr(loop, "_combined_loader_states_to_load", None)
    if loop is None or not states:
        return None
    stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "load_state_dict")]
    for each, state in zip(stateful, states, strict=False):
        if each is loader and len(stateful) == len(states):
            taken = dict(state)
            state.clear()  # `setup_data` runs again under `reload_dataloaders_every_n_epochs`.
            return taken
    return None


class FabricState:
    """The state of a loader from `fabric.setup_dataloaders`, for `fabric.save` and `fabric.load`.

    Fabric's wrapper has no `state_dict`, and counts epochs by itself from 0.
    """

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = wrapper

    def state_dict(self) -> JsonDict:
        return {"loader": self._wrapper._dataloader.state_dict(), "passes": self._wrapper._num_iter_calls}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._wrapper._dataloader.load_state_dict(state_dict["loader"])
        self._wrapper._num_iter_calls = state_dict["passes"] - (not state_dict["loader"]["_iterator_finished"])


def _wrap_accelerate() -> None:
    module: Any = sys.modules.get("accelerate.data_loader")
    if module is None or hasattr(module.DataLoader, "queuesvc_wraps"):
        return
    torch_loader, adapter_init = module.DataLoader, module.DataLoaderAdapter.__init__

    class Choosing(type):
        """Stands for torch's class in Accelerate's module, where `skip_first_batches` calls it."""

        def __call__(cls, *positional: Any, **arguments: Any) -> Any:
            if isinstance(mark := arguments.get("num_workers"), _Marked):
                return mark.rebuild(*positional, **arguments)
            return torch_loader(*positional, **arguments)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, torch_loader)

    @functools.wraps(adapter_init)
    def init(adapter: Any, dataset: Any, use_stateful_dataloader: bool = False, *rest: Any, **arguments: Any) -> None:
        mark = arguments.get("num_workers")
        # A marked loader has a state of its own, and so needs no torchdata.
        adapter_init(adapter, dataset, use_stateful_dataloader and not isinstance(mark, _Marked), *rest, **arguments)
        if isinstance(mark, _Marked):
            adapter.use_stateful_dataloader, reference = use_stateful_dataloader, weakref.ref(adapter)
            adapter.base_dataloader._framework_epoch = lambda: getattr(reference(), "iteration", None)

    module.DataLoader = Choosing("DataLoader", (), {"queuesvc_wraps": torch_loader})
    module.DataLoaderAdapter.__init__ = init
