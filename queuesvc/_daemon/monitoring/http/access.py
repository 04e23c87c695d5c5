"""Who may see more than the daemon's health."""

import base64
import hmac
import os
from dataclasses import dataclass, field
from http import HTTPStatus

from queuesvc._base.errors import ConfigError
from queuesvc._daemon.monitoring.http.messages import Refusal, Request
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
        headers = request.headers
        if self.is_closed:
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                f"this port can be reached from other machines: start the daemon with {TOKEN_VARIABLE} set, "
                "or with --allow-anyone",
            )
        # A browser lends its place on loopback, and any password that it remembers, to every site that it has open.
        site = headers.get("Sec-Fetch-Site", "none")
        if site not in ("none", "same-origin") and headers.get("Sec-Fetch-Dest") != "document":
            raise Refusal(HTTPStatus.FORBIDDEN, "other sites may link to this daemon, but not load from it")
        if self.token:
            if not hmac.compare_digest(_offered(headers.get("Authorization", "")), os.fsencode(self.token)):
                raise Refusal(
                    HTTPStatus.UNAUTHORIZED,
                    "give the daemon's token: as a Bearer token or, in a browser, as the password with any user name",
                    _CHALLENGES,
                )
        elif self.is_local and not all(map(self._names_this_machine, headers.get_all("Host", []))):
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                f"without a token this port answers only to localhost and loopback addresses; for another name, set "
                f"{TOKEN_VARIABLE}",
            )

    def _names_this_machine(self, host: str) -> bool:
        """Any site can point a name of its own at loopback, and a browser would then let it read the answers."""
        host = host.strip().lower()
        try:
            address = Address.parse(host if host.rpartition(":")[2].isdigit() else f"{host}:80")
        except ConfigError:
            return False
        return address.scheme == "tcp" and (address.is_local or address.host == self.own_host.lower())


def _offered(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    try:
        data = value.encode("latin-1").strip()
        if scheme.lower() == "basic":
            return base64.b64decode(data, validate=True).partition(b":")[2]
    except ValueError:
        return b""
    return data if scheme.lower() == "bearer" else b""
