"""`queuesvc reload ADDRESS`: have daemons read their configuration again, and say what changed."""

import argparse
import json

from queuesvc._base.errors import ConfigError, Error
from queuesvc._base.text import printable
from queuesvc._base.types import JsonDict
from queuesvc._cli.options import add_client_arguments
from queuesvc._client.client import connect
from queuesvc._config.changes import describe_changes, restart_notice
from queuesvc._wire.transport import DEFAULT_ADDRESS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_client_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the changes as JSON, one line for each daemon")
    parser.epilog = "It waits until the new data is indexed. Several daemons are reloaded in turn, until one fails."


def run(args: argparse.Namespace) -> int:
    for address in dict.fromkeys(args.address or [DEFAULT_ADDRESS]):
        with connect(address, timeout_s=args.timeout_s, keys=args.keys) as client:
            try:
                changes = client.reload()
            except ConfigError as error:
                raise ConfigError(f"{address} keeps its configuration: {error}") from None
            except Error as error:
                raise Error(f"cannot reload {address}: {error}") from None
        print(json.dumps({"address": address, **changes}) if args.json else _text(address, changes), flush=True)
    return 0


def _text(address: str, changes: JsonDict) -> str:
    lines = describe_changes(changes) + ([restart_notice(changes)] if changes["needs_restart"] else [])
    return "\n  ".join(map(printable, [f"reloaded {address}", *lines]))
