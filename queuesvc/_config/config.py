"""The daemon's configuration: a flag beats a variable, which beats the file, which beats the default."""

import dataclasses
import difflib
import logging
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from queuesvc._base import system
from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._base.text import unknown
from queuesvc._base.types import JsonDict
from queuesvc._config.options import OPTIONS, variable_of
from queuesvc._recipes import check_named
from queuesvc._sources import DATASET_OPTIONS
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc._wire.transport import DEFAULT_ADDRESS, TOKEN_VARIABLE, Address, read_token

log = logging.getLogger("queuesvc")

_RECIPE_KEYS = ("recipe", "size")
_RESETTABLE = ("bind", "http", "keys")
"""A file or a variable may be that of a running daemon, whose ports and keys are its own."""


@dataclass(frozen=True)
class DatasetConfig:
    name: str | None
    """None for a bare path, which gives one dataset for each of its splits."""
    table: JsonDict
    recipe: Any = None
    size: int | list[int] | None = None
    classes_from: str | None = None


@dataclass(frozen=True)
class Config:
    datasets: list[DatasetConfig]
    recipes: dict[str, JsonDict]
    base: Path
    """Where relative paths start. Python steps and sources are looked for there too."""
    limits: Limits
    cache_folder: CacheFolder
    bind: Address
    workers: int
    memory: int
    cache: int
    cache_fill_share: float
    """A cache that nobody asked for must not make the first epoch slow, so it fills in a part of the workers' time."""
    http: Address | None = None
    keys: Path | None = None
    allow_anyone: bool = False
    sample_timeout_s: float = 60.0
    log_format: str = "plain"
    log_level: str = "info"
    token: str | None = field(default=None, repr=False)


def load_config(
    source: str | JsonDict | None, given: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Config:
    """`source` is a data path, or a TOML file or its content.

    `given` holds flags or keywords, of the daemon and of a bare path. None counts as not given, except for `bind`,
    `http` and `keys`: it puts those back to their defaults.
    """
    reset = {name for name in _RESETTABLE if name in given and given[name] is None}
    given = {name: value for name, value in given.items() if value is not None}
    if misspelt := given.keys() - {*OPTIONS, *DATASET_OPTIONS, "token"}:
        raise unknown("option", min(misspelt), [*OPTIONS, *DATASET_OPTIONS])
    table = {name: given[name] for name in given.keys() & DATASET_OPTIONS.keys() - OPTIONS.keys()}
    overrides = _from_variables() | _checked(given, "{}", Path.cwd())
    if isinstance(source, dict) or (source is not None and source.lower().endswith(".toml")):
        if isinstance(source, dict):
            base, document, source = Path.cwd(), source, "the dict given to serve"
        else:
            base, document = Path(source).absolute().parent, _read_toml(source)
        _check_keys(document, source)
        if table:
            raise ConfigError(f"{min(table)} belongs in a [datasets.NAME] table of {source!r}")
        settings = _checked(document, f"{{}} in {source!r}", base) | overrides
        datasets = _datasets(document, source, settings, overrides)
    elif source is None and not table:
        raise ConfigError("there is nothing to serve: give a data path or a .toml file")
    else:
        base, document, settings = Path.cwd(), {}, overrides
        table |= {} if source is None else {"path": source}
        datasets = [DatasetConfig(None, table, settings.get("recipe"), settings.get("size"))]
    settings = _checked(defaults or {}, "{}", base) | {name: settings[name] for name in settings.keys() - reset}
    limits = Limits(**{f.name: settings.pop(f.name) for f in dataclasses.fields(Limits) if f.name in settings})
    recipes = _tables(document, "recipes", source)
    for name, recipe in recipes.items():
        check_named(name, recipe, limits)
    return Config(datasets, recipes, base, limits, **_with_defaults(settings), token=read_token(given.get("token")))


def _with_defaults(settings: JsonDict) -> JsonDict:
    memory = system.usable_memory()
    named = settings.get("cache_dir")
    size = settings.get("cache_dir_size", 20 * 10**9)
    return {
        "cache_folder": CacheFolder(named or system.default_cache_dir(), size, named is not None),
        "bind": Address.parse(DEFAULT_ADDRESS),
        "workers": system.usable_cpus(),
        "memory": min(2**30, memory // 8),
        "cache": memory // 4,
        "cache_fill_share": 1.0 if "cache" in settings else 0.2,
    } | {name: value for name, value in settings.items() if name not in ("cache_dir", "cache_dir_size", *_RECIPE_KEYS)}


def _checked(values: Mapping[str, Any], where: str, base: Path) -> JsonDict:
    """The daemon's options among `values`. `where` has a `{}` for an option's name."""
    checked = {}
    for name in values.keys() & OPTIONS.keys():
        value = OPTIONS[name].read(where.replace("{}", name, 1), values[name])
        checked[name] = base / value if isinstance(value, Path) else value
    return checked


def _from_variables() -> JsonDict:
    names = {variable_of(name): name for name in OPTIONS}
    found = {}
    for variable, text in os.environ.items():
        if variable in names and text:
            value = OPTIONS[names[variable]].read(variable, text)
            found[names[variable]] = value.absolute() if isinstance(value, Path) else value
        elif variable.startswith("QUEUESVC_") and variable not in (*names, TOKEN_VARIABLE):
            # Kubernetes adds variables of its own with this prefix, so only a near miss gets a warning.
            stems = [known.removeprefix("QUEUESVC_") for known in (*names, TOKEN_VARIABLE)]
            for near in difflib.get_close_matches(variable.removeprefix("QUEUESVC_"), stems, 1, 0.8):
                log.warning("the variable %s is not an option; did you mean QUEUESVC_%s?", variable, near)
    return found


def _read_toml(source: str) -> JsonDict:
    try:
        document = tomllib.loads(decode_text(Path(source).read_bytes(), source))
    except OSError as error:
        raise ConfigError(f"cannot read {source!r}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{source!r} is not valid TOML: {error}") from None
    return document


def _check_keys(document: JsonDict, source: str) -> None:
    if "token" in document:
        raise ConfigError(f"a token does not belong in {source!r}; set {TOKEN_VARIABLE}")
    if misspelt := document.keys() - {*OPTIONS, "datasets", "recipes"}:
        raise unknown("option", min(misspelt), [*OPTIONS, "datasets", "recipes"], repr(source))


def _tables(document: JsonDict, key: str, source: str | None) -> dict[str, JsonDict]:
    tables = document.get(key, {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ConfigError(f"{key} in {source!r} must be tables with names, such as [{key}.train]")
    return tables


def _datasets(document: JsonDict, source: str, settings: JsonDict, overrides: JsonDict) -> list[DatasetConfig]:
    datasets = []
    own_keys = (*_RECIPE_KEYS, "classes_from")
    for name, table in _tables(document, "datasets", source).items():
        where = f"[datasets.{name}] of {source!r}"
        if misplaced := table.keys() - {*DATASET_OPTIONS, *own_keys}:
            key = min(misplaced)
            if key in OPTIONS:
                raise ConfigError(f"{key} in {where} is an option of the daemon; move it above the first table")
            raise unknown("option", key, [*DATASET_OPTIONS, *own_keys], where)
        own = _checked({key: table[key] for key in _RECIPE_KEYS if key in table}, "{} in " + where, Path())
        chosen = settings | own | overrides
        if not isinstance(table.get("classes_from", ""), str):
            raise ConfigError(f"classes_from in {where} must be the name of a dataset")
        rest = {key: value for key, value in table.items() if key not in own_keys}
        datasets.append(DatasetConfig(name, rest, chosen.get("recipe"), chosen.get("size"), table.get("classes_from")))
    if not datasets:
        raise ConfigError(f"{source!r} names no dataset; add a table such as [datasets.train] with a path")
    return datasets
