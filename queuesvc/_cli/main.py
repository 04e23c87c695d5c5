"""`queuesvc COMMAND`. Exit 2 means a wrong call or configuration, and 1 any other failure."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from queuesvc._base.errors import ConfigError, DataLoss, Error, NotFound
from queuesvc._base.text import printable, unknown
from queuesvc._version import __version__

COMMANDS = {
    "serve": "serve a folder, a file or the datasets of a TOML file to trainers",
    "demo": "start a daemon and a trainer, and train a small model",
    "check": "decode every record, and report bad files, classes, sizes and duplicates",
    "index": "build the index of a source ahead, for daemons that share a cache folder",
    "preview": "draw a labelled grid of what a trainer would get",
    "status": "show a daemon's queues, workers, streams and bottleneck",
    "reload": "have a daemon read its configuration again, and index what has changed",
    "bench": "pull batches as fast as possible and print the rate",
    "keygen": "write CURVE keys for a daemon and a client",
}
_MODULES = {"check": "check.command", "demo": "demo.command"}
"""Commands that have a folder of their own. The others are one module each."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}; see `{self.prog} --help`")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="queuesvc", description="A fast, reproducible data-loading service.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"queuesvc {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    chosen: argparse.ArgumentParser = parser
    if argv and not argv[0].startswith("-") and argv[0] not in COMMANDS:
        raise unknown("command", argv[0], COMMANDS)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=summary[0].upper() + summary[1:] + ".", allow_abbrev=False
        )
        # Only the chosen command is imported, so those of the client work without the daemon's libraries.
        if argv[:1] == [name]:
            module, chosen = importlib.import_module(f"queuesvc._cli.{_MODULES.get(name, name)}"), command
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args, extra = parser.parse_known_args(argv or ["--help"])
    for word in extra:
        if word.startswith("-"):
            flags = [flag for action in chosen._actions for flag in action.option_strings]
            raise unknown("option", word.partition("=")[0], flags)
    if extra:
        chosen.error(f"unexpected argument {extra[0]!r}; a pattern of shards goes in quotes")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may lack a name's letters.
    try:
        args = _parse(list(sys.argv[1:] if argv is None else argv))
        status: int = args.run(args)
        sys.stdout.flush()
    except Error as error:
        print("queuesvc:", printable(str(error), keep="\n"), file=sys.stderr)
        return 2 if isinstance(error, ConfigError | NotFound | DataLoss) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
