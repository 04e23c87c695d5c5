"""Flags that several commands share."""

import argparse
import contextlib
import tomllib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from queuesvc._base.types import JsonDict
from queuesvc._client.client import Client, connect
from queuesvc._config.options import OPTIONS, flag_of
from queuesvc._wire.transport import DEFAULT_ADDRESS

if TYPE_CHECKING:
    from queuesvc._config.config import Config

_READING = ("workers", "cache_dir", "cache_dir_size", "sample_timeout_s", "max_image_pixels", "max_image_bytes")
_ALWAYS_TEXT = ("root", "format", "split", "python")
_PREFIX = "option_"


def add_daemon_options(parser: Any, names: Iterable[str]) -> None:
    for name in names:
        metavar, text, _ = OPTIONS[name]
        kind: JsonDict = {"metavar": metavar} if metavar else {"action": "store_const", "const": True}
        parser.add_argument(flag_of(name), dest=_PREFIX + name, help=text.replace("%", "%%"), **kind)


def add_source_arguments(parser: argparse.ArgumentParser, daemon_options: Iterable[str] = _READING) -> None:
    """SOURCE, the flags that say how to read it, and some of the daemon's options."""
    from queuesvc._sources import DATASET_OPTIONS

    parser.add_argument("source", metavar="SOURCE", nargs="?", help="a data path, or a .toml file")
    add_daemon_options(parser, daemon_options)
    group = parser.add_argument_group("how to read a data path")
    for name in (name for name in DATASET_OPTIONS if name != "path" and name not in OPTIONS):
        text, kind = DATASET_OPTIONS[name].replace("%", "%%"), str if name in _ALWAYS_TEXT else _value
        group.add_argument(flag_of(name), dest=_PREFIX + name, metavar="VALUE", type=kind, help=text)


def options_from(args: argparse.Namespace) -> JsonDict:
    """The flags that were given, as keywords of `queuesvc.serve`."""
    given = {name: value for name, value in vars(args).items() if name.startswith(_PREFIX) and value is not None}
    return {name.removeprefix(_PREFIX): value for name, value in given.items()}


def config_from(args: argparse.Namespace) -> "Config":
    from queuesvc._config.config import load_config

    return load_config(args.source, options_from(args))


def add_client_arguments(parser: argparse.ArgumentParser) -> None:
    """ADDRESS, and how to be admitted there. A token comes from QUEUESVC_TOKEN, never from a flag."""
    parser.add_argument("address", metavar="ADDRESS", nargs="*", help=f"the daemon (default: {DEFAULT_ADDRESS})")
    parser.add_argument("--keys", metavar="DIR", help="the folder of CURVE keys; a token is read from QUEUESVC_TOKEN")
    parser.add_argument(
        "--timeout-s", metavar="SECONDS", type=float, default=5.0, help="inactivity timeout (default: 5)"
    )


def client_from(args: argparse.Namespace) -> Client:
    return connect(args.address or DEFAULT_ADDRESS, timeout_s=args.timeout_s, keys=args.keys)


def _value(text: str) -> Any:
    """A number, switch, list or table as TOML writes it; anything else is text."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text}").get("value")
        if isinstance(value, int | float | str | list | dict):
            return value
    return text
