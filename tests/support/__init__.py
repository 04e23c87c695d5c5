"""Helpers that many tests share."""

import json
import os
import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest

REPO = Path(__file__).resolve().parents[2]
GOLDEN = REPO / "tests" / "golden"
DATA = Path(os.environ.get("QUEUESVC_TEST_DATA") or REPO.parent / "shared" / "data")
LONG = bool(os.environ.get("QUEUESVC_TEST_LONG"))
"""Set by `make test-long`. Without it, the slowest tests run a smaller share of their cases."""


def missing(what):
    """Skip a test that lacks `what`. In CI, where nothing may be skipped, fail it."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is required in CI")
    pytest.skip(f"needs {what}")


def real_data(name):
    """The path of some real public data, which is kept outside the repository."""
    if not (DATA / name).exists():
        missing(f"the real data {name!r} (set QUEUESVC_TEST_DATA)")
    return DATA / name


@cache
def _cases():
    return json.loads((GOLDEN / "cases.json").read_text())


def golden_cases(group):
    """A decorator that runs a test once for each `case` of a golden group."""
    return pytest.mark.parametrize("case", _cases()[group], ids=lambda case: case["name"])


@cache
def golden_arrays(name):
    with np.load(GOLDEN / f"{name}.npz", allow_pickle=False) as arrays:
        return dict(arrays)


def wait_for(condition, timeout_s=30):
    """Poll `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout_s} s"
        time.sleep(0.01)
    return result
