"""Builds each peer's virtual environment on first use. No peer is ever a dependency of queuesvc."""

import json
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import BenchmarkError

_REQUIREMENTS = {
    "torch": ["torch==2.14.1", "torchvision==0.29.1"],
    "tensorflow": ["tensorflow-cpu==2.22.0"],
    "dali": ["nvidia-dali-cuda120==2.4.0"],
    "ffcv": ["ffcv==1.0.2", "numba", "opencv-python-headless"],
    "spdl": ["spdl==0.8.0"],
    "albumentations": ["albumentations==2.0.8"],
    "webdataset": ["webdataset==1.0.2"],
    "ultralytics": ["ultralytics==8.4.190"],
}
_METER_REQUIREMENTS = ["numpy", "psutil"]
# These run on PyTorch, whose gigabytes they borrow instead of installing them again.
_BORROWS = {"ffcv": "torch", "albumentations": "torch", "ultralytics": "torch", "webdataset": "torch"}
_HINTS = {"ffcv": "it needs a C++ compiler, and Debian's libopencv-dev, libturbojpeg0-dev and pkg-config"}
_PRINT_VERSIONS = (
    "import importlib.metadata as m, json, sys; print(json.dumps({n: m.version(n) for n in sys.argv[1:]}))"
)


@dataclass(frozen=True)
class Environments:
    folder: Path

    def python(self, name: str) -> Path:
        return self.folder / name / "bin" / "python"

    def prepare(self, name: str) -> dict[str, str]:
        """Build the environment unless it is there, and return the versions of the peer's packages."""
        if name in _BORROWS:
            self.prepare(_BORROWS[name])
        if self._versions(name) is None:
            self._build(name)
        versions = self._versions(name) or {}
        return {package: versions[package] for package, pin in _packages(name).items() if pin}

    def _versions(self, name: str) -> dict[str, str] | None:
        """What is installed, or None if a package is missing or not at its pinned version."""
        if not self.python(name).exists():
            return None
        wanted = _packages(name)
        run = subprocess.run([self.python(name), "-c", _PRINT_VERSIONS, *wanted], capture_output=True)
        if run.returncode:
            return None
        found: dict[str, str] = json.loads(run.stdout)
        return found if all(pin in ("", found[package].partition("+")[0]) for package, pin in wanted.items()) else None

    def _site_packages(self, name: str) -> Path:
        return Path(sysconfig.get_path("purelib", "venv", {"base": str(self.folder / name)}))

    def _build(self, name: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        log_path = self.folder / f"{name}.log"
        print(f"installing {name} in {self.folder / name}; the log is {log_path}", file=sys.stderr)
        install = [str(self.python(name)), "-m", "pip", "install", *_REQUIREMENTS[name], *_METER_REQUIREMENTS]
        try:
            with log_path.open("w") as log:
                subprocess.run([sys.executable, "-m", "venv", self.folder / name], stdout=log, stderr=log, check=True)
                if name in _BORROWS:
                    (self._site_packages(name) / "borrowed.pth").write_text(f"{self._site_packages(_BORROWS[name])}\n")
                subprocess.run(install, stdout=log, stderr=log, check=True)
        except subprocess.CalledProcessError:
            hint = _HINTS.get(name, f"see {log_path.name} beside the environments")
            raise BenchmarkError(f"{name} would not build; {hint}") from None


def _packages(name: str) -> dict[str, str]:
    """Each package, with its pinned version if it has one."""
    return {
        package: pin for package, _, pin in (line.partition("==") for line in _REQUIREMENTS[name] + _METER_REQUIREMENTS)
    }
