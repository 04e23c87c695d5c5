"""`queuesvc status ADDRESS`."""

import argparse
import contextlib
import json
import os
import queue
import shutil
import sys
import threading
import time
from collections.abc import Iterator

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError, Error, Unavailable
from queuesvc._base.types import JsonDict
from queuesvc._cli.options import add_client_arguments
from queuesvc._cli.status_screen import fit_to_terminal, render
from queuesvc._client.client import connect
from queuesvc._wire.transport import DEFAULT_ADDRESS

_RETRY_S = 0.5
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
_ENTER_ALTERNATE_SCREEN, _LEAVE_ALTERNATE_SCREEN = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"

Update = tuple[str, JsonDict | Error]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_client_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print everything as JSON, one line for each daemon")
    parser.add_argument("--watch", action="store_true", help="go on until interrupted, also through restarts")
    parser.add_argument("--interval-s", metavar="SECONDS", type=float, default=1.0, help="of --watch (default: 1)")


def run(args: argparse.Namespace) -> int:
    validation.seconds("--timeout-s", args.timeout_s)
    args.interval_s = min(validation.seconds("--interval-s", args.interval_s), threading.TIMEOUT_MAX / 2)
    addresses = list(dict.fromkeys(args.address)) or [DEFAULT_ADDRESS]
    # Each daemon is asked on a thread of its own, so that a silent one does not hold up the others.
    updates: queue.SimpleQueue[Update] = queue.SimpleQueue()
    for address in addresses:
        threading.Thread(target=_poll, args=(address, args, updates), daemon=True).start()
    if args.watch:
        _watch(addresses, args, updates)
    answers = dict(updates.get() for _ in addresses)
    errors = [answer for answer in answers.values() if isinstance(answer, Error)]
    for error in errors:
        if len(addresses) == 1 or isinstance(error, ConfigError):
            raise error
    _print({address: answers[address] for address in addresses}, args.json)
    return 1 if errors else 0


def _poll(address: str, args: argparse.Namespace, updates: "queue.SimpleQueue[Update]") -> None:
    while True:
        try:
            with connect(address, timeout_s=args.timeout_s, keys=args.keys) as client:
                answer: JsonDict | Error = client.status()
                while args.watch:
                    updates.put((address, answer))
                    time.sleep(args.interval_s)
                    answer = client.status()
        except Error as error:
            answer = error
        updates.put((address, answer))
        if not args.watch:
            return
        time.sleep(_RETRY_S)


def _watch(addresses: list[str], args: argparse.Namespace, updates: "queue.SimpleQueue[Update]") -> None:
    """Ends only by an exception, such as the user's interrupt."""
    redraw = sys.stdout.isatty() and not args.json and os.environ.get("TERM") != "dumb"
    latest: dict[str, JsonDict | Error] = dict.fromkeys(addresses, Unavailable("connecting"))
    with _alternate_screen() if redraw else contextlib.nullcontext():
        while True:
            if redraw:
                lines = fit_to_terminal(list(map(render, latest, latest.values())), *shutil.get_terminal_size())
                print(_HOME + f"{_CLEAR_LINE}\n".join(lines) + _CLEAR_BELOW, end="", flush=True)
            address, answer = updates.get()
            if isinstance(answer, ConfigError):
                raise answer
            latest[address] = answer
            if not redraw:
                _print({address: answer}, args.json, "" if args.json else time.strftime("\n%Y-%m-%d %H:%M:%S\n"))


@contextlib.contextmanager
def _alternate_screen() -> Iterator[None]:
    print(_ENTER_ALTERNATE_SCREEN, end="")
    try:
        yield
    finally:
        print(_LEAVE_ALTERNATE_SCREEN, end="", flush=True)


def _print(answers: dict[str, JsonDict | Error], as_json: bool, heading: str = "") -> None:
    if as_json:
        plain = [
            {"address": address, "error": str(answer)} if isinstance(answer, Error) else answer
            for address, answer in answers.items()
        ]
        text = "\n".join(map(json.dumps, plain))
    else:
        text = "\n\n".join("\n".join(render(address, answer)) for address, answer in answers.items())
    print(heading + text, flush=True)
