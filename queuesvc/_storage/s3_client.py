"""Requests to S3: retries, renewed credentials, and errors that say what to do."""

import random
import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from queuesvc._base.errors import BadRecord, ConfigError, StorageError
from queuesvc._storage.base import Missing
from queuesvc._storage.s3_settings import Refused, endpoint_variable, open_store, summary

T = TypeVar("T")

RETRY_FOR_S = 6.0
"""After this long no new attempt is begun. A worker asks several times, and must not then seem to hang."""
_MIN_PAUSE_S, _MAX_PAUSE_S = 0.05, 2.0
_DENIED = re.compile(r"\b40[13] (?:Forbidden|Unauthorized)|<Code>(?:ExpiredToken|InvalidToken|TokenRefreshRequired)")
_WRONG_REGION = re.compile(r"PermanentRedirect|redirect without LOCATION|AuthorizationHeaderMalformed")


class _Denied(Refused):
    """The credentials were not accepted, and newer ones might be."""


class PastTheEnd(BadRecord):
    """The range starts beyond the object."""


class S3Client:
    """May be used from any number of threads, which share each bucket's connections."""

    def __init__(self) -> None:
        self._stores: dict[str, Any] = {}
        self._lock = threading.Lock()

    def call(self, location: str, request: Callable[[Any, str], T]) -> T:
        """`request(store, key)`, retried with exponential backoff, and once with new credentials if it is denied."""
        bucket, _, key = location.removeprefix("s3://").partition("/")
        deadline, pause_s, has_renewed = time.monotonic() + RETRY_FOR_S, _MIN_PAUSE_S, False
        store = self._stores.get(bucket) or self._open(bucket)
        while True:
            try:
                return request(store, key)
            except (BadRecord, MemoryError):
                raise
            except Exception as error:  # obstore raises its own errors, and several built-in ones.
                problem = _explain(error, location, bucket)
            if isinstance(problem, _Denied) and not has_renewed:
                store, has_renewed = self._renew(bucket, store), True
                continue
            if type(problem) is not StorageError or time.monotonic() + pause_s > deadline:
                raise problem
            # Not the global generator: a Python step's draws must not depend on retries.
            time.sleep(pause_s * random.SystemRandom().uniform(0.5, 1))
            pause_s = min(2 * pause_s, _MAX_PAUSE_S)

    def _open(self, bucket: str, stale: Any = None) -> Any:
        """The bucket's store. Threads that found the same one `stale` share one replacement."""
        with self._lock:
            if self._stores.get(bucket) is stale:
                self._stores[bucket] = open_store(bucket)
            return self._stores[bucket]

    def _renew(self, bucket: str, stale: Any) -> Any:
        try:
            return self._open(bucket, stale)
        except ConfigError as error:  # The settings were good once, so a file is probably being rewritten.
            raise Refused(str(error)) from None


def _explain(error: Exception, location: str, bucket: str) -> BadRecord | StorageError:
    text, at = str(error), f" at {endpoint_variable()}" if endpoint_variable() else ""
    code = re.search(r"<Code>(\w+)", text)
    if "NoSuchBucket" in text:
        return Refused(f"there is no bucket {bucket!r}{at}; check its name and AWS_ENDPOINT_URL")
    if re.search(r"/latest/(?:api/token|meta-data)", text):
        return Refused(
            f"no credentials were found for {location!r}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE, or for a public bucket AWS_SKIP_SIGNATURE=true"
        )
    if isinstance(error, FileNotFoundError):
        return Missing("no such object")
    if _WRONG_REGION.search(text):
        return Refused(f"the bucket {bucket!r} is in another region; set AWS_REGION to it")
    # An expired token gets a 400, and the reply to HEAD has no body that could say so.
    may_have_expired = "400 Bad Request" in text and not code
    is_denied = _DENIED.search(text) or type(error).__name__ in ("PermissionDeniedError", "UnauthenticatedError")
    if is_denied or may_have_expired:
        reason = f" ({code[1]})" if code else " (400 Bad Request, as for an expired token)" if may_have_expired else ""
        return _Denied(
            f"access to {location!r} was refused{at}{reason}; check AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or the profile, and that they may list the bucket and read its objects"
        )
    if "416 Range Not Satisfiable" in text:
        return PastTheEnd("it is shorter than it was")
    if type(error).__name__ == "InvalidPathError" or "Could not parse path" in text:
        return BadRecord(f"a key cannot be used: {summary(error)}")
    return StorageError(f"cannot read {location!r}{at}: {summary(error)}")
