import zipfile

import pytest

from checks.wheel.environments import Environment, pip
from support import REPO
from support.daemons import write_folder

TRAINER = """
import importlib.metadata, sys
import queuesvc

print(*sorted(each.name.lower() for each in importlib.metadata.distributions()))
with queuesvc.connect(sys.argv[1]) as client:
    images, labels = next(client.stream(batch_size=21, size=64))
print(images.dtype, *images.shape, *sorted(labels))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    pip("wheel", "--no-deps", "--wheel-dir", folder, REPO)
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def full(wheel, tmp_path_factory):
    """Shared, so that kernels are compiled once: from nothing, as on a user's first run."""
    environment = Environment(tmp_path_factory.mktemp("full"))
    environment.install(wheel)
    return environment


def test_the_wheel_holds_both_packages_whole_and_nothing_else(wheel):
    expected = {
        path.relative_to(package.parent).as_posix()
        for package in (REPO / "queuesvc", REPO / "workers" / "queuesvc_workers")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        (licence,) = (name for name in names if name.endswith(".dist-info/licenses/LICENSE"))
        assert archive.read(licence) == (REPO / "LICENSE").read_bytes()
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert {"queuesvc/py.typed", "queuesvc_workers/py.typed"} <= names
    assert not [name for name in names if "/test_" in name or "conftest" in name]
    assert wheel.name.endswith("-py3-none-any.whl")


def test_the_demo_learns(full):
    full.assert_the_demo_learns()


def test_a_client_needs_only_numpy_pyzmq_and_msgpack(wheel, full, tmp_path):
    thin = Environment(tmp_path)
    thin.install("--no-deps", wheel, "numpy", "pyzmq", "msgpack")
    folder = write_folder(tmp_path / "pictures", suffix=".jpg")
    with full.start("queuesvc", "serve", folder, "--workers", "1", "--bind", "tcp://127.0.0.1:0") as daemon:
        try:
            _, address = daemon.stdout.readline().split()
            installed, batch = thin.run("python", "-c", TRAINER, address).splitlines()
            assert '"train"' in thin.run("queuesvc", "status", address, "--json")
        finally:
            daemon.terminate()
    assert installed == "msgpack numpy pyzmq queuesvc"
    assert batch.split() == ["float32", "21", "64", "64", "3", *"0" * 7, *"1" * 7, *"2" * 7]
