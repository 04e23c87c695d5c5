"""Decode every record, and report counts, classes, sizes, bad and ignored files, duplicates and faulty annotations."""

import argparse
import json

from queuesvc._cli.options import add_source_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")


def run(args: argparse.Namespace) -> int:
    from queuesvc._cli.check.run import check
    from queuesvc._cli.check.text import render

    report = check(config_from(args))
    print(json.dumps(report, indent=2) if args.json else render(report))
    return 0 if report["ok"] else 1
