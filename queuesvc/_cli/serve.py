"""`queuesvc serve SOURCE`."""

import argparse

from queuesvc._base import output
from queuesvc._base.logs import start_daemon_logging
from queuesvc._cli.options import add_source_arguments, config_from
from queuesvc._config.options import OPTIONS
from queuesvc._daemon.run import run_daemon


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, OPTIONS)
    parser.epilog = (
        "The daemon's options are also variables, such as QUEUESVC_WORKERS, and keys of the TOML file. A flag beats "
        "a variable, which beats the file. QUEUESVC_TOKEN sets the token that clients must give. SIGHUP, or "
        "`queuesvc reload`, has it read its datasets and recipes again."
    )


def run(args: argparse.Namespace) -> int:
    start_daemon_logging()
    run_daemon(lambda: config_from(args), lambda address: output.announce(f"ready {address}"))
    return 0
