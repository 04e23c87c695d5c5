"""Makes the batch for a request: in a worker or, with `num_workers=0`, in the program. Both give the same values."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from queuesvc._base.seeding import call_seeded
from queuesvc._order import draws
from queuesvc._sample.translated import NativePlan, Tabulated
from queuesvc._torch.dataloader.task_file import BatchRequest

# By name, as the daemon starts workers: the library does not import the code that needs Numba.
_NATIVE_ITEMS = "queuesvc_workers.batches.native_items:NativeItems"


@dataclass(frozen=True)
class Plan:
    """What can be known of a loader without loading any of the user's objects."""

    native: NativePlan | None
    is_batched: bool
    """False with `batch_size=None`."""
    has_default_collate: bool
    has_worker_init: bool
    num_workers: int
    base_seed: int


class BatchMaker:
    def __init__(self, plan: Plan, objects: Callable[[], dict[str, Any]]) -> None:
        """`objects` gives `dataset`, `collate_fn` and `rests`. It is not called unless they are needed."""
        self._plan, self._objects = plan, objects
        self._native: Any = None
        if plan.native is not None:
            from queuesvc._config.config import load_config

            config = load_config(".", {})  # for what the QUEUESVC_ variables say of limits and the cache folder
            folder = config.cache_folder if config.cache else None
            self._native = pkgutil.resolve_name(_NATIVE_ITEMS)(plan.native, config.limits, folder)

    def stacked(self, request: BatchRequest, seed: int) -> Any:
        """Images and labels as `Stacked`, if built-in code can make the whole batch. Otherwise None."""
        if self._native is None or not (self._plan.is_batched and self._plan.has_default_collate):
            return None
        return self._native.stacked(request.indices, seed, request.position)

    def collated(self, request: BatchRequest, seed: int, collate_fn: Callable[[Any], Any] | None = None) -> Any:
        """An exception gets a note that names the index."""
        objects = self._objects()
        indices = list(request.indices) if self._plan.is_batched else [request.indices]
        positions = request.position + np.arange(len(indices))
        seeds = draws.bits(draws.key(seed, "source"), positions).reshape(-1).tolist()
        batch_seed = draws.key(seed, "batch", request.position)
        dataset, shown = objects["dataset"], f"{request.indices!s:.2000}"
        if self._native is None and self._plan.is_batched and _fetches_batches(dataset):
            items = _call(dataset.__getitems__, request.indices, batch_seed + 1, f"loading the indices {shown}")
        else:
            images = self._native.images(indices, seed, request.position) if self._native else [None] * len(indices)
            items = [self._item(*each) for each in zip(indices, images, seeds, strict=True)]
        items = items if self._plan.is_batched else items[0]
        return _call(collate_fn or objects["collate_fn"], items, batch_seed, f"collating the indices {shown}")

    def _item(self, index: Any, native: Any, seed: int) -> Any:
        objects = self._objects()
        function, argument = (objects["dataset"].__getitem__, index) if native is None else (self._finish, native)
        return _call(function, argument, seed, f"loading index {index}")

    def _finish(self, native: Any) -> Any:
        transforms, make_item = self._objects()["rests"][native.dataset]
        image = self._transformed(native.image, transforms)
        return (image, native.label) if make_item is None else make_item(image, native.label)

    def _transformed(self, image: Any, transforms: list[Any]) -> Any:
        for transform in transforms:
            if not isinstance(transform, Tabulated):
                image = transform(image)
            elif type(image).__module__ == "PIL.Image" and image.mode == "RGB":
                image = transform.form.wrap(self._native.look_up(image, transform.table))
            else:
                image = self._transformed(image, transform.transforms)
        return image


def _call(function: Callable[[Any], Any], argument: Any, seed: int, doing: str) -> Any:
    try:
        return call_seeded(seed % 2**64, function, argument)
    except Exception as error:
        error.add_note(f"This happened while {doing}.")
        raise


def _fetches_batches(dataset: Any) -> bool:
    # A `Subset` has the method whether or not it is of any use, and each of its items can have a seed of its own.
    while type(dataset).__name__ == "Subset" and type(dataset).__module__.startswith("torch."):
        dataset = dataset.dataset
    return bool(getattr(dataset, "__getitems__", None))
