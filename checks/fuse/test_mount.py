"""A real mount that stalls for 25 seconds, or goes away, under a daemon."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import queuesvc
from queuesvc import Unavailable
from support import wait_for
from support.daemons import Served, digest, write_folder

STALL_S = 25
OPTIONS = {"batch_size": 20, "epochs": 1, "on_error": "substitute", "prefetch": 1}
TOML = """
[datasets.files]
path = "mount/pictures"
recipe = "raw"
[datasets.mapped]
path = "mount/images.npy"
recipe = "raw"
[datasets.other]
path = "data/pictures"
recipe = "raw"
"""


@pytest.fixture
def mirror(tmp_path):
    write_folder(tmp_path / "data" / "pictures", per_class=100)
    np.save(tmp_path / "data" / "images.npy", np.random.RandomState(0).randint(0, 256, (400, 200, 200, 3), np.uint8))
    (tmp_path / "site.toml").write_text(TOML)
    (tmp_path / "mount").mkdir()
    places = [tmp_path / name for name in ("data", "mount", "gate")]
    with subprocess.Popen([sys.executable, Path(__file__).with_name("mirror.py"), *places]) as server:
        try:
            wait_for(lambda: os.path.ismount(tmp_path / "mount"))
            yield server
        finally:
            server.send_signal(signal.SIGCONT)
            server.terminate()


@pytest.fixture
def client(mirror, tmp_path):
    with (
        Served(tmp_path / "site.toml", "--workers", 2, "--sample-timeout-s", 3, "--cache", 0) as daemon,
        queuesvc.connect(daemon.address) as client,
    ):
        yield client
        print(daemon.log)


@contextlib.contextmanager
def other_trainer(client):
    """Gives a list, which will hold how long each of its batches took."""
    waits, done = [], threading.Event()

    def train():
        stream = client.stream("other", batch_size=20)
        while not done.wait(0.05):
            began = time.monotonic()
            next(stream)
            waits.append(time.monotonic() - began)

    with ThreadPoolExecutor() as pool:
        training = pool.submit(train)
        try:
            yield waits
        finally:
            done.set()
        training.result()
    print(f"the other trainer waited {max(waits):.1f} s at most")


def patiently(stream, errors):
    while True:
        try:
            yield next(stream)
        except StopIteration:
            return
        except Unavailable as error:
            errors.append((time.monotonic(), error))


@pytest.mark.parametrize(("dataset", "how"), [("files", "stopped"), ("mapped", "stopped"), ("files", "unkillable")])
def test_stall_gives_unavailable_and_then_the_same_bytes(client, mirror, tmp_path, dataset, how):
    stream, errors = client.stream(dataset, **OPTIONS), []
    batches = [next(stream)]
    if how == "stopped":
        mirror.send_signal(signal.SIGSTOP)
    else:
        (tmp_path / "gate").touch()
    began = time.monotonic()
    with ThreadPoolExecutor() as pool, other_trainer(client):
        rest = pool.submit(list, patiently(stream, errors))
        time.sleep(STALL_S)
        mirror.send_signal(signal.SIGCONT)
        (tmp_path / "gate").unlink(missing_ok=True)
        batches += rest.result(60)
    print(f"Unavailable after {errors[0][0] - began:.1f} s: {errors[0][1]}")
    assert digest(batches) == digest(client.stream(dataset, **OPTIONS))
    assert client.status()["bad_records"] == 0


def test_unmount_gives_unavailable(client, mirror):
    stream = client.stream("files", batch_size=100)
    next(stream)
    with other_trainer(client) as waits:
        wait_for(lambda: waits)
        mirror.terminate()
        began = time.monotonic()
        with pytest.raises(Unavailable):
            list(itertools.islice(stream, 1000))
        print(f"Unavailable after {time.monotonic() - began:.1f} s")
