"""The daemon's life, from its configuration to its last child."""

import contextlib
import logging
import signal
import sys
import time
from collections.abc import Callable
from types import FrameType

from queuesvc._base import system
from queuesvc._base.errors import Error
from queuesvc._base.logs import start_daemon_logging
from queuesvc._config.catalog import Catalog, check_recipes
from queuesvc._config.config import Config
from queuesvc._daemon.batch_join import Collector
from queuesvc._daemon.listener import Listener
from queuesvc._daemon.reloading.hangup import Hangups
from queuesvc._sources import saved_files

log = logging.getLogger("queuesvc")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_INSIST_S = 0.2


class _Stopped(BaseException):
    """Raised by a signal, wherever the main thread happens to be: nothing that the daemon holds is worth saving."""


def _ignore_signals() -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)
    for number in (*_STOP_SIGNALS, signal.SIGALRM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


def _stop(number: int, frame: FrameType | None) -> None:
    # Inside a destructor, such as a ZeroMQ frame's, the exception is swallowed. So it comes again until it is handled.
    signal.signal(signal.SIGALRM, _stop)
    signal.setitimer(signal.ITIMER_REAL, _INSIST_S)
    handled = sys.exception()
    while handled is not None and not isinstance(handled, _Stopped):
        handled = handled.__context__
    if handled is None:
        raise _Stopped


def _check_cache_folder(catalog: Catalog) -> None:
    folder = catalog.config.cache_folder
    if (problem := folder.write_problem()) is None:
        return
    if all(saved_files(dataset.handle, folder) for dataset in catalog.datasets.values()):
        text = "cannot write in the cache folder %r: its indexes are used, but no new JPEG entry point is kept"
        log.info(text, str(folder.path))
    else:
        log.warning("%s", problem)


def run_daemon(read_config: Callable[[], Config], announce: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `announce` gets the address once the first client can be served.

    `read_config` is called at the start, and on a thread at each reload.
    """
    hangups = Hangups()  # First, so that a change to the file from here on is not missed.
    config = read_config()
    start_daemon_logging(config.log_format, config.log_level)
    system.raise_open_file_limit()
    with contextlib.suppress(_Stopped), contextlib.ExitStack() as stack:
        stack.callback(_ignore_signals)
        for number in _STOP_SIGNALS:
            signal.signal(number, _stop)
        check_recipes(config)
        listener = Listener(config)
        stack.callback(listener.close)
        when_ready = [announce]
        if config.http:
            from queuesvc._daemon.monitoring.http import HttpServer

            http = HttpServer(config)
            stack.callback(http.close)
            when_ready.insert(0, http.ready)
        catalog = Catalog(config)
        _check_cache_folder(catalog)
        catalog.log()

        def ready() -> None:
            for call in when_ready:
                call(listener.address)

        try:
            Collector(config, catalog, listener, read_config, hangups.take).run(ready)
        except Error:
            time.sleep(0.2)  # Clients have just been told why, and ZeroMQ sends in the background.
            raise
