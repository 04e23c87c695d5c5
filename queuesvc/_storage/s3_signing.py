"""Signs direct requests to a bucket.

obstore signs only URLs, which cost it and the server more than a signed header, and which some policies refuse. So
where the secret key is known, one URL from obstore shows the endpoint and the region, and headers are signed here.
obstore does not show the keys of a role, so with those it signs every URL.
"""

import functools
import hashlib
import hmac
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

_ALGORITHM = "AWS4-HMAC-SHA256"
_NO_BODY = hashlib.sha256().hexdigest()
_USUAL_PARAMETERS = {f"X-Amz-{name}" for name in ("Algorithm", "Date", "Expires", "SignedHeaders", "Signature")}


class Signer:
    def __init__(self, sign_url: Callable[[str, str], str], key_id: str | None, secret: str | None) -> None:
        """`sign_url` takes a method and an object's key."""
        self._sign_url = sign_url
        url, _, query = sign_url("GET", "k").partition("?")
        scheme, _, self._host, folder = url.removesuffix("k").split("/", 3)
        self._origin, self._folder = f"{scheme}//{self._host}", "/" + folder
        parameters = dict(parse_qsl(query))
        used_id, _, region, service, _ = parameters.pop("X-Amz-Credential").rsplit("/", 4)
        token = parameters.pop("X-Amz-Security-Token", None)
        is_plain = used_id == key_id and parameters.keys() == _USUAL_PARAMETERS and unquote(query).isprintable()
        self._keys = _Keys(used_id, secret, token, region, service) if secret and is_plain else None

    def __call__(self, method: str, key: str) -> tuple[str, str]:
        """The URL, and whole lines of headers."""
        # obstore refuses or trims such keys, and a record must be the same by either path.
        is_odd = not key.isprintable() or not {"", ".", ".."}.isdisjoint(key.split("/"))
        if is_odd or self._keys is None:
            return self._sign_url(method, key), ""
        path = self._folder + quote(key)
        second = _second(self._keys, self._host, int(time.time()))
        request = hashlib.sha256(f"{method}\n{path}\n{second.request_end}".encode()).hexdigest()
        signature = hmac.digest(second.key, (second.text_start + request).encode(), "sha256").hex()
        return self._origin + path, f"{second.headers_start}{signature}\r\n"


class _Keys(NamedTuple):
    key_id: str
    secret: str
    token: str | None
    region: str
    service: str


class _Second(NamedTuple):
    """What all Signature Version 4 requests of one second have in common."""

    key: bytes
    request_end: str
    text_start: str
    headers_start: str


@functools.lru_cache(maxsize=16)
def _second(keys: _Keys, host: str, now: int) -> _Second:
    date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    scope = date[:8], keys.region, keys.service, "aws4_request"
    key = f"AWS4{keys.secret}".encode()
    for part in scope:
        key = hmac.digest(key, part.encode(), "sha256")
    added = {"x-amz-content-sha256": _NO_BODY, "x-amz-date": date}
    added |= {"x-amz-security-token": keys.token} if keys.token else {}
    signed = {"host": host} | added
    names, credential = ";".join(signed), "/".join((keys.key_id, *scope))
    return _Second(
        key,
        "\n".join(["", *(f"{name}:{value}" for name, value in signed.items()), "", names, _NO_BODY]),
        "\n".join([_ALGORITHM, date, "/".join(scope), ""]),
        "".join(f"{name}: {value}\r\n" for name, value in added.items())
        + f"authorization: {_ALGORITHM} Credential={credential}, SignedHeaders={names}, Signature=",
    )
