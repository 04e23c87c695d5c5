"""An errand's requests to S3, which go over the errand's own connections."""

import logging
import os
import time

from queuesvc._storage.errands import Declined, Errand
from queuesvc._storage.exchanges import Exchange
from queuesvc._storage.s3_client import Client, read_timeout_s

log = logging.getLogger("queuesvc")

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "AWS_PROXY_URL")
_MAX_FAILURES = 4  # In a row. Requests that were in flight together count as one.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 30.0, 3600.0

Reply = tuple[bytes, int, str]
"""The bytes that were asked for, the object's length, and its entity tag."""


class Direct:
    """Declines all but a plain success, and pauses while there is none, as under a policy against signed URLs."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._proxies = [name for name, value in os.environ.items() if value and name.upper() in _PROXY_VARIABLES]
        self._patience_s = read_timeout_s()
        self._paused_until = self._failed_at = float("-inf")
        self._pause_s, self._failures = _FIRST_PAUSE_S, 0

    def ask(self, errand: Errand, method: str, location: str, most_bytes: int, offset: int | None = None) -> Reply:
        """With an `offset`, for up to `most_bytes` from there."""
        request = method, location, most_bytes, offset
        exchange = errand.reply(request, lambda: self._exchange(*request))
        reply = None if exchange.problem else _understood(exchange, most_bytes, offset)
        if reply is None:
            self._note_failure(exchange, location, exchange.problem or "the reply is not what was asked for")
            raise Declined
        if exchange.cost_a_handshake:
            self._note_failure(exchange, location, "the server hangs up after each reply")
        else:
            self._pause_s, self._failures = _FIRST_PAUSE_S, 0
        return reply

    def _note_failure(self, exchange: Exchange, location: str, problem: str) -> None:
        if exchange.began_at > self._failed_at:
            self._failures, self._failed_at = self._failures + 1, time.monotonic()
        if self._failures >= _MAX_FAILURES:
            self._pause(location, problem)

    def _exchange(self, method: str, location: str, most_bytes: int, offset: int | None) -> Exchange:
        if time.monotonic() < self._paused_until:
            raise Declined
        if self._proxies:
            log.info("reading S3 by threads, which takes more CPU, as %s is set", self._proxies[0])
            self._paused_until = float("inf")
            raise Declined
        try:
            url, headers = self._client.signed(method, location)
        except Exception:
            # A service that gives credentials may take seconds to fail, and would do so for every record.
            self._pause(location, "it cannot be signed")
            raise
        if "@" in url.split("/", 3)[2]:
            self._pause(location, "the endpoint has a user name")
            raise Declined
        span = "" if offset is None else f"Range: bytes={offset}-{offset + most_bytes - 1}\r\n"
        return Exchange(method, url, headers + span, most_bytes, self._patience_s)

    def _pause(self, location: str, problem: str) -> None:
        if (now := time.monotonic()) >= self._paused_until:
            log.info(
                "reading S3 by threads for %g s, as a direct request for %r failed: %s",
                self._pause_s,
                location,
                problem,
            )
            self._paused_until, self._pause_s = now + self._pause_s, min(2 * self._pause_s, _LONGEST_PAUSE_S)


def _understood(exchange: Exchange, most_bytes: int, offset: int | None) -> Reply | None:
    headers, body = exchange.headers, exchange.body
    if not (tag := headers.get("etag", "").strip('"')):
        return None
    if offset is None:
        return (body, int(headers["content-length"]), tag) if exchange.status == 200 else None
    span, _, length = headers.get("content-range", "").partition("/")
    if exchange.status != 206 or span != f"bytes {offset}-{offset + len(body) - 1}" or not length.isdecimal():
        return None
    return (body, int(length), tag) if len(body) == min(most_bytes, int(length) - offset) else None
