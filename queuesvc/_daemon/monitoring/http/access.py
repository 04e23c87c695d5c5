"""Who may see more than the daemon's health."""

import base64
import hmac
import os
from dataclasses import dataclass, field
from http import HTTPStatus

from queuesvc._base.errors import ConfigError
from queuesvc._daemon.monitoring.http.messages import HttpError, Request
from queuesvc._wire.transport import TOKEN_VARIABLE, Address

_CHALLENGES = (
    ("WWW-Authenticate", 'Basic realm="queuesvc: any user name, and the token as the password", charset="UTF-8"'),
    ("WWW-Authenticate", 'Bearer realm="queuesvc"'),
)


@dataclass(frozen=True)
class Access:
    token: str | None = field(repr=False)
    is_local: bool
    allow_anyone: bool
    own_host: str

    @property
    def is_closed(self) -> bool:
        return not (self.token or self.is_local or self.allow_anyone)

    def check(self, request: Request) -> None:
        if self.is_closed:
            raise HttpError(
                HTTPStatus.FORBIDDEN,
                f"this port can be reached from other machines: start the daemon with {TOKEN_VARIABLE} set, "
                "or with --allow-anyone",
            )
        # Reject cross-site requests (CSRF): a browser sends them from loopback, and with its saved password.
        site = request.header("Sec-Fetch-Site", "none")
        if site not in ("none", "same-origin") and request.header("Sec-Fetch-Dest") != "document":
            raise HttpError(HTTPStatus.FORBIDDEN, "other sites may link to this daemon, but not load from it")
        if self.token:
            if not hmac.compare_digest(_token_in(request.header("Authorization")), os.fsencode(self.token)):
                raise HttpError(
                    HTTPStatus.UNAUTHORIZED,
                    "give the daemon's token: as a Bearer token or, in a browser, as the password with any user name",
                    _CHALLENGES,
                )
        elif self.is_local and not self._names_this_machine(request.header("Host", "localhost")):
            raise HttpError(
                HTTPStatus.FORBIDDEN,
                f"without a token this port answers only to localhost and loopback addresses; for another name, set "
                f"{TOKEN_VARIABLE}",
            )

    def _names_this_machine(self, host: str) -> bool:
        """Stops DNS rebinding, in which a site points its own name at loopback so that it may read the responses."""
        host = host.strip().lower()
        try:
            address = Address.parse(host if host.rpartition(":")[2].isdigit() else f"{host}:80")
        except ConfigError:
            return False
        return address.scheme == "tcp" and (address.is_local or address.host == self.own_host.lower())


def _token_in(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    try:
        data = value.encode("latin-1").strip()
        if scheme.lower() == "basic":
            return base64.b64decode(data, validate=True).partition(b":")[2]
    except ValueError:
        return b""
    return data if scheme.lower() == "bearer" else b""
