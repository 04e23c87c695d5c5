import contextlib
import dataclasses
import itertools
import signal
import socket

import pytest

import queuesvc
from queuesvc import ConfigError
from queuesvc._client.replicas import difference
from queuesvc._wire.messages import Opened
from support import wait_for
from support.daemons import Served, digest, write_folder

OPTIONS = {"batch_size": 6, "recipe": "dawdle"}


def sent_by(daemon):
    with queuesvc.connect(daemon.address) as client:
        return client.status()["samples_sent"]


@pytest.fixture(scope="module")
def toml(lab):
    return lab(dawdle="seconds = 0.002")


@pytest.fixture
def replica(toml):
    with contextlib.ExitStack() as stack:
        yield lambda *more, source=toml, env=None: stack.enter_context(Served(source, "--workers", 1, *more, env=env))


def test_killing_stopping_and_adding_replicas_changes_no_byte(replica):
    killed, stopped, steady, late = (replica() for _ in range(4))
    late.stop()
    with queuesvc.connect([each.address for each in (killed, stopped, steady, late)]) as client:
        stream = client.stream(**OPTIONS)
        batches = list(itertools.islice(stream, 40))
        assert all(sent_by(each) for each in (killed, stopped, steady))
        killed.stop(signal.SIGKILL)
        batches += itertools.islice(stream, 40)
        stopped.process.send_signal(signal.SIGSTOP)
        batches += itertools.islice(stream, 100)
        late.start()
        wait_for(lambda: batches.extend(itertools.islice(stream, 10)) or sent_by(late))
    with queuesvc.connect(steady.address) as client:
        assert digest(batches) == digest(itertools.islice(client.stream(**OPTIONS), len(batches)))


def test_slow_replica_gets_less_of_the_work(replica):
    fast, slow = replica(), replica(env={"DAWDLE_S": "0.1"})
    with queuesvc.connect([slow.address, fast.address]) as client:
        assert len(list(client.stream(epochs=60, **OPTIONS))) == 120
    assert sent_by(slow) < sent_by(fast) / 4


def test_replica_with_other_data_is_refused(replica, tmp_path, caplog):
    right, wrong = replica(), replica(source=write_folder(tmp_path))
    with queuesvc.connect([right.address, wrong.address]) as client:
        with pytest.raises(ConfigError, match="data differs"):
            client.stream(batch_size=6, recipe="raw")
        wrong.stop()
        stream = client.stream(batch_size=6, recipe="raw")
        wrong.start()
        wait_for(lambda: wrong.address in caplog.text and "data differs" in caplog.text)
        assert all(batch.images.shape == (6, 8, 8, 3) for batch in itertools.islice(stream, 100))
    assert not sent_by(wrong)


def test_other_pixel_version_is_named():
    known = Opened(1, "train", 5, 5, "f", [], "1 simplejpeg-1.9.0")
    assert difference(known, known, "there") is None
    error = difference(known, dataclasses.replace(known, pixel_version="2 simplejpeg-1.9.0"), "there")
    assert "pixel version differs" in str(error)


def test_name_with_several_addresses_is_looked_up_again(replica, monkeypatch):
    first = replica()
    port = int(first.address.rpartition(":")[2])
    second = replica("--bind", f"tcp://127.0.0.2:{port}")
    hosts = ["127.0.0.1"]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: [(0, 0, 0, "", (host, port)) for host in hosts])
    with queuesvc.connect(f"tcp://feeders.test:{port}") as client:
        stream = client.stream(**OPTIONS)
        next(stream)
        assert not sent_by(second)
        hosts[:] = ["127.0.0.2"]
        first.stop()
        assert len(list(itertools.islice(stream, 100))) == 100
    assert sent_by(second)


def test_replica_that_refuses_the_token_is_left_out_aloud(daemon, folder, caplog):
    with (
        queuesvc.serve(folder, workers=1, size=16, token="another") as guarded,
        queuesvc.connect([guarded.address, daemon.address], token="mine") as client,
    ):
        assert len(next(client.stream(batch_size=5)).images) == 5
        wait_for(lambda: caplog.messages)
    assert caplog.messages == [f"leaving out a replica: {guarded.address}: the daemon refused the token"]
