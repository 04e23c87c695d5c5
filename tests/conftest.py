import gc
import os
import signal

import psutil
import pytest
from hypothesis import HealthCheck, settings

from support.daemons import is_gone

pytest_plugins = ["support.daemon_fixtures", "support.source_fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SLOW_FIRST = ("tests/daemon/", "tests/docs/", "tests/examples/", "tests/pytorch/", "tests/releases/")
"""Their files take longest. Started last, one would keep a core busy while the others had nothing left to do."""


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW_FIRST))
    gc.freeze()  # Or each full collection would walk PyTorch, Numba and every test.


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keep the user's own settings and cache folder out of every test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("QUEUESVC_") and not name.startswith("QUEUESVC_TEST_"):
                patch.delenv(name)
        patch.setenv("QUEUESVC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def no_process_left_behind():
    def children():
        found = psutil.Process().children(recursive=True)
        return {child for child in found if not is_gone(child) and "resource_tracker" not in str(child.cmdline())}

    before = children()
    yield
    assert children() <= before


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and the programs that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
