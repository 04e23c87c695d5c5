"""`queuesvc keygen DIR`."""

import argparse
from pathlib import Path

from queuesvc._base.text import printable
from queuesvc._wire.transport import write_keys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="where to write the four files")


def run(args: argparse.Namespace) -> int:
    for path in write_keys(args.folder):
        print("wrote", printable(str(path)))
    print("The daemon needs server.key_secret and client.key. A client needs server.key and client.key_secret.")
    return 0
