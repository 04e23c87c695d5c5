"""`queuesvc.ray` on a real cluster of two nodes. Run it with `make check-ray`."""

import contextlib
import gc
import itertools
import os
import secrets
import signal
import socket
from pathlib import Path

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

import queuesvc
import queuesvc.ray
from support import wait_for
from support.daemons import digest, is_gone, write_folder

HOSTS = ["192.0.2.1", "192.0.2.2"]
TOKEN = secrets.token_hex()
STREAM = {"batch_size": 16, "recipe": "imagenet", "size": 32, "seed": 3}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    if [name for name, interface in psutil.net_if_stats().items() if interface.isup] != ["lo"]:
        pytest.exit("Ray would reach for outside addresses: run this with `make check-ray`", 2)
    cluster = Cluster()
    try:
        common = {"num_cpus": 2, "object_store_memory": 80 << 20}
        cluster.add_node(node_ip_address=HOSTS[0], include_dashboard=False, **common)
        cluster.add_node(node_ip_address=HOSTS[1], labels={"role": "feeder"}, resources={"disk": 1}, **common)
        ray.init(cluster.address, _node_ip_address=HOSTS[0])
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture(autouse=True)
def everything_is_given_back(cluster):
    yield
    wait_for(lambda: not our_processes())
    wait_for(lambda: ray.available_resources().get("CPU") == 4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("pictures"), per_class=200, suffix=".jpg")


def command_lines():
    """Of the live processes in this network namespace, orphans too."""
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.readlink(f"/proc/{process.pid}/ns/net") == os.readlink("/proc/self/ns/net") and not is_gone(process):
                yield process, " ".join(process.cmdline())


def our_processes():
    return {process for process, line in command_lines() if "-m queuesvc" in line or "_DaemonActor" in line}


def status(address):
    with queuesvc.connect(address, token=TOKEN, timeout_s=120) as client:
        return client.status()


def daemon_at(address):
    return psutil.Process(status(address)["pid"])


def hosts_of(daemons):
    return [address.removeprefix("tcp://").partition(":")[0] for address in daemons.addresses]


KILLS = {
    "the actor, by Ray": lambda actor, daemon: ray.kill(actor, no_restart=False),
    "the actor's process": lambda actor, daemon: daemon.parent().send_signal(signal.SIGKILL),
    "the daemon alone": lambda actor, daemon: daemon.send_signal(signal.SIGKILL),
}


@pytest.mark.parametrize("kill", KILLS.values(), ids=list(KILLS))
def test_what_is_killed_comes_back_with_no_stray_process_and_the_same_digest(folder, kill):
    with queuesvc.serve(folder, workers=1) as single, queuesvc.connect(single.address) as client:
        expected = digest(client.stream(epochs=3, **STREAM))
    with (
        queuesvc.ray.serve(folder, token=TOKEN) as daemons,
        queuesvc.connect(daemons.addresses, token=TOKEN, timeout_s=120) as client,
    ):
        assert hosts_of(daemons) == HOSTS
        count, stream, batches = len(our_processes()), client.stream(epochs=3, prefetch=2, **STREAM), []
        # Both in turn, so the stream can only end through a daemon that has come back.
        for actor, address in zip(daemons.actors, daemons.addresses, strict=True):
            batches += itertools.islice(stream, 10)
            old = daemon_at(address)
            family = [old, *old.children(recursive=True)]
            kill(actor, old)
            batches += itertools.islice(stream, 10)
            wait_for(lambda family=family: all(map(is_gone, family)))
            assert daemon_at(address) != old
        batches += stream
        assert digest(batches) == expected
        assert len(our_processes()) == count == 2 * len(["actor", "daemon", "producer", "worker"])


def test_the_token_is_required_and_is_on_no_command_line_and_in_no_log(folder, monkeypatch, capfd):
    monkeypatch.setenv("QUEUESVC_TOKEN", TOKEN)
    with queuesvc.ray.serve(folder, node_resource="disk", log_level="debug") as daemons:
        with queuesvc.connect(daemons.addresses) as client:
            assert client.describe().size == 600
        monkeypatch.delenv("QUEUESVC_TOKEN")
        with pytest.raises(queuesvc.AuthError):
            queuesvc.connect(daemons.addresses)
        assert not [line for _, line in command_lines() if TOKEN in line]
    files = [path for path in Path(os.environ["RAY_TMPDIR"], "ray").rglob("*") if path.is_file()]
    assert any(b"600 records" in path.read_bytes() for path in files)
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]
    assert TOKEN not in str(capfd.readouterr())


def test_a_label_a_port_and_the_workers_of_a_file_are_followed(folder, tmp_path):
    (tmp_path / "a.toml").write_text(f'workers = 2\n[datasets.train]\npath = "{folder}"\n')
    with queuesvc.ray.serve(tmp_path / "a.toml", node_labels={"role": "feeder"}, port=5555, token=TOKEN) as daemons:
        assert daemons.addresses == [f"tcp://{HOSTS[1]}:5555"]
        assert len(status(daemons.addresses[0])["workers"]) == 2
        wait_for(lambda: ray.available_resources()["CPU"] == 2)
        with pytest.raises(queuesvc.Unavailable, match=rf"{HOSTS[1]}.*CPUs taken"):
            queuesvc.ray.serve(folder, node_resource="disk", token=TOKEN, timeout_s=15)
    socket.create_server((HOSTS[1], 5555)).close()
    daemons.close()


def test_daemons_outlive_their_handle_and_may_reserve_nothing(folder):
    head = ray.get_runtime_context().get_node_id()
    (address,) = queuesvc.ray.serve(folder, node_ids=head, num_cpus=0, allow_anyone=True).addresses
    gc.collect()
    with queuesvc.connect(address) as client:
        assert len(next(client.stream(**STREAM)).images) == 16
    assert ray.available_resources()["CPU"] == 4
    queuesvc.ray._running.copy().pop().close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": None}, "can be reached from other machines: set QUEUESVC_TOKEN"),
        ({"recipy": "cifar"}, "did you mean 'recipe'"),
        ({"recipe": "imagnet"}, "did you mean 'imagenet'"),
        ({"source": "/no/such/folder"}, "/no/such/folder"),
    ],
)
def test_a_wrong_configuration_is_one_clear_error(folder, options, message):
    with pytest.raises(queuesvc.Error, match=rf"^on the Ray node 192\.0\.2\.\d .*{message}") as caught:
        queuesvc.ray.serve(**{"source": folder, "token": TOKEN} | options)
    assert "\n" not in str(caught.value) and not isinstance(caught.value, ray.exceptions.RayError)
