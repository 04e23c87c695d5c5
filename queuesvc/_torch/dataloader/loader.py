"""`DataLoader` itself."""

import functools
import itertools
import multiprocessing
import operator
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType
from typing import Any, Self

import torch
from torch.utils.data import IterableDataset
from torch.utils.data._utils.collate import default_collate, default_collate_fn_map

from queuesvc._base import validation
from queuesvc._base.types import JsonDict
from queuesvc._pickling.shared_file import SharedFile
from queuesvc._pickling.snapshot import Snapshot
from queuesvc._torch import frameworks
from queuesvc._torch.dataloader.batch_maker import BatchMaker, Plan
from queuesvc._torch.dataloader.dispatcher import Dispatcher
from queuesvc._torch.dataloader.iterators import InProcessIterator, WorkerIterator, pinning
from queuesvc._torch.dataloader.passes import History, Pass, Passes
from queuesvc._torch.dataloader.pool import Pool
from queuesvc._torch.translation.plan import TranslatedDataset

_OTHERWISE = "pass num_workers=0"


class _Resources:
    """What a loader keeps between passes, in the process that made it."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.pool: Pool | None = None
        self.arrays: SharedFile | None = None
        self.persistent: Snapshot | None = None
        self.iterators: weakref.WeakSet[WorkerIterator] = weakref.WeakSet()


class DataLoader(torch.utils.data.DataLoader):
    """torch's `DataLoader`, with its arguments, order and batches, whose work is done by a private daemon.

    Draws follow from torch's seed, the epoch and the place in it, so they are the same for any `num_workers`, after a
    worker's death, and after `load_state_dict`. With `translate`, the usual datasets and transforms run as built-in
    steps: `explain` tells which. Batches always come in order. On Linux, workers are forked if torch's would be.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        translate: bool = True,
    ) -> None:
        super().__init__(
            *(dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn, pin_memory),
            *(drop_last, timeout, worker_init_fn, multiprocessing_context, generator),
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            **({} if in_order else {"in_order": False}),  # which torch has had since 2.6
        )
        self.translate = validation.boolean("translate", translate)
        self._passes = Passes(History(None if generator is None else generator.initial_seed()))
        self._resources = _Resources()
        self._framework_epoch: Callable[[], int | None] | None = None
        if self._is_iterable:
            warnings.warn(
                f"{type(dataset).__name__} is an IterableDataset, which has no positions, so torch's own loader runs "
                "it: it is not faster, and cannot be resumed",
                stacklevel=2,
            )

    @property
    def num_workers(self) -> int:
        count: int = vars(self)["num_workers"]  # where Lightning looks for it
        if self._is_iterable or "_passes" not in vars(self):
            return count
        return frameworks.marked(count, functools.partial(_rebuilt, self.translate, self._passes.history))

    @num_workers.setter
    def num_workers(self, count: int) -> None:
        self.__dict__["num_workers"] = operator.index(count)

    @property
    def native_steps(self) -> list[JsonDict]:
        """The built-in steps that stand in for transforms, in the form of a recipe."""
        translated = self._translated()
        return translated.steps if translated else []

    def explain(self) -> str:
        """What runs where, and why."""
        name = type(self.dataset).__name__
        if self._is_iterable:
            return f"{name} is an IterableDataset, so torch's own DataLoader runs it."
        translated = self._translated()
        lines = translated.explanation if translated else [f"{name} runs as Python, because translate=False."]
        collate_fn = getattr(self.collate_fn, "__name__", type(self.collate_fn).__name__)
        where = f"in the {self.num_workers} worker(s) of a private daemon" if self.num_workers else "in this process"
        return "\n".join([*lines, f"Batches are made by {collate_fn}. All of this runs {where}."])

    def state_dict(self) -> JsonDict:
        """The place in the latest pass, counting the batches that have been handed out."""
        return {} if self._is_iterable else self._passes.state_dict(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass go on from a state, without loading what it skips.

        The generators that later epochs' orders come from are put back as they were, torch's global one included.
        """
        if self._is_iterable:
            warnings.warn("an IterableDataset cannot be resumed, so it starts from its beginning", stacklevel=2)
        elif state_dict != {}:
            self._passes.load_state_dict(self, state_dict)

    def close(self) -> None:
        """End the loops, and the workers unless another loader uses them. Dropping the loader does the same."""
        resources, self._resources = self._resources, _Resources()
        for iterator in resources.iterators:
            iterator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Any]:
        if self._is_iterable:
            return super().__iter__()
        if frameworks.is_lightning_trainer(caller := sys._getframe(1)) and self._resumes_at_epoch_end(caller):
            # Lightning takes this iterator for the next epoch's, but first validates and sets that epoch. So the pass
            # begins with the first call of `next`.
            return itertools.chain.from_iterable([self])
        current = self._passes.begin(self, self._framework_epoch() if self._framework_epoch else None)
        if not self.num_workers:
            plan, objects = self._work(current)
            return InProcessIterator(self, current, BatchMaker(plan, lambda: objects))
        if self._resources.owner != os.getpid():
            self._resources = _Resources()
        resources = self._resources
        resources.pool = Pool.of(int(self.num_workers), self._forks)
        snapshot = resources.persistent or self._snapshot(current, resources.pool)
        dispatcher = Dispatcher(resources.pool, snapshot, pinning(self.pin_memory), self.timeout)
        resources.iterators.add(iterator := WorkerIterator(self, current, dispatcher, snapshot.address))
        return iterator

    def __getstate__(self) -> JsonDict:
        return {name: value for name, value in vars(self).items() if name not in ("_resources", "_framework_epoch")}

    def __setstate__(self, state: JsonDict) -> None:
        self.__dict__.update(state, _resources=_Resources(), _framework_epoch=None)

    @property
    def _is_iterable(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    @property
    def _forks(self) -> bool:
        context = self.multiprocessing_context or multiprocessing
        # Without `allow_none`, asking would fix the method, and the script could no longer set it.
        method = context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        return method == "fork" and sys.platform == "linux"

    def _resumes_at_epoch_end(self, lightning: FrameType) -> bool:
        if state := frameworks.take_lightning_state(lightning, self):
            self._passes.load_finished(self, state)
        return bool(state) or self._passes.drop_state_at_end(self)

    def _translated(self) -> TranslatedDataset | None:
        """Done for each pass, as scripts change a dataset's transform between epochs."""
        return TranslatedDataset(self.dataset) if self.translate and not self._is_iterable else None

    def _work(self, current: Pass) -> tuple[Plan, JsonDict]:
        translated = self._translated()
        plan = Plan(
            translated.plan if translated else None,
            self._auto_collation,
            self.collate_fn is default_collate,
            self.worker_init_fn is not None,
            int(self.num_workers),
            current.base_seed,
        )
        objects = {name: getattr(self, name) for name in ("dataset", "collate_fn", "worker_init_fn")}
        rests = translated.rests if translated else []
        return plan, objects | {"rests": rests, "default_collate_fn_map": dict(default_collate_fn_map)}

    def _snapshot(self, current: Pass, pool: Pool) -> Snapshot:
        """As with torch, workers see the dataset as it is when a pass begins; persistent ones, when the first does."""
        plan, objects = self._work(current)
        snapshot = Snapshot([{"plan": plan}, objects], _OTHERWISE, self._resources.arrays)
        pool.end_outdated_daemon(snapshot.has_moved_tensors)
        self._resources.arrays = snapshot.arrays
        self._resources.persistent = snapshot if self.persistent_workers else None
        return snapshot


def _rebuilt(translate: bool, history: History, dataset: Any, **arguments: Any) -> DataLoader:
    """A loader like an earlier one, with the arguments that a framework has chosen."""
    loader = DataLoader(dataset, translate=translate, **arguments)
    loader._passes = Passes(history)
    return loader


def patch_transformers() -> None:
    """Make Hugging Face's `Trainer` build its loaders as `queuesvc.torch.DataLoader`s."""
    import transformers.trainer

    transformers.trainer.DataLoader = DataLoader  # type: ignore[attr-defined]
