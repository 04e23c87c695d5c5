"""Measures queuesvc as a service. Each measurement takes a minute or so, on a machine that does nothing else."""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import options, results, tables
from benchmarks.processes import BenchmarkError
from benchmarks.service import delivery, distance, neighbours, overhead
from benchmarks.service.base import Finding, Setting

MEASUREMENTS = {
    "shares": overhead.shares,
    "ceiling": overhead.ceiling,
    "delivery": delivery.delivery,
    "idle": overhead.idle,
    "facenet": overhead.facenet,
    "killed-worker": neighbours.killed_worker,
    "paused": neighbours.paused,
    "greedy": neighbours.greedy,
    "slow-reads": distance.slow_reads,
    "latency": distance.latency,
    "replicas": distance.replicas,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.service",
        description=__doc__,
        epilog="\n".join(f"{name:14} {function.__doc__}" for name, function in MEASUREMENTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="+", choices=[*MEASUREMENTS, "all"], metavar="NAME", help="see below, or all")
    options.add_folders(parser)
    parser.add_argument(
        "--seconds", type=options.positive, default=2.5, help="the shortest timed span; the rest scale (default: 2.5)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the findings there")
    return parser


def _line(name: str, finding: Finding) -> list[str]:
    target = ""
    if finding.minimum is not None:
        target = tables.against_target(
            f"at least {finding.template.format(finding.minimum)}", finding.value >= finding.minimum
        )
    if finding.maximum is not None:
        target = tables.against_target(
            f"at most {finding.template.format(finding.maximum)}", finding.value <= finding.maximum
        )
    return [name, finding.title, finding.template.format(finding.value), target]


def main() -> int:
    args = _parser().parse_args()
    try:
        files = options.begin(args)
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    names = list(MEASUREMENTS if "all" in args.names else dict.fromkeys(args.names))
    found: dict[str, list[Finding]] = {}
    for name in names:
        print(f"measuring {name}", file=sys.stderr)
        try:
            with tempfile.TemporaryDirectory(prefix="queuesvc-bench-") as scratch:
                found[name] = MEASUREMENTS[name](Setting(files, Path(scratch), args.seconds))
        except BenchmarkError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
    lines = [_line(name, finding) for name, findings in found.items() for finding in findings]
    print(tables.table(["Measurement", "Figure", "Measured", "Target"], lines), f"\n\nHardware: {results.hardware()}.")
    if args.json:
        plain = {name: [asdict(finding) for finding in findings] for name, findings in found.items()}
        saved = {"format": 2, "hardware": results.hardware(), "versions": results.our_versions(), "findings": plain}
        args.json.write_text(json.dumps(saved, indent=1) + "\n")
    return int(len(found) < len(names))


if __name__ == "__main__":
    sys.exit(main())
