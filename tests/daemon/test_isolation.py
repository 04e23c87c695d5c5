"""One user's trouble never changes a byte, and never stops the others."""

import itertools
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import zmq

import queuesvc
from benchmarks.soak.stall import Stall
from queuesvc import Unavailable
from queuesvc._wire.messages import REPLIES, REQUESTS, Fetch, Open, Opened, Progress, Rows
from support import daemons, mischief, sabotaged_daemon, wait_for
from support.daemons import Served, digest, is_gone, write_folder

PEOPLE = {"kind": "people", "people": 3, "images": 2}
TOML = """
[datasets.mounted]
path = "mount/pictures"
recipe = "raw"
[datasets.python]
python = "mischief:FromFiles"
args = {{ folder = "{root}/mount/pictures" }}
[datasets.other]
path = "{other}"
recipe = "raw"
[recipes.hang]
steps = [{{ op = "python", call = "mischief:hang", args = {{ on = {first_pixel} }} }}]
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory, folder):
    root = tmp_path_factory.mktemp("isolation").resolve()
    write_folder(root / "mount" / "pictures")
    shutil.copy(mischief.__file__, root)
    text = TOML.format(root=root, other=folder, first_pixel=daemons.picture(0)[0, 0, 0])
    (root / "site.toml").write_text(text)
    return root


@pytest.fixture(scope="module")
def stall(root):
    return Stall(root / "mount", root)


@pytest.fixture(scope="module")
def daemon(root, stall):
    """It has one worker, and would wait ten minutes for it."""
    with Served(root / "site.toml", "--workers", 1, "--sample-timeout-s", 600, env=stall.env) as daemon:
        yield daemon


def some(client, dataset, seed):
    return digest(client.stream(dataset, batch_size=7, epochs=2, seed=seed))


def test_stalled_storage_gives_unavailable_and_then_the_same_bytes(root, stall):
    """The folder's records are in the decoded cache, so it is `stat` that hangs. The Python source hangs in `open`."""
    options = {"batch_size": 7, "epochs": 2, "on_error": "substitute", "prefetch": 0}
    with (
        Served(root / "site.toml", "--workers", 2, "--sample-timeout-s", 1.5, env=stall.env) as daemon,
        queuesvc.connect(daemon.address) as client,
        ThreadPoolExecutor() as pool,
    ):
        expected = [digest(client.stream(name, **options)) for name in ("mounted", "python")]
        streams = [client.stream(name, **options) for name in ("mounted", "python")]
        with stall.stalled():
            errors = [call.exception() for call in [pool.submit(next, stream) for stream in streams]]
        assert [(type(error), "storage does not answer" in str(error)) for error in errors] == [(Unavailable, True)] * 2
        assert [digest(stream) for stream in streams] == expected
        assert client.status()["bad_records"] == 0


def test_vanished_dataset_gives_unavailable_for_a_large_batch_while_others_go_on(client, root):
    expected = next(client.stream("mounted", batch_size=1000))
    stream = client.stream("mounted", batch_size=1000, seed=0, on_error="substitute", prefetch=0)
    with ThreadPoolExecutor() as pool:
        shutil.move(root / "mount", root / "away")
        try:
            call = pool.submit(next, stream)
            assert some(client, "other", 1)
            assert isinstance(call.exception(60), Unavailable)
        finally:
            shutil.move(root / "away", root / "mount")
    assert digest([next(stream)]) == digest([expected])


def test_abandoned_work_is_stopped(client):
    before = client.status()
    worker = psutil.Process(before["workers"][0]["pid"])
    with ThreadPoolExecutor() as pool, client.stream("other", batch_size=1, recipe="hang", shuffle=False) as stream:
        pool.submit(next, stream)
        wait_for(lambda: client.status()["workers"][0]["chunks"])
        wait_for(lambda: worker.status() == psutil.STATUS_SLEEPING)
    wait_for(lambda: is_gone(worker))
    assert some(client, "other", 2)
    assert client.status()["restarts"] == before["restarts"]


def test_spare_worker_serves_others_while_every_worker_waits_for_storage(client, stall):
    expected = some(client, "other", 3)
    with ThreadPoolExecutor() as pool:
        with stall.stalled():
            stalled = pool.submit(some, client, "mounted", 4)
            wait_for(lambda: client.status()["workers"][0]["chunks"])
            assert pool.submit(some, client, "other", 3).result(60) == expected
            assert not stalled.done()
        assert stalled.result(60) == some(client, "other", 4)


@pytest.fixture(scope="module")
def sabotaged(tmp_path_factory):
    """A daemon with faults put in, on 200,000 records. The folder has its `tables.log`, and the gate before it."""
    root = tmp_path_factory.mktemp("sabotaged")
    numbers = np.arange(200_000)
    np.savez(root / "many.npz", images=np.zeros((len(numbers), 2, 2, 3), np.uint8), labels=numbers * 7919 % 5000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(daemons, "COMMAND", [sys.executable, "-P", sabotaged_daemon.__file__, str(root)])
        daemon = Served(root / "many.npz", "--recipe", "raw", "--workers", 1)
    with daemon, queuesvc.connect(daemon.address, timeout_s=20) as client:
        yield daemon, client, root


def test_tables_are_built_once_and_off_the_loop(sabotaged):
    daemon, client, root = sabotaged

    def first_batch(rank):
        return next(client.stream(batch_size=6, sampler=PEOPLE, seed=rank % 2, rank=rank, world_size=24))

    with ThreadPoolExecutor(24) as pool, zmq.Context() as context, context.socket(zmq.DEALER) as hasty:
        (root / "gate").touch()
        try:
            ranks = [pool.submit(first_batch, rank) for rank in range(24)]
            hasty.linger, hasty.rcvtimeo = 0, 60_000
            hasty.connect(daemon.address)
            for request in (Open(1, sampler={"kind": "balanced"}), Fetch(2, 1, 0, 1)):
                hasty.send_multipart(REQUESTS.encode(request))
            assert isinstance(REPLIES.decode(hasty.recv_multipart()), Progress)
            assert len(list(itertools.islice(client.stream(batch_size=100), 5))) == 5
            assert not any(rank.done() for rank in ranks)
        finally:
            (root / "gate").unlink()
        assert all((rank.result().labels.reshape(3, 2).std(axis=1) == 0).all() for rank in ranks)
        replies = (type(REPLIES.decode(hasty.recv_multipart())) for _ in itertools.count())
        assert list(itertools.islice((kind for kind in replies if kind is not Progress), 2)) == [Opened, Rows]
    assert len((root / "tables.log").read_text().splitlines()) == 1


def test_large_subset_is_shared_while_it_is_used_and_then_freed(sabotaged):
    daemon, client, _ = sabotaged
    (tables,) = (fd for fd in Path(f"/proc/{daemon.process.pid}/fd").iterdir() if "tables" in os.readlink(fd))
    before, subset = tables.stat().st_blocks, np.arange(50_000, 200_000)
    streams = [client.stream(batch_size=50, indices=subset, seed=seed, prefetch=0) for seed in range(3)]
    assert all(next(stream).indices.min() >= 50_000 for stream in streams)
    assert (tables.stat().st_blocks - before) * 512 == pytest.approx(subset.nbytes, rel=0.01)
    with pytest.raises(queuesvc.ConfigError, match="200000, which is outside"):
        client.stream(batch_size=50, indices=subset + 1)
    for stream in streams:
        stream.close()
    wait_for(lambda: tables.stat().st_blocks == before)


@pytest.mark.parametrize("where", sabotaged_daemon.SEEDS)
def test_unforeseen_error_ends_one_stream_and_never_the_daemon(sabotaged, where):
    daemon, client, _ = sabotaged
    bystander = client.stream(batch_size=100, shuffle=False, prefetch=1)
    next(bystander)
    with pytest.raises(queuesvc.Error, match=f"internal error.*OverflowError.*{where}"):
        next(client.stream(batch_size=5, seed=sabotaged_daemon.SEEDS[where]))
    assert [next(bystander).indices[0] for _ in range(3)] == [100, 200, 300]
    wait_for(lambda: f"OverflowError: {where}" in daemon.log and "OverflowError: rates" in daemon.log)
