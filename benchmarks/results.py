"""Everything that a run found, and the medians drawn from it."""

import json
import platform
import re
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import median

import psutil

from benchmarks.meter import Figures
from benchmarks.processes import BenchmarkError
from benchmarks.rows import Run
from benchmarks.workloads import CORES

_FORMAT = 1
_OUR_PACKAGES = ("queuesvc", "numpy", "numba", "simplejpeg", "pillow", "pyzmq")


def hardware() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_gib = psutil.virtual_memory().total / 2**30
    return f"{CORES} cores of {model[1] if model else 'a CPU'} ({platform.machine()}), {memory_gib:.0f} GiB of memory"


def our_versions() -> dict[str, str]:
    return {"Python": platform.python_version()} | {name: metadata.version(name) for name in _OUR_PACKAGES}


@dataclass
class Results:
    rows: list[str]
    rounds: int
    seconds: float
    hardware: str = field(default_factory=hardware)
    versions: dict[str, str] = field(default_factory=our_versions)
    figures: dict[str, list[Figures]] = field(default_factory=dict)
    """By a run's key: its figures in each round."""
    failures: dict[str, str] = field(default_factory=dict)
    """By a run's key: why it was given up."""

    def values(self, run: Run, figure: str = "images_per_s") -> list[float]:
        return [figures[figure] for figures in self.figures.get(run.key, []) if figure in figures]

    def median(self, run: Run, figure: str = "images_per_s") -> float | None:
        values = self.values(run, figure)
        return median(values) if values else None

    def ratios(self, ours: Run, theirs: Run) -> list[float]:
        """Round by round: a machine's speed drifts, so only runs of one round are compared."""
        return [a / b for a, b in zip(self.values(ours), self.values(theirs), strict=False)]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"format": _FORMAT, **asdict(self)}, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        try:
            saved = json.loads(path.read_text())
        except (OSError, ValueError) as error:
            raise BenchmarkError(f"cannot read results from {path}: {error}") from None
        if not isinstance(saved, dict) or saved.pop("format", None) != _FORMAT:
            raise BenchmarkError(f"{path} does not hold results in format {_FORMAT}")
        return cls(**saved)
