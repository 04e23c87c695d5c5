import pytest


@pytest.fixture(scope="module")
def workers():
    """Keeps a pool of two workers for a module's loaders to share, since each new one takes a second to start."""
    from support.pytorch import DataLoader

    with DataLoader(range(4), num_workers=2) as loader:
        list(loader)
        yield 2
