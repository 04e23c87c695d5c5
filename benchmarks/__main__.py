"""Runs queuesvc and its peers in turn on the same cores and the same files. Use a machine that does nothing else."""

import argparse
import sys
from pathlib import Path

from benchmarks import chart, options, tables
from benchmarks.environments import Environments
from benchmarks.peers import PEERS
from benchmarks.processes import BenchmarkError
from benchmarks.results import Results
from benchmarks.rows import OURS, ROWS, Run, plan
from benchmarks.runner import Runner


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, epilog="The service alone: python -m benchmarks.service"
    )
    options.add_folders(parser)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help="of: %(choices)s")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=[*PEERS, "all"],
        metavar="PEER",
        help="none or more of: %(choices)s (default: those that a target names)",
    )
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="default: 3")
    parser.add_argument(
        "--seconds",
        type=options.positive,
        default=5,
        help="timed in each run, after half as many to warm up (default: 5)",
    )
    parser.add_argument(
        "--environments",
        type=options.absolute,
        default=options.CACHE / "queuesvc-peers",
        metavar="DIR",
        help="where the peers are installed on first use, about 10 GB (default: %(default)s)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default="build/benchmarks",
        metavar="DIR",
        help="gets results.json, results.md and results.svg (default: %(default)s)",
    )
    parser.add_argument("--redraw", action="store_true", help="measure nothing: make the table and chart from the JSON")
    return parser


def _give_up(results: Results, run: Run, error: BenchmarkError) -> None:
    results.failures[run.key] = str(error)
    print(f"{run.key} failed: {error}", file=sys.stderr)


def _prepare(runner: Runner, runs: list[Run], results: Results) -> None:
    for run in runs:
        runner.folder(run)
    for run in runs:
        try:
            results.versions |= runner.prepare(run)
        except BenchmarkError as error:
            _give_up(results, run, error)


def _measure(args: argparse.Namespace, path: Path) -> Results:
    results = Results([name for name in ROWS if name in args.rows], args.rounds, args.seconds)
    runs = plan([ROWS[name] for name in results.rows], PEERS if "all" in (args.peers or ()) else args.peers)
    runner = Runner(options.begin(args), Environments(args.environments), args.seconds)
    _prepare(runner, runs, results)
    path.parent.mkdir(parents=True, exist_ok=True)
    for number in range(args.rounds):
        # Every other round goes backwards, so that a machine that drifts favours nobody.
        for run in runs[:: -1 if number % 2 else 1]:
            if run.key in results.failures:
                continue
            try:
                figures = runner.measure(run)
            except BenchmarkError as error:
                _give_up(results, run, error)
            else:
                results.figures.setdefault(run.key, []).append(figures)
                rate = f"{figures['images_per_s']:,.0f} images/s" if "images_per_s" in figures else "done"
                print(f"round {number + 1} of {args.rounds}: {run.key}: {rate}", file=sys.stderr)
            results.save(path)
    return results


def main() -> int:
    """Exits with 1 if queuesvc could not be measured. A missed target or a peer that fails is only reported."""
    args = _parser().parse_args()
    path = args.out / "results.json"
    try:
        results = Results.load(path) if args.redraw else _measure(args, path)
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    report = tables.markdown(results)
    path.with_suffix(".md").write_text(report, encoding="utf-8")
    path.with_suffix(".svg").write_text(chart.svg(results), encoding="utf-8")
    print(report, end="")
    return int(any(OURS in key for key in results.failures))


if __name__ == "__main__":
    sys.exit(main())
