"""The server's own connections to the collector. Their calls block, so each runs on a thread of its own."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from http import HTTPStatus
from typing import TypeVar

from queuesvc._base.types import JsonDict
from queuesvc._client.client import Client, connect
from queuesvc._daemon.listener import INSIDE_ADDRESS
from queuesvc._daemon.monitoring.http.messages import Refusal
from queuesvc._daemon.monitoring.rates import FIRST_BATCH_S

Result = TypeVar("Result")

_SILENCE_S = 3.0
_FRESH_S = 0.2
_JOB_S = FIRST_BATCH_S - 5  # So that a preview is never taken for a trainer that is starving.
_MAX_JOBS = 4


class Inside:
    def __init__(self, token: str | None) -> None:
        self._token = token
        self._client: Client | None = None
        self._report: asyncio.Future[JsonDict] | None = None
        self._reported_at = -math.inf
        self._turn = asyncio.Lock()
        self._jobs = 0

    async def status(self) -> JsonDict:
        """However many ask, the collector gets one request at a time, and five a second at most."""
        if self._report is None or (self._report.done() and time.monotonic() - self._reported_at > _FRESH_S):
            self._report = _on_a_thread(self._ask)
            # Whoever asked may have left, and an error that nobody reads would be logged.
            self._report.add_done_callback(lambda report: report.cancelled() or report.exception())
        return await asyncio.shield(self._report)

    async def run(self, job: Callable[[Client], Result]) -> Result:
        """Jobs run one at a time, each on a connection of its own, which is closed under it when its time is up."""
        if self._jobs >= _MAX_JOBS:
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, "other previews are being drawn", (("Retry-After", "1"),))
        self._jobs += 1
        try:
            async with asyncio.timeout(_JOB_S), self._turn:
                with await _on_a_thread(self._connect) as client:
                    return await _on_a_thread(lambda: job(client))
        except TimeoutError:
            text = f"the preview took over {_JOB_S:g} s; ask for fewer samples, or use `queuesvc preview`"
            raise Refusal(HTTPStatus.GATEWAY_TIMEOUT, text) from None
        finally:
            self._jobs -= 1

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _connect(self) -> Client:
        return connect(INSIDE_ADDRESS, timeout_s=_SILENCE_S, token=self._token)

    def _ask(self) -> JsonDict:
        try:
            self._client = self._client or self._connect()
            return self._client.status()
        finally:
            self._reported_at = time.monotonic()


def _on_a_thread(call: Callable[[], Result]) -> asyncio.Future[Result]:
    """Not an executor's thread, for which the daemon would wait before it exits."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="queuesvc-http-call", daemon=True).start()
    return asyncio.wrap_future(future)
