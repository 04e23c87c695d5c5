import pytest

from queuesvc._sources import build
from support.mock_s3 import MockS3
from support.sources import Opener


@pytest.fixture
def opener(tmp_path):
    opener = Opener(tmp_path)
    yield opener
    opener.close()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def start_empty_s3(monkeypatch):
    """Starts a mock server, and points the environment at it."""
    servers = []

    def start(tls=None):
        servers.append(server := MockS3(tls))
        server.point_environment_here(monkeypatch)
        return server

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def scans(monkeypatch):
    """Gains an item each time a source is scanned, as it is when no saved index will do."""
    seen, scan = [], build.scan
    monkeypatch.setattr(build, "scan", lambda context: seen.append(context.location) or scan(context))
    return seen
