"""The demo's lines on standard output."""

import contextlib
import threading
from collections.abc import Iterator

from queuesvc._base.text import printable

_SLOW_S = 5.0


def say(topic: str, text: str) -> None:
    print(f"{topic:<9}{printable(text)}", flush=True)


@contextlib.contextmanager
def if_slow(reason: str) -> Iterator[None]:
    """Explain a wait that takes more than a few seconds."""
    timer = threading.Timer(_SLOW_S, say, ("waiting", reason))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
