"""Peers that send faster than their messages are read."""

import contextlib
import signal
import subprocess
import sys
import time

import psutil
import pytest

import queuesvc
from support import wait_for
from support.daemons import Served, digest
from support.monitoring import hooks_in

_PEER = """
import sys, time, zmq
socket = zmq.Context().socket(zmq.DEALER)
socket.heartbeat_ivl, socket.heartbeat_timeout = 20, 60_000
socket.connect(sys.argv[1])
socket.send(b"first")
socket.recv()
for _ in range(3000):
    socket.send(bytes(20))
time.sleep(0.3)
print(flush=True)
time.sleep(60)
"""
_BUSY_READER = """
import subprocess, sys, time, zmq
from queuesvc._wire import transport

transport.HEARTBEAT_MS = 20
address = transport.Address.parse(sys.argv[1])
socket = transport.new_socket(zmq.Context(), getattr(zmq, sys.argv[2]), address)
socket.bind(str(address))
with subprocess.Popen([sys.executable, "-c", sys.argv[3], socket.last_endpoint], stdout=-1) as peer:
    socket.send_multipart(socket.recv_multipart())
    peer.stdout.readline()
    peer.kill()
time.sleep(0.5)
while socket.poll(200):
    socket.recv_multipart()
"""


@pytest.mark.parametrize(("kind", "scheme"), [("ROUTER", "tcp"), ("DEALER", "ipc")])
def test_peer_with_heartbeats_that_dies_behind_a_backlog_does_not_abort_the_reader(kind, scheme, tmp_path):
    address = "tcp://127.0.0.1:0" if scheme == "tcp" else "ipc://socket"
    command = [sys.executable, "-c", _BUSY_READER, address, kind, _PEER]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")


_FLOOD = """
import sys, zmq
socket = zmq.Context().socket(zmq.DEALER)
socket.connect(sys.argv[1])
message = bytes(int(sys.argv[2]))
socket.send(message)
socket.recv()
print(flush=True)
while True:
    socket.send(message)
"""
# SIGUSR1 keeps the collector computing for as long as the file exists.
_BUSY_COLLECTOR = """
import os, signal

def compute(*ignored):
    while os.path.exists({!r}):
        sum(range(100_000))

signal.signal(signal.SIGUSR1, compute)
"""


@contextlib.contextmanager
def flood(address, message_bytes):
    with subprocess.Popen([sys.executable, "-c", _FLOOD, address, str(message_bytes)], stdout=subprocess.PIPE) as peer:
        try:
            peer.stdout.readline()
            yield
        finally:
            peer.kill()


@pytest.mark.parametrize(("scheme", "message_bytes"), [("tcp", 300), ("ipc", 100_000)])
def test_flood_is_cut_off_while_the_collector_is_busy_and_others_lose_nothing(folder, tmp_path, scheme, message_bytes):
    busy = tmp_path / "busy"
    (tmp_path / "sitecustomize.py").write_text(_BUSY_COLLECTOR.format(str(busy)))
    bind = ["--bind", f"ipc://@queuesvc-test-{time.time_ns()}"] if scheme == "ipc" else []
    options = ["--workers", 1, "--size", 16, "--max-request-bytes", "1MB", *bind]
    with (
        Served(folder, *options, env=hooks_in(tmp_path)) as daemon,
        queuesvc.connect(daemon.address) as client,
    ):
        expected = digest(client.stream(batch_size=7, epochs=3))
        process = psutil.Process(daemon.process.pid)
        before = process.memory_info().rss
        stream = client.stream(batch_size=7, epochs=3, prefetch=0)
        with flood(daemon.address, message_bytes):
            busy.touch()
            process.send_signal(signal.SIGUSR1)
            wait_for(lambda: "disconnecting" in daemon.log or process.memory_info().rss > before + 1e9, 60)
            time.sleep(0.5)  # The peer tries to connect again five times.
            assert process.memory_info().rss < before + 500e6
            busy.unlink()
            assert digest(stream) == expected
            assert process.memory_info().rss < before + 500e6
        with queuesvc.connect(daemon.address) as newcomer:
            assert digest(newcomer.stream(batch_size=7, epochs=3)) == expected
