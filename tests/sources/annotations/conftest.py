import contextlib

import pytest

from support.sources import Opener


@pytest.fixture
def opener(tmp_path_factory):
    with contextlib.closing(Opener(tmp_path_factory.mktemp("opener"))) as opened:
        yield opened
