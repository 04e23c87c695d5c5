"""Earlier releases, taken from git, and a way to run a program against any of them or against the working tree."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import REPO, missing

RELEASES = {"0.1.0": "b89cecbe50d7d72fd89c0b83bdd4c82414b8df82"}
"""Add each release here, with its commit."""


@dataclass(frozen=True)
class Tree:
    root: Path

    @property
    def env(self):
        """Selects this tree's code, whatever is installed and wherever the program starts."""
        return {"PYTHONPATH": os.pathsep.join([str(self.root), str(self.root / "workers")]), "PYTHONSAFEPATH": "1"}

    def run(self, script, *arguments):
        """What a script of `tests/releases` prints, as JSON."""
        command = [sys.executable, REPO / "tests" / "releases" / script, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | self.env)
        assert result.returncode == 0, result.stderr
        output = json.loads(result.stdout)
        assert Path(output.pop("package")).resolve() == self.root / "queuesvc" / "__init__.py"
        return output


TODAY = Tree(REPO)


def unpack(commit):
    """The tree is kept under `build/`, so that its kernels are compiled only once."""
    root = REPO / "build" / "releases" / commit
    if not root.exists():
        command = ["git", "-C", REPO, "archive", commit, "queuesvc", "workers"]
        try:
            archive = subprocess.run(command, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            missing(f"commit {commit[:7]} in the git history")
        root.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=root.parent))
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(draft, filter="data")
        draft.rename(root)
    return Tree(root)
