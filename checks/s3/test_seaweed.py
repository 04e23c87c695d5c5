"""A daemon gives the same bytes from a real S3 server as from disk."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import queuesvc
from benchmarks.processes import daemon
from checks.s3 import seaweed
from checks.s3.http_relay import HttpRelay

COUNT = 1200
URL = f"s3://{seaweed.BUCKET}"
SOURCES = ["folder", "folder/list.csv", "zip/all.zip", "shards/*.tar"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The same pictures in several forms, on disk and in the bucket."""
    root = tmp_path_factory.mktemp("data")
    rng = np.random.default_rng(0)
    names = [f"{('cat', 'dög', 'a+b 5%')[n % 3]}/{n:04}.{('jpg', 'png')[n % 2]}" for n in range(COUNT)]
    for name in names:
        (root / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (40, 48, 3), np.uint8)).save(root / "folder" / name)
    shutil.make_archive(root / "zip/all", "zip", root / "folder")
    (root / "folder/list.csv").write_text("".join(f"{name},{n % 7}\n" for n, name in enumerate(names)))
    (root / "shards").mkdir()
    for shard in range(3):
        with tarfile.open(root / f"shards/{shard}.tar", "w") as tar:
            for name in names[shard::3]:
                tar.add(root / "folder" / name, name)
    with seaweed.server() as store:
        seaweed.upload(store, root, "set")
        yield root


def epoch(source, env=None):
    """The fingerprint, and a digest of one epoch's pixels, labels and indices."""
    digest = hashlib.sha256()
    with daemon(source, env=env, workers=2, size=32, cache=0) as served, queuesvc.connect(served.address) as client:
        described = client.describe()
        assert described.size == COUNT
        for batch in client.stream(batch_size=100, epochs=1):
            for array in (batch.images, batch.labels, batch.indices):
                digest.update(array.tobytes())
    return described.fingerprint, digest.hexdigest()


@pytest.mark.parametrize("source", SOURCES)
def test_same_bytes_as_from_disk_whatever_the_network_does(data, source):
    expected = epoch(data / source)
    assert epoch(f"{URL}/set/{source}", seaweed.environment()) == expected
    with HttpRelay(seaweed.PORT, faults={"busy": 0.1, "cut": 0.05, "stall": 0.01}) as relay:
        assert epoch(f"{URL}/set/{source}", seaweed.environment(relay.port, READ_TIMEOUT="1s")) == expected
    assert min(relay.counts[fault] for fault in ("busy", "cut", "stall")) > 0


@pytest.mark.parametrize(
    ("url", "changes", "message"),
    [
        ("s3://elsewhere/set", {}, "there is no bucket 'elsewhere'"),
        (f"{URL}/nothing", {}, "does not exist"),
        (f"{URL}/set", {"ACCESS_KEY_ID": "unknown"}, "was refused"),
        (f"{URL}/set", {"SECRET_ACCESS_KEY": "wrong"}, "was refused"),
    ],
)
def test_a_mistake_is_one_clear_message(data, tmp_path, url, changes, message):
    command = [Path(sys.executable).with_name("queuesvc"), "serve", url, "--cache-dir", tmp_path]
    variables = os.environ | seaweed.environment(**changes)
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert message in line
