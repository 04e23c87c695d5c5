"""Connections to S3: settings from the environment, retries, and errors that say what to do."""

import configparser
import os
import random
import re
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from queuesvc._base.errors import BadRecord, ConfigError, StorageError
from queuesvc._storage.base import Missing
from queuesvc._storage.s3_signing import Signer

T = TypeVar("T")
_Sign = Callable[[str, str], tuple[str, str]]

PATIENCE_S = 6.0
"""After this long no new attempt is begun. A worker asks several times, and must not then seem to hang."""
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 2.0
_TIMEOUTS = {"connect_timeout": "5s", "read_timeout": "5s", "timeout": "1h"}
# The library's own retries save a long listing from starting again. Ours also cover a body that is cut.
_RETRIES = {
    "max_retries": 2,
    "retry_timeout": timedelta(seconds=1),
    "backoff": {"init_backoff": timedelta(milliseconds=20), "max_backoff": timedelta(seconds=1), "base": 2},
}
_OTHER_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE", "AWS_WEB_IDENTITY_TOKEN_FILE")
_UNITS_S = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_YES = ("1", "true", "on", "yes", "y")
_URL_LASTS = timedelta(minutes=15)  # As long as S3 takes a signed header, so a clock may be as far out.
_NO_KEYS = {"access_key_id": "none", "secret_access_key": "none"}
_REFUSALS = re.compile(r"\b40[13] (?:Forbidden|Unauthorized)|<Code>(?:ExpiredToken|InvalidToken|TokenRefreshRequired)")
_WRONG_REGION = re.compile(r"PermanentRedirect|redirect without LOCATION|AuthorizationHeaderMalformed")


class Refused(StorageError):
    """The bucket, the region or the keys are wrong, so trying again at once is no use."""


class PastTheEnd(BadRecord):
    """The range starts beyond the object."""


class Client:
    """May be used from any number of threads, which share each bucket's connections."""

    def __init__(self) -> None:
        try:
            from obstore import sign
            from obstore.store import S3Store
        except ImportError:
            raise ConfigError("s3:// needs obstore: pip install 'queuesvc[s3]'") from None
        self._connect: Any = S3Store
        self._sign: Any = sign
        self._signers: dict[str, tuple[object, _Sign]] = {}
        self._stores: dict[str, tuple[Any, dict[str, str]]] = {}
        self._lock = threading.Lock()

    def call(self, location: str, request: Callable[[Any, str], T]) -> T:
        """`request(store, key)`, tried again with growing pauses while the failure may pass."""
        bucket, _, key = location.removeprefix("s3://").partition("/")
        deadline, pause = time.monotonic() + PATIENCE_S, _FIRST_PAUSE_S
        while True:
            store, profile = self._stores.get(bucket) or self._open(bucket, None)
            try:
                return request(store, key)
            except (BadRecord, MemoryError):
                raise
            except Exception as error:  # obstore raises its own errors, and several built-in ones.
                problem = _explain(error, location, bucket)
            if isinstance(problem, Refused) and self._open(bucket, profile)[1] != profile:
                continue
            if type(problem) is not StorageError or time.monotonic() + pause > deadline:
                raise problem
            # Not the global generator: a Python step's draws must not depend on retries.
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_S)

    def signed(self, method: str, location: str) -> tuple[str, str]:
        """The URL and the lines of headers with which this one request may be sent."""
        bucket, _, key = location.removeprefix("s3://").partition("/")
        opened = self._stores.get(bucket) or self._open(bucket, None)
        if bucket not in self._signers or self._signers[bucket][0] is not opened:
            self._signers[bucket] = opened, self._new_signer(bucket, *opened)
        return self._signers[bucket][1](method, key)

    def _new_signer(self, bucket: str, store: Any, profile: dict[str, str]) -> _Sign:
        if os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in _YES:
            # obstore names an object's URL only by signing it, and would look for keys to do that.
            namer = self._new_store(bucket, profile | _NO_KEYS)
            return lambda method, key: (self._sign(namer, method, key, _URL_LASTS).partition("?")[0], "")
        key_id = profile.get("access_key_id") or os.environ.get("AWS_ACCESS_KEY_ID")
        secret = profile.get("secret_access_key") or os.environ.get("AWS_SECRET_ACCESS_KEY")
        return Signer(lambda method, key: self._sign(store, method, key, _URL_LASTS), key_id, secret)

    def _open(self, bucket: str, refused: dict[str, str] | None) -> tuple[Any, dict[str, str]]:
        """Connects anew if the profile's files now hold other keys. obstore itself renews those of roles."""
        with self._lock:
            known = self._stores.get(bucket)
            if known and refused is None:
                return known
            profile = _profile()
            if not known or known[1] != profile:
                self._stores[bucket] = self._new_store(bucket, profile), profile
            return self._stores[bucket]

    def _new_store(self, bucket: str, profile: dict[str, str]) -> Any:
        options: dict[str, Any] = {key: os.environ.get(f"AWS_{key.upper()}", usual) for key, usual in _TIMEOUTS.items()}
        address = _endpoint() or profile.get("endpoint", "")
        if address and not address.startswith(("http://", "https://")):
            raise ConfigError(f"the S3 endpoint {address!r} must begin with http:// or https://")
        options["allow_http"] = address.startswith("http://")
        try:
            return self._connect(bucket, config=profile, client_options=options, retry_config=_RETRIES)
        except Exception as error:
            raise ConfigError(f"cannot use the bucket {bucket!r}: {_gist(error)}; check the AWS_ variables") from None


def read_timeout_s() -> float:
    """obstore reads the same variable, and refuses one that is not a duration."""
    parts = re.findall(
        r"(\d+(?:\.\d+)?) *(ms|milli|s|m|h)", os.environ.get("AWS_READ_TIMEOUT", _TIMEOUTS["read_timeout"])
    )
    return sum(float(number) * _UNITS_S[unit] for number, unit in parts) or _UNITS_S["h"]


def _endpoint() -> str:
    return next(filter(None, map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), "")


def _profile() -> dict[str, str]:
    """What AWS's shared files say and the environment does not."""
    name = os.environ.get("AWS_PROFILE")
    found: dict[str, str] = {}
    for variable, usual, section in (
        ("AWS_CONFIG_FILE", "~/.aws/config", f"profile {name}" if name and name != "default" else "default"),
        ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", name or "default"),
    ):
        path = os.path.expanduser(os.environ.get(variable, usual))
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            parser.read(path, "utf-8-sig")
        except (configparser.Error, UnicodeError):
            # The parser's own message would quote a line, which may hold a secret.
            raise ConfigError(f"{path!r} is not a valid AWS settings file") from None
        found |= parser[section] if parser.has_section(section) else {}
    settings = {}
    if "region" in found and not os.environ.keys() & {"AWS_REGION", "AWS_DEFAULT_REGION"}:
        settings["region"] = found["region"]
    if "endpoint_url" in found and not _endpoint():
        settings["endpoint"] = found["endpoint_url"]
    if not any(map(os.environ.get, _OTHER_CREDENTIALS)):
        keys = ("access_key_id", "secret_access_key", "session_token")
        settings |= {key: found[f"aws_{key}"] for key in keys if f"aws_{key}" in found}
        if name and "access_key_id" not in settings:
            raise ConfigError(
                f"the AWS profile {name!r} has no access key; for SSO or an assumed role, set the variables that "
                "`aws configure export-credentials --format env` prints"
            )
    return settings


def _explain(error: Exception, location: str, bucket: str) -> BadRecord | StorageError:
    text, at = str(error), f" at {_endpoint()}" if _endpoint() else ""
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
    if _REFUSALS.search(text) or type(error).__name__ in ("PermissionDeniedError", "UnauthenticatedError"):
        code = re.search(r"<Code>(\w+)", text)
        return Refused(
            f"access to {location!r} was refused{at}{f' ({code[1]})' if code else ''}; check AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or the profile, and that they may list the bucket and read its objects"
        )
    if "416 Range Not Satisfiable" in text:
        return PastTheEnd("it is shorter than it was")
    if type(error).__name__ == "InvalidPathError" or "Could not parse path" in text:
        return BadRecord(f"a key cannot be used: {_gist(error)}")
    return StorageError(f"cannot read {location!r}{at}: {_gist(error)}")


def _gist(error: Exception) -> str:
    """The library's message without its debugging dump."""
    return " ".join(str(error).partition("Debug source")[0].split())[:400].removeprefix("Generic S3 error: ")
