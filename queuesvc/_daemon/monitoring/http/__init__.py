"""`--http`: health checks, metrics and a page. It is one more client of the daemon, on threads of its process."""

import logging

from queuesvc._config.config import Config
from queuesvc._daemon.monitoring.http.access import Access
from queuesvc._daemon.monitoring.http.routes import Routes
from queuesvc._daemon.monitoring.http.server import Server
from queuesvc._wire.transport import TOKEN_VARIABLE

log = logging.getLogger("queuesvc")


class HttpServer:
    """Answers from the moment it is made, so that a daemon that is still indexing is seen to be alive."""

    def __init__(self, config: Config) -> None:
        if config.http is None:
            raise ValueError("the configuration has no http address")
        self._server = Server(config.http)
        access = Access(config.token, self._server.is_local, config.allow_anyone, config.http.host)
        self._routes = Routes(access, config.token)
        self._server.start(self._routes.answer)
        log.info("health checks, metrics and the status page are at %s", self._server.url)
        if access.is_closed:
            log.warning(
                "%s can be reached from other machines, so it answers only /healthz and /readyz: set %s, or pass "
                "--allow-anyone",
                self._server.url,
                TOKEN_VARIABLE,
            )

    def ready(self, address: str) -> None:
        self._routes.address = address

    def close(self) -> None:
        self._routes.close()  # First, so that no request is still waiting for the collector.
        self._server.close()
