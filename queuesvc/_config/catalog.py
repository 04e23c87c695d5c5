"""The daemon's datasets, each with its recipe."""

import contextlib
import logging
import sys
from dataclasses import dataclass
from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._config.config import Config, DatasetConfig
from queuesvc._recipes import Recipe, resolve
from queuesvc._sources import attach, open_datasets
from queuesvc._sources.base import Handle, Source

log = logging.getLogger("queuesvc")

_EVALUATED = ("val", "valid", "validation", "test")


def open_all(config: Config) -> dict[str, Handle]:
    """Index every dataset, in the configuration's order except that each comes after its `classes_from`."""
    handles: dict[str, Handle] = {}
    by_name = {entry.name: entry for entry in config.datasets}

    def open_one(entry: DatasetConfig, waiting: tuple[str | None, ...]) -> None:
        classes = None
        if (other := entry.classes_from) is not None:
            if other not in by_name:
                raise unknown("dataset", other, map(str, by_name), f"classes_from of {entry.name!r}")
            if other in waiting:
                raise ConfigError(f"classes_from of {entry.name!r} leads back to itself")
            if other not in handles:
                open_one(by_name[other], (*waiting, other))
            classes = attach(handles[other].plain, config.limits).classes
        common: dict[str, Any] = {"base": config.base, "cache": config.cache_folder, "limits": config.limits}
        handles.update(open_datasets(entry.name, entry.table, classes=classes, progress=sys.stderr.isatty(), **common))

    for entry in config.datasets:
        if entry.name not in handles:
            open_one(entry, (entry.name,))
    return handles


def check_recipes(config: Config) -> None:
    """Refuse a wrong recipe before the slow work of indexing."""
    for entry in config.datasets:
        if entry.recipe is not None:
            resolve(entry.recipe, size=entry.size, named=config.recipes, trusted=True, limits=config.limits)


@dataclass(frozen=True)
class Dataset:
    number: int
    name: str
    handle: Handle
    source: Source
    entry: DatasetConfig


class Catalog:
    def __init__(self, config: Config) -> None:
        self._config = config
        entries = {entry.name: entry for entry in config.datasets}
        self.datasets = {
            name: Dataset(number, name, handle, attach(handle.plain, config.limits), entries.get(name) or entries[None])
            for number, (name, handle) in enumerate(open_all(config).items())
        }
        self.recipes = {name: self.recipe(dataset) for name, dataset in self.datasets.items()}

    def log(self) -> None:
        if problem := self._config.cache_folder.write_problem():
            log.warning("%s", problem)
        for name, dataset in self.datasets.items():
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
            "named": self._config.recipes,
            "trusted": own,
            "limits": self._config.limits,
        }
        if own and dataset.name.lower() in _EVALUATED:
            with contextlib.suppress(ConfigError):  # A custom recipe need not have an evaluation form.
                return resolve(recipe, evaluation=True, **options)
        return resolve(recipe, evaluation=evaluation, **options)
