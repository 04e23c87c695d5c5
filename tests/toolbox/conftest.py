import gc

import pytest

from support import wait_for
from support.toolbox_cases import runner_threads


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    if runner_threads():
        gc.collect()
        wait_for(lambda: not runner_threads())
