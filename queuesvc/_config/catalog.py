"""The daemon's datasets, each with its recipe."""

import contextlib
import copy
import itertools
import logging
import sys
import weakref
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import printable, unknown
from queuesvc._config import numbering
from queuesvc._config.config import Config, DatasetConfig
from queuesvc._recipes import Recipe, resolve
from queuesvc._sources import attach, open_datasets
from queuesvc._sources.base import Handle, Source
from queuesvc._sources.splits import is_held_out

log = logging.getLogger("queuesvc")

_EVALUATED = ("val", "valid", "validation", "test")


def open_all(config: Config) -> dict[str, Handle]:
    """Index every dataset, in the configuration's order except that each comes after its `classes_from`."""
    handles: dict[str, Handle] = {}
    sources: dict[str, Source] = {}
    by_name = {entry.name: entry for entry in config.datasets}

    def open_entry(entry: DatasetConfig, classes: list[str] | None) -> None:
        common: dict[str, Any] = {"base": config.base, "cache": config.cache_folder, "limits": config.limits}
        opened = open_datasets(entry.name, entry.table, classes=classes, progress=sys.stderr.isatty(), **common)
        for name, handle in opened.items():
            if name in handles:
                handles[name].close()
            handles[name], sources[name] = handle, attach(handle.params, config.limits)

    def open_after_its_classes(entry: DatasetConfig, waiting: tuple[str | None, ...]) -> None:
        if (other := entry.classes_from) is not None:
            if other not in by_name:
                raise unknown("dataset", other, map(str, by_name), f"classes_from of {entry.name!r}")
            if other in waiting:
                raise ConfigError(f"classes_from of {entry.name!r} leads back to itself")
            if other not in handles:
                open_after_its_classes(by_name[other], (*waiting, other))
        open_entry(entry, None if other is None else sources[other].classes)

    for entry in config.datasets:
        if entry.name not in handles:
            open_after_its_classes(entry, (entry.name,))
    if None in by_name:
        return handles  # The splits of one source share their classes already.
    # A numbering that the user gave, or that another dataset takes, stays as it is.
    fixed = {entry.name for entry in config.datasets if entry.classes_from or "classes" in entry.table}
    for name in [name for name in handles if name not in fixed | {entry.classes_from for entry in config.datasets}]:
        if shared := numbering.shared_classes(name, sources):
            open_entry(by_name[name], shared[1])
            note = f"{name!r} takes the class numbers of {shared[0]!r}; classes or classes_from gives it others"
            corrections = [*handles[name].params.get("corrections", ()), "it numbered its classes on their own"]
            params = handles[name].params | {"corrections": corrections}
            handles[name] = replace(handles[name], params=params, warnings=(*handles[name].warnings, printable(note)))
    for name, handle in handles.items():
        others = {other: source for other, source in sources.items() if other == name or not {name, other} <= fixed}
        warnings = map(printable, numbering.disagreements(name, others))
        handles[name] = replace(handle, warnings=(*handle.warnings, *warnings))
    return handles


def check_recipes(config: Config) -> None:
    """Refuse a wrong recipe before the slow work of indexing."""
    for entry in config.datasets:
        if entry.recipe is not None:
            resolve(entry.recipe, size=entry.size, named=config.recipes, trusted=True, limits=config.limits)


@dataclass(frozen=True)
class Dataset:
    number: int
    """Tells this version of its data from every other that the daemon has had."""
    name: str
    handle: Handle
    source: Source
    entry: DatasetConfig

    @property
    def is_for_evaluation(self) -> bool:
        """A name such as `dev` counts only if the files give it, since a user may call a small training set so."""
        is_named_by_files = self.name == self.handle.params.get("split")
        return self.name.lower() in _EVALUATED or (is_named_by_files and is_held_out(self.name))

    def when_released(self, forget: Callable[..., object], *arguments: object) -> None:
        """Call it, on any thread, once a reload has replaced this data and nothing uses it. It must not refer to it."""
        weakref.finalize(self.source, forget, *arguments).atexit = False


class Catalog:
    def __init__(self, config: Config) -> None:
        self.datasets: dict[str, Dataset] = {}
        self._fill(config, open_all(config), itertools.count())

    def successor(self, config: Config, handles: Mapping[str, Handle | None], numbers: Iterator[int]) -> "Catalog":
        """The catalog of a reload. A dataset without a handle keeps the data and the number that it has here."""
        catalog = copy.copy(self)
        catalog._fill(config, handles, numbers)
        return catalog

    def adopt(self, successor: "Catalog") -> None:
        vars(self).update(vars(successor))

    def _fill(self, config: Config, handles: Mapping[str, Handle | None], numbers: Iterator[int]) -> None:
        entries, datasets = {entry.name: entry for entry in config.datasets}, {}
        for name, handle in handles.items():
            entry = entries.get(name) or entries[None]
            if handle is None:
                datasets[name] = replace(self.datasets[name], entry=entry)
            else:
                datasets[name] = Dataset(next(numbers), name, handle, attach(handle.params, config.limits), entry)
        self.config, self.datasets = config, datasets
        self.recipes = {name: self.recipe(dataset) for name, dataset in datasets.items()}

    @property
    def python_path(self) -> list[str]:
        """Where workers look for the user's Python, if any is named."""
        runs_user_code = self.config.recipes or any(
            dataset.source.runs_user_code or self.recipes[name].has_python for name, dataset in self.datasets.items()
        )
        return [str(self.config.base)] if runs_user_code else []

    def log(self, only: Container[str] | None = None) -> None:
        for name, dataset in self.datasets.items():
            if only is not None and name not in only:
                continue
            for warning in dataset.handle.warnings:
                log.warning("dataset %r: %s", name, warning)
            source = dataset.source
            classes = f" in {len(source.classes)} classes" if source.classes else ""
            log.info("dataset %r: %d records%s; recipe: %s", name, source.size, classes, self.recipes[name].describe())

    def dataset(self, name: str | None) -> Dataset:
        if name is None and len(self.datasets) == 1:
            return next(iter(self.datasets.values()))
        if name is None and "train" not in self.datasets:
            raise ConfigError(f"name a dataset: this daemon has {', '.join(map(repr, self.datasets))}")
        if name is not None and name not in self.datasets:
            raise unknown("dataset", name[:200], self.datasets)
        return self.datasets["train" if name is None else name]

    def recipe(self, dataset: Dataset, recipe: Any = None, size: Any = None, evaluation: bool = False) -> Recipe:
        """The dataset's own recipe, or a client's. Either takes the dataset's size unless it is given one."""
        own, entry = recipe is None, dataset.entry
        if own:
            recipe = dataset.source.default_recipe if entry.recipe is None else entry.recipe
        options: dict[str, Any] = {
            "size": entry.size if own and size is None else size,
            "default_size": entry.size,
            "named": self.config.recipes,
            "trusted": own,
            "limits": self.config.limits,
        }
        if own and dataset.is_for_evaluation:
            with contextlib.suppress(ConfigError):  # A custom recipe need not have an evaluation form.
                return resolve(recipe, evaluation=True, **options)
        return resolve(recipe, evaluation=evaluation, **options)
