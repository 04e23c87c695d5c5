"""Log lines on standard error, plain or JSON. Names from the data never reach a terminal as control characters."""

import json
import logging
import sys
from datetime import UTC, datetime

from queuesvc._base import output
from queuesvc._base.text import printable


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        text = super().format(record)
        # Further lines are indented, so that none can pass for a log line of its own.
        lines = printable(text, keep="\n").replace("\n", "\n    ")
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level}{lines}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps({"time": time, "level": record.levelname.lower(), "message": super().format(record)})


def start_logging(form: str = "plain", level: str = "info") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if form == "json" else _Plain())
    log = logging.getLogger("queuesvc")
    log.handlers[:] = [handler]
    log.setLevel(level.upper())
    log.propagate = False


def start_daemon_logging(form: str = "plain", level: str = "info") -> None:
    """As `start_logging`, but neither this process nor its children will wait for whoever reads the log."""
    output.buffer_output()
    start_logging(form, level)
