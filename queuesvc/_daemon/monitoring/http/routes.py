"""What each path answers."""

import json
from http import HTTPStatus
from importlib import resources

from queuesvc._base.errors import ConfigError, Error
from queuesvc._base.types import JsonDict
from queuesvc._daemon.monitoring.http import metrics
from queuesvc._daemon.monitoring.http.access import Access
from queuesvc._daemon.monitoring.http.collector_client import CollectorClient
from queuesvc._daemon.monitoring.http.messages import HttpError, Request, Response

_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css; charset=utf-8"),
    "/page.js": ("page.js", "text/javascript; charset=utf-8"),
}


class Routes:
    def __init__(self, access: Access, token: str | None) -> None:
        self.address: str | None = None
        """The daemon's, once it is ready."""
        self._access, self._collector = access, CollectorClient(token)

    def answer(self, request: Request) -> Response:
        if request.path in ("/healthz", "/readyz"):
            return self._health(request.path)
        self._access.check(request)
        try:
            return self._guarded(request)
        except Error as error:
            status = HTTPStatus.BAD_REQUEST if isinstance(error, ConfigError) else HTTPStatus.SERVICE_UNAVAILABLE
            raise HttpError(status, str(error)) from None

    def close(self) -> None:
        self._collector.close()

    def _health(self, path: str) -> Response:
        """These routes are open to all, so they reveal nothing."""
        if self.address is None and path == "/healthz":
            return Response(b"starting\n")
        status = self._status()
        if path == "/readyz" and not any(worker["ready"] for worker in status["workers"]):
            raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "every worker is being replaced")
        return Response(b"ok\n")

    def _guarded(self, request: Request) -> Response:
        if request.path in _FILES:
            name, content_type = _FILES[request.path]
            return Response((resources.files(__package__) / "page" / name).read_bytes(), content_type)
        if request.path == "/status.json":
            return Response(json.dumps(self._status()).encode(), "application/json")
        if request.path == "/metrics":
            return Response(metrics.render(self._status()), metrics.CONTENT_TYPE)
        if request.path in ("/preview.json", "/preview.png"):
            # Pillow is loaded only for the first preview.
            from queuesvc._daemon.monitoring.http.previews import preview_job

            return self._collector.run_preview(preview_job(request, self._status()["datasets"]))
        raise HttpError(HTTPStatus.NOT_FOUND, "there is no such page; try /, /status.json or /metrics")

    def _status(self) -> JsonDict:
        if self.address is None:
            raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "the daemon is starting")
        try:
            return self._collector.status()
        except Error:
            raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "the daemon's main loop does not answer") from None
