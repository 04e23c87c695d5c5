"""`queuesvc demo [SOURCE]`."""

import argparse
import contextlib
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from queuesvc._base import launch
from queuesvc._base.errors import ConfigError, Unavailable
from queuesvc._base.types import JsonDict
from queuesvc._cli.demo.console import if_slow, say
from queuesvc._cli.demo.pictures import draw
from queuesvc._cli.options import add_source_arguments, options_from
from queuesvc._config.config import load_config
from queuesvc._config.options import OPTIONS, flag_of
from queuesvc._serve import serve
from queuesvc._wire.transport import TOKEN_VARIABLE

# The model's matrices are too small to gain from threads, which would only take cores from the workers.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, ("workers", "cache", "cache_dir", "keys"))
    instead = parser.add_argument_group("instead of SOURCE").add_mutually_exclusive_group()
    instead.add_argument(
        "--address", action="append", help="train through this running daemon; repeat the flag for replicas"
    )
    instead.add_argument("--draw", metavar="DIR", help="only write the demo's pictures, as DIR/train and DIR/val")
    parser.epilog = "With no SOURCE, the demo draws its own pictures. A token is read from QUEUESVC_TOKEN."


def run(args: argparse.Namespace) -> int:
    options = options_from(args)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    if args.draw is not None:
        _refuse_others("--draw", args.source, options)
        _draw(OPTIONS["cache_dir"].read("--draw", args.draw))
        return 0
    if args.address:
        keys = options.pop("keys", "")
        _refuse_others("--address", args.source, options)
        return _train(args.address, keys, {})
    with contextlib.ExitStack() as stack:
        source = args.source
        if source is None and "python" not in options:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="queuesvc-demo-")))
            source = str(scratch / "pictures")
            options.setdefault("cache_dir", scratch / "cache")
            _draw(Path(source))
        return _serve_and_train(source, options)


def _refuse_others(flag: str, source: str | None, options: JsonDict) -> None:
    if source is not None or options:
        other = "SOURCE" if source is not None else flag_of(next(iter(options)))
        raise ConfigError(f"{flag} starts no daemon, so it does not go with {other}")


def _draw(folder: Path) -> None:
    say("drawn", f"{draw(folder):,} pictures in {folder}")


def _serve_and_train(source: str | None, options: JsonDict) -> int:
    config, token = load_config(source, options), secrets.token_urlsafe()
    with if_slow("for the daemon, which indexes the data and, on a first run only, compiles its kernels"):
        daemon = serve(source, bind="tcp://127.0.0.1:0", token=token, http=None, keys=None, **options)
    with daemon:
        workers = "1 worker" if config.workers == 1 else f"{config.workers} workers"
        say("daemon", f"process {daemon.pid} on {daemon.address}, with {workers}")
        return _train([daemon.address], "", {TOKEN_VARIABLE: token})


def _train(addresses: Sequence[str], keys: str, variables: dict[str, str]) -> int:
    trainer = launch.start_module(
        "queuesvc._cli.demo", keys, *addresses, environment=os.environ | _ONE_THREAD | variables
    )
    try:
        say("trainer", f"process {trainer.pid}")
        status = trainer.wait()
    finally:
        launch.stop([trainer], asked_s=0.0, terminated_s=1.0)
    if status < 0:
        raise Unavailable(f"the trainer {launch.how_it_ended(status)}")
    return status
