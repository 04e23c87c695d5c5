"""Each stage is made slow in turn, in a real daemon, most of them while other programs take its cores."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import psutil
import pytest

import queuesvc
from support import wait_for
from support.monitoring import serve_site, settled, training

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def daemon(root):
    with serve_site(root, "--cache", "0") as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with queuesvc.connect(daemon.address) as client:
        wait_for(lambda: client.status()["verdict"]["bottleneck"] == "idle")
        yield client


def test_slow_workers(daemon, client):
    with training(daemon.address, "slow"):
        status = settled(client, "workers")
    (stream,), (worker,) = status["streams"], status["workers"]
    assert stream["waiting"] > 0.5
    assert 0 < stream["samples_per_s"] < 25
    assert 0 < status["rates"]["samples_computed_per_s"] < 25
    assert worker["load"] >= 0.7 > worker["storage_wait"]


def test_slow_storage(daemon, client):
    with other_programs(daemon), training(daemon.address, "far"):
        status = settled(client, "storage")
    assert status["load"]["storage_wait"] > 0.25


def test_a_slow_trainer(daemon, client):
    with other_programs(daemon), training(daemon.address, "train", step_s=0.3):
        status = settled(client, "trainer")
    assert "hardly wait" in status["verdict"]["text"]
    assert 0 < status["streams"][0]["samples_per_s"] < 20


def test_a_trainer_that_has_stopped_reading(client):
    with client.stream("slow", batch_size=4) as stream:
        next(stream)
        assert "paused" in settled(client, "trainer", for_s=0.2)["verdict"]["text"]


def test_a_worker_that_is_stuck_does_not_look_idle(root, daemon, client):
    with training(daemon.address, "train", step_s=0.02, recipe="stuck", prefetch=1):
        wait_for(lambda: any(stream["rows_taken"] for stream in client.status()["streams"]))
        (root / "hold").touch()
        try:
            wait_for(lambda: "stuck" in client.status()["verdict"]["text"])
        finally:
            (root / "hold").unlink()


def test_too_little_prefetch(daemon, client):
    with other_programs(daemon), training(daemon.address, "slow", step_s=0.4, prefetch=0):
        assert settled(client, "prefetch")["load"]["workers"] < 0.7


def test_a_slow_collector(daemon, client):
    daemon.process.send_signal(signal.SIGUSR1)
    try:
        with training(daemon.address, "train", batch_size=1, prefetch=2):
            settled(client, "collector")
    finally:
        daemon.process.send_signal(signal.SIGUSR1)


def test_workers_that_lack_cores(daemon, client):
    with other_programs(daemon), training(daemon.address, "train", batch_size=64):
        assert "for a core" in settled(client, "workers")["verdict"]["text"]


def test_a_collector_that_alone_lacks_a_core_is_not_taken_for_the_network(daemon, client):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("the worker needs a core of its own")
    # Linux favours a process that often sleeps, so it takes this many to starve it.
    with other_programs(daemon, 64, spare_children=True), training(daemon.address, "train", batch_size=1, prefetch=2):
        assert "for a core" in settled(client, "collector")["verdict"]["text"]


def test_a_slow_network(daemon, client):
    with other_programs(daemon), slow_link(daemon.address) as address, training(address, "train", size=64):
        assert settled(client, "network")["rates"]["bytes_sent_per_s"] < 1e6


def test_too_little_memory(tmp_path):
    steps = '[recipes.big]\nsteps = [{ op = "python", call = "steps:doze", args = { seconds = 0.1 } }, '
    steps += '{ op = "resize", size = [480, 480] }]\n'
    with (
        serve_site(tmp_path, "--memory", "1MB", "--workers", "4", more=steps) as daemon,
        training(daemon.address, "train", recipe="big"),
        queuesvc.connect(daemon.address) as client,
    ):
        assert settled(client, "memory")["load"]["workers"] < 0.7


@contextlib.contextmanager
def other_programs(daemon, count=2, spare_children=False):
    """The daemon shares one core with busy programs. With `spare_children`, its children get the other cores."""
    cores = sorted(os.sched_getaffinity(0))
    collector = psutil.Process(daemon.process.pid)
    children = collector.children()

    def pin(processes, allowed):
        for process in processes:
            for thread in psutil.Process(process.pid).threads():
                os.sched_setaffinity(thread.id, allowed)

    # Linux shares a core out by session. These end by themselves if the test is killed.
    command = [sys.executable, "-Sc", f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10_000))"]
    programs = [subprocess.Popen(command, start_new_session=True) for _ in range(count)]
    try:
        pin([collector, *programs], cores[-1:])
        pin(children, cores[:-1] if spare_children else cores[-1:])
        yield
    finally:
        for program in programs:
            program.kill()
            program.wait()
        pin([collector, *children], cores)


@contextlib.contextmanager
def slow_link(address):
    """A relay for one connection, at 100 kB/s."""

    def pump(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(5000):
                target.sendall(data)
                time.sleep(len(data) / 100_000)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def relay():
        with door.accept()[0] as near, socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as far:
            threading.Thread(target=pump, args=(near, far), daemon=True).start()
            pump(far, near)

    with socket.create_server(("127.0.0.1", 0)) as door:
        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        yield f"tcp://127.0.0.1:{door.getsockname()[1]}"
        thread.join(30)
