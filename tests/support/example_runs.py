"""Runs a program of examples/ as a user would."""

import os
import re
import subprocess
import sys

from support import REPO


def run_example(name, *arguments, status=0):
    command = [sys.executable, REPO / "examples" / f"{name}.py", *map(str, arguments)]
    one_thread = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=one_thread)
    assert result.returncode == status, result.stderr
    return result


def percentages(output):
    """The figure of each `what: 12.3%` line, by its `what`."""
    return {what: float(figure) for what, figure in re.findall(r"^(.+): ([\d.]+)%", output, re.MULTILINE)}
