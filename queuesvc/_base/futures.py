"""Work that goes on off the collector's loop."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


def complete(future: Future[Result], work: Callable[..., Result], *arguments: Any) -> None:
    """Give the future the result of the work, or its exception."""
    try:
        future.set_result(work(*arguments))
    except Exception as error:
        future.set_exception(error)


def when_all_done(futures: Sequence[Future[Any]], call: Callable[[], object]) -> None:
    """Call at once if they are all done, and otherwise on the thread that finishes the last."""
    if pending := [future for future in futures if not future.done()]:
        # A future keeps its callbacks for as long as it lasts, and must not keep alive what `call` refers to.
        calls = [call]
        pending[0].add_done_callback(lambda _: when_all_done(pending[1:], calls.pop()))
    else:
        call()
