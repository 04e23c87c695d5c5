"""A status report as lines for people."""

import textwrap
import unicodedata
from collections.abc import Sequence

from queuesvc._base.errors import Error
from queuesvc._base.text import format_bytes, printable
from queuesvc._base.types import JsonDict

_MAX_ROWS = 16
_BAR = 10
_WIDTH = 79


def render(address: str, status: JsonDict | Error) -> list[str]:
    if isinstance(status, Error):
        return [printable(f"{address}: {status}")]
    verdict = f"Bottleneck: {status['verdict']['bottleneck']}. {_sentence(status['verdict']['text'])}"
    parts = [
        [f"{address}  queuesvc {status['version']}, pid {status['pid']}, up {_duration(status['uptime_s'])}"],
        textwrap.wrap(verdict.replace("Bottleneck: idle", "Idle"), _WIDTH),
        _summary(status),
        _streams(status["streams"]),
        _workers(status["workers"]),
        _datasets(status["datasets"]),
        [f"bad record {bad['key']} of {bad['dataset']}: {bad['reason']}" for bad in status["latest_bad_records"]],
    ]
    return [printable(line) for part in parts if part for line in (*part, "")][:-1]


def fit_to_terminal(screens: Sequence[list[str]], columns: int, rows: int) -> list[str]:
    """Each daemon gets an equal part of the terminal, for the first of its lines."""
    room = max(rows // len(screens) - 1, 1)
    lines = []
    for screen in screens:
        shown = screen if len(screen) <= room else [line for line in screen if line]
        lines += [*shown[:room], ""]
    return [_clipped(line, columns - 1) for line in lines[:-1][:rows]]


def _summary(status: JsonDict) -> list[str]:
    rates, load, queues, memory, cache = (status[key] for key in ("rates", "load", "queues", "memory", "cache"))
    caches = f"{format_bytes(cache['cache_bytes'])} of {format_bytes(cache['limit'])}" if cache["limit"] else "off"
    for key, what in (("hit_share", "hits"), ("entry_hit_share", "hits of JPEG entry points")):
        caches += "" if cache[key] is None else f", {cache[key]:.0%} {what}"
    return [
        f"samples  {rates['samples_sent_per_s']:,.0f}/s sent ({format_bytes(rates['bytes_sent_per_s'])}/s), "
        f"{rates['samples_computed_per_s']:,.0f}/s made; {status['samples_computed']:,} made in all",
        f"load     workers {load['workers']:.0%} (waiting {load['storage_wait']:.0%} for storage, "
        f"{load['cpu_wait']:.0%} for a core), collector {load['collector']:.0%}",
        f"queues   index blocks {queues['index_blocks']}, rows asked {queues['rows_asked']:,}, "
        f"chunks at workers {queues['chunks_at_workers']}, in transit {queues['chunks_in_transit']}",
        f"memory   {format_bytes(memory['used'])} of {format_bytes(memory['limit'])}",
        f"cache    {caches}",
        f"faults   bad records {status['bad_records']:,}, restarts {status['restarts']:,}",
        *_reloads(status.get("reloads")),
    ]


def _reloads(reloads: JsonDict | None) -> list[str]:
    """Nothing until there has been one. A daemon of the first release has none."""
    if not reloads or not (reloads["last"] or reloads["running"]):
        return []
    facts = [f"{reloads['succeeded']:,} done, {reloads['failed']:,} failed"]
    if reloads["running"]:
        facts.append("one is running")
    if reloads["retired_datasets"]:
        facts.append(f"replaced datasets still in use {reloads['retired_datasets']:,}")
    if reloads["last_failed"]:
        facts.append("the last failed: " + reloads["last"]["error"].rpartition("\n")[2])
    elif reloads["last"] and reloads["last"]["needs_restart"]:
        facts.append("a restart is needed for " + ", ".join(reloads["last"]["needs_restart"]))
    return [printable("reloads  " + "; ".join(facts))]


def _streams(streams: list[JsonDict]) -> list[str]:
    rows = [
        (
            str(stream["id"]),
            stream["dataset"],
            f"{stream['position']:,}",
            f"{stream['rows_asked']:,}",
            "-" if stream["waiting"] is None else f"{stream['samples_per_s']:,.0f}",
            "starting" if stream["waiting"] is None else _bar(stream["waiting"]),
        )
        # Where not all fit, those that wait most are the ones to see.
        for stream in (streams if len(streams) <= _MAX_ROWS else sorted(streams, key=lambda s: -(s["waiting"] or 0)))
    ]
    return _table(("stream", "dataset", "position", "asked", "samples/s", "waiting"), "<<>>><", rows)


def _workers(workers: list[JsonDict]) -> list[str]:
    rows = [
        (
            str(worker["number"]),
            str(worker["pid"]),
            f"{worker['samples_per_s']:,.0f}",
            f"{worker['storage_wait']:.0%}",
            f"{worker['cpu_wait']:.0%}",
            _bar(worker["load"]) if worker["ready"] else "restarting",
        )
        for worker in workers
    ]
    return _table(("worker", "pid", "samples/s", "storage wait", "core wait", "load"), "<>>>><", rows)


def _datasets(datasets: JsonDict) -> list[str]:
    rows = [(name, f"{each['size']:,}", f"{each['classes']:,}", each["recipe"]) for name, each in datasets.items()]
    return _table(("dataset", "records", "classes", "recipe"), "<>><", rows)


def _table(headings: Sequence[str], alignments: str, rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return []
    table = [[printable(cell) for cell in row] for row in (headings, *rows[:_MAX_ROWS])]
    widths = [max(map(_display_width, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(_padded, row, alignments, widths)).rstrip() for row in table]
    if len(rows) > _MAX_ROWS:
        lines.append(f"and {len(rows) - _MAX_ROWS} more; --json lists all")
    return lines


def _padded(text: str, alignment: str, width: int) -> str:
    gap = " " * (width - _display_width(text))
    return text + gap if alignment == "<" else gap + text


def _display_width(text: str) -> int:
    """Columns of a terminal."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _clipped(line: str, columns: int) -> str:
    line = line[:columns]
    while _display_width(line) > max(columns, 0):
        line = line[:-1]
    return line


def _bar(share: float) -> str:
    return f"[{'#' * round(share * _BAR):.<{_BAR}}] {share:4.0%}"


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"
