"""HTTP requests and responses, without I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from queuesvc._base.text import printable

SECURITY_HEADERS = (
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
)

Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Response:
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    headers: Headers = ()


class HttpError(Exception):
    """Ends a request with a status and a sentence."""

    def __init__(self, status: HTTPStatus, text: str, headers: Headers = ()) -> None:
        super().__init__(text)
        self.response = Response(printable(text, keep="\n").encode() + b"\n", status=status, headers=headers)


@dataclass(frozen=True)
class Request:
    path: str
    query: str
    environ: Mapping[str, Any]

    @classmethod
    def from_wsgi(cls, environ: Mapping[str, Any]) -> "Request":
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            raise HttpError(HTTPStatus.METHOD_NOT_ALLOWED, "only GET and HEAD are served", (("Allow", "GET, HEAD"),))
        return cls(environ["PATH_INFO"], environ["QUERY_STRING"], environ)

    def header(self, name: str, default: str = "") -> str:
        """The values of a repeated header are joined by commas."""
        return self.environ.get("HTTP_" + name.upper().replace("-", "_"), default)
