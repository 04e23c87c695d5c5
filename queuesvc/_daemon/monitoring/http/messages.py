"""HTTP requests and responses, without I/O. A connection carries one of each, and a request has no body."""

import http.client
import io
import re
from dataclasses import dataclass
from email.message import Message
from http import HTTPStatus

from queuesvc._base.text import printable

_REQUEST_LINE = re.compile(rb"([A-Z]+) (/[!-~]*) HTTP/1\.[01]")
_ALWAYS = (
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
    ("Connection", "close"),
)

Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Response:
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    headers: Headers = ()

    def head(self) -> bytes:
        own = ("Content-Type", self.content_type), ("Content-Length", len(self.body))
        lines = [f"{name}: {value}" for name, value in (*own, *self.headers, *_ALWAYS)]
        return "\r\n".join([f"HTTP/1.1 {self.status.value} {self.status.phrase}", *lines, "", ""]).encode("ascii")


class Refusal(Exception):
    """Ends a request with a status and a sentence."""

    def __init__(self, status: HTTPStatus, text: str, headers: Headers = ()) -> None:
        super().__init__(text)
        self.response = Response(printable(text, keep="\n").encode() + b"\n", status=status, headers=headers)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    headers: Message

    @classmethod
    def parse(cls, head: bytes) -> "Request":
        line, _, rest = head.partition(b"\r\n")
        if not (match := _REQUEST_LINE.fullmatch(line)):
            raise Refusal(HTTPStatus.BAD_REQUEST, "this is not an HTTP/1 request")
        if match[1] not in (b"GET", b"HEAD"):
            raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "only GET and HEAD are served", (("Allow", "GET, HEAD"),))
        try:
            headers = http.client.parse_headers(io.BytesIO(rest))
        except http.client.HTTPException as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"cannot read the headers: {error}") from None
        path, _, query = match[2].decode().partition("?")
        return cls(match[1].decode(), path, query, headers)
