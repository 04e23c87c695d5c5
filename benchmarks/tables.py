"""The results as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from benchmarks.peers import PEERS
from benchmarks.results import Results
from benchmarks.rows import OURS, ROWS, Row, Run
from benchmarks.workloads import WORKLOADS


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """Padded, so that it reads in a terminal too. Empty if there are no lines."""
    body = [[cell.replace("|", "\\|") for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    cells = [header, ["-" * width for width in widths], *body] if body else []
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def against_target(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def _costs(results: Results, run: Run) -> list[str]:
    if run.key not in results.figures:
        return ["not measured", "", ""]
    return [f"{results.median(run, figure):,.0f}" for figure in ("images_per_s", "cpu_us", "pss_mb")]


def _speed_lines(results: Results, row: Row) -> Iterator[list[str]]:
    yield [row.title, f"**{OURS}**", *_costs(results, row.run), "", ""]
    for peer, minimum in row.targets.items():
        run = row.peer_run(peer)
        if run.key not in results.figures and run.key not in results.failures:
            continue
        ratio = target = ""
        if ratios := results.ratios(row.run, run):
            spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
            ratio = f"**{median(ratios):.2f}x**{spread}{', warm against cold' if row.is_mixed(peer) else ''}"
            target = against_target(f"{minimum:g}x", median(ratios) >= minimum) if minimum else ""
        yield ["", PEERS[peer].title, *_costs(results, run), ratio, target]


def _limit_lines(results: Results, row: Row) -> Iterator[list[str]]:
    for limit in row.limits:
        value = results.median(row.run, limit.figure)
        measured = "not measured" if value is None else limit.template.format(value)
        target = ""
        if value is not None and limit.maximum is not None:
            target = against_target(f"at most {limit.template.format(limit.maximum)}", value <= limit.maximum)
        yield [row.title, limit.title, measured, target]


def markdown(results: Results) -> str:
    rows = [ROWS[name] for name in results.rows]
    workloads = {row.run.workload: WORKLOADS[row.run.workload] for row in rows}
    sections = [
        table(
            ["Workload", "Loader", "Images/s", "CPU µs an image", "PSS MB", "queuesvc's ratio", "Target"],
            [line for row in rows if row.targets for line in _speed_lines(results, row)],
        ),
        table(["Case", "Figure", "Measured", "Target"], [line for row in rows for line in _limit_lines(results, row)]),
        table(["Failed", "Why"], [[key, why.splitlines()[-1]] for key, why in results.failures.items()]),
        table(
            ["Workload", "Steps", "Batch"],
            [
                [name, w.description, f"{w.batch_size} of {w.side} x {w.side}, {w.dtype}"]
                for name, w in workloads.items()
            ],
        ),
        f"Medians of alternating rounds (`--rounds {results.rounds} --seconds {results.seconds:g}`), with the lowest "
        "and highest ratio in brackets. CPU and PSS are over all processes, the trainer's included. queuesvc's trainer "
        "is a separate process, which gets its rows through shared memory, but for ssd, segment, yolo, dino and clip "
        "over TCP. FFCV reads its "
        "own converted file, of at most 500 pixels a side; the others read the files as they are. FFCV and SPDL leave "
        "normalising to the GPU, so their batches are uint8 and that work is not counted.",
        f"Hardware: {results.hardware}.",
        "Versions: " + ", ".join(f"{name} {version}" for name, version in results.versions.items()) + ".",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
