"""Builds the catalog that a reload would put in place, and says how it differs. It is slow, so it runs on a thread."""

import dataclasses
import os
from collections.abc import Iterator

from queuesvc._base import launch, system
from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._config.catalog import Catalog, check_recipes
from queuesvc._config.config import Config
from queuesvc._config.options import OPTIONS
from queuesvc._daemon.child import Child
from queuesvc._daemon.reloading.indexer import open_in_child
from queuesvc._daemon.worker_pool import WORKER_MODULE
from queuesvc._wire import children as wire


def prepare(current: Catalog, wanted: Config, numbers: Iterator[int]) -> tuple[Catalog, JsonDict]:
    """The new catalog and the changes. If it raises, nothing is left of the attempt. `numbers` are for new versions."""
    config = dataclasses.replace(current.config, datasets=wanted.datasets, recipes=wanted.recipes)
    check_recipes(config)
    handles = open_in_child(config, {name: dataset.handle for name, dataset in current.datasets.items()})
    try:
        catalog = current.successor(config, handles, numbers)
        _try_new_recipes(current, catalog)
    except BaseException:
        for handle in filter(None, handles.values()):
            handle.close()
        raise
    return catalog, _changes(current, catalog) | {"needs_restart": _changed_options(current.config, wanted)}


def _try_new_recipes(current: Catalog, catalog: Catalog) -> None:
    """Have a worker that serves nobody import their Python steps, and compile their kernels for the others."""
    known = [recipe.steps for recipe in current.recipes.values()]
    recipes = [recipe.steps for recipe in catalog.recipes.values() if recipe.steps not in known]
    if not recipes:
        return
    config = catalog.config
    with open(system.shared_file("arena", 1), "rb") as arena:
        setup = wire.Setup(
            os.getpid(),
            catalog.python_path,
            [],
            vars(config.limits),
            config.log_format,
            config.log_level,
            recipes,
            arena_fd=arena.fileno(),
        )
        worker = Child("a worker", WORKER_MODULE, setup, [arena.fileno()])
    try:
        worker.channel.connection.setblocking(True)
        worker.channel.flush()
        answer = next(worker.channel.receive_until_exit(worker.process), None)
    finally:
        worker.channel.close()
        launch.stop([worker.process], asked_s=1.0, terminated_s=0.0)
    if not isinstance(answer, wire.Ready):
        reason = answer.reason if answer else f"it {launch.how_it_ended(worker.process.returncode)}"
        raise ConfigError(f"a worker cannot load the new recipes: {reason}")


def _changes(old: Catalog, new: Catalog) -> JsonDict:
    both = [name for name in new.datasets if name in old.datasets]
    before, after = old.config.recipes, new.config.recipes
    return {
        "datasets_added": [name for name in new.datasets if name not in old.datasets],
        "datasets_removed": [name for name in old.datasets if name not in new.datasets],
        "data_changed": [name for name in both if new.datasets[name].number != old.datasets[name].number],
        "recipe_changed": [name for name in both if new.recipes[name] != old.recipes[name]],
        "named_recipes": [name for name in after | before if before.get(name) != after.get(name)],
    }


def _changed_options(running: Config, wanted: Config) -> list[str]:
    before, after = _options(running), _options(wanted)
    return [name for name in OPTIONS if before.get(name) != after.get(name)]


def _options(config: Config) -> JsonDict:
    folder = config.cache_folder
    return vars(config) | vars(config.limits) | {"cache_dir": folder.path, "cache_dir_size": folder.limit_bytes}
