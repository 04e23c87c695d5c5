"""The HTTP server's own connections to the collector. Any of the server's threads may use them."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from queuesvc._base.errors import Cancelled, Error, Unavailable
from queuesvc._base.types import JsonDict
from queuesvc._client.client import Client, connect
from queuesvc._daemon.listener import INSIDE_ADDRESS
from queuesvc._daemon.monitoring.http.messages import HttpError, Response
from queuesvc._daemon.monitoring.rates import FIRST_BATCH_S

_TIMEOUT_S = 3.0
_FRESH_S = 0.2
_PREVIEW_S = FIRST_BATCH_S - 5  # So that a preview is never taken for a trainer that is starving.
_MAX_PREVIEWS = 4


class CollectorClient:
    def __init__(self, token: str | None) -> None:
        self._token = token
        self._status_client: Client | None = None
        self._preview_client: Client | None = None
        self._status: JsonDict | None = None
        self._status_at = -math.inf
        self._status_lock, self._preview_lock = threading.Lock(), threading.Lock()
        self._preview_places = threading.Semaphore(_MAX_PREVIEWS)
        self._is_closed = False

    def status(self) -> JsonDict:
        """However many ask, the collector gets one request at a time, and five a second at most."""
        asked_at = time.monotonic()
        with self._status_lock:
            if asked_at - self._status_at > _FRESH_S:
                self._status = None
                with contextlib.suppress(Error):
                    self._status_client = self._status_client or self._connect()
                    self._status = self._status_client.status()
                self._status_at = time.monotonic()
            if self._status is None:
                raise Unavailable("the collector does not answer")
            return self._status

    def run_preview(self, job: Callable[[Client], Response]) -> Response:
        """Previews run one at a time, each on a connection of its own, which is closed when its time is up."""
        deadline = time.monotonic() + _PREVIEW_S
        busy = HttpError(HTTPStatus.TOO_MANY_REQUESTS, "other previews are being drawn", (("Retry-After", "1"),))
        text = f"the preview took over {_PREVIEW_S:g} s; ask for fewer samples, or use `queuesvc preview`"
        late = HttpError(HTTPStatus.GATEWAY_TIMEOUT, text)
        with (
            _holding(self._preview_places, 0, busy),
            _holding(self._preview_lock, _PREVIEW_S, late),
            self._connect() as self._preview_client,
        ):
            timer = threading.Timer(deadline - time.monotonic(), self._preview_client.close)
            timer.daemon = True
            timer.start()
            try:
                return job(self._preview_client)
            except Cancelled:
                raise late from None
            finally:
                timer.cancel()

    def close(self) -> None:
        self._is_closed = True
        for client in filter(None, (self._status_client, self._preview_client)):
            client.close()

    def _connect(self) -> Client:
        if self._is_closed:
            raise Unavailable("the daemon is stopping")
        return connect(INSIDE_ADDRESS, timeout_s=_TIMEOUT_S, token=self._token)


@contextlib.contextmanager
def _holding(lock: "threading.Lock | threading.Semaphore", timeout_s: float, error: HttpError) -> Iterator[None]:
    if not lock.acquire(timeout=timeout_s):
        raise error
    try:
        yield
    finally:
        lock.release()
