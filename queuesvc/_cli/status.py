"""`queuesvc status ADDRESS`."""

import argparse
import json

from queuesvc._cli.options import add_client_arguments, client_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_client_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(args: argparse.Namespace) -> int:
    with client_from(args) as client:
        print(json.dumps(client.status(), indent=None if args.json else 2))
    return 0
