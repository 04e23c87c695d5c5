"""Standard output and error are a pipe that is full from the start, and that nobody reads."""

import contextlib
import os
import subprocess

import pytest

import queuesvc
from support import wait_for
from support.daemons import COMMAND, write_folder

_CONFIG = """
workers = 1
[datasets.train]
path = "data"
recipe = "noisy"
[datasets.built]
python = "noisy:Items"
recipe = "raw"
[recipes.noisy]
steps = [{ op = "python", call = "noisy:step" }]
"""
_NOISY = """
import os
import numpy as np

print("imported")

def step(image, rng):
    for fd in (1, 2):
        os.write(fd, b"a line of a native library\\n" * 20_000)
    return image

class Items:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        print("item", flush=True)
        return np.zeros((2, 2, 3), np.uint8), 0
"""


@pytest.fixture
def full_pipe():
    source, target = os.pipe()
    os.set_blocking(target, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(target, bytes(4096))
    os.set_blocking(target, True)
    yield target
    os.close(source)
    os.close(target)


def test_daemon_starts_serves_and_stops(tmp_path, full_pipe):
    write_folder(tmp_path / "data", 1, 10)
    for number in range(3000):
        (tmp_path / "data" / "class000" / f"bad{number}.png").write_bytes(b"not a picture")
    (tmp_path / "noisy.py").write_text(_NOISY)
    (tmp_path / "site.toml").write_text(_CONFIG)
    address = f"ipc://@queuesvc-test-{os.getpid()}"
    command = [*COMMAND, "serve", tmp_path / "site.toml", "--bind", address, "--http", "0"]
    with subprocess.Popen(command, stdout=full_pipe, stderr=full_pipe) as daemon:
        try:
            with queuesvc.connect(address, timeout_s=60) as client:
                batches = client.stream(batch_size=3010, epochs=1, on_error="mask", max_errors=3000)
                assert sum(batch.valid.sum() for batch in batches) == 10
                assert client.status()["bad_records"] == 3000
                wait_for(lambda: client.status()["log_lines_dropped"] > 100_000)
            daemon.terminate()
            assert daemon.wait(30) == 0
        finally:
            daemon.kill()


def test_daemon_that_fails_still_exits(tmp_path, full_pipe):
    command = [*COMMAND, "serve", tmp_path / "missing"]
    assert subprocess.run(command, stdout=full_pipe, stderr=full_pipe, timeout=60).returncode == 2
