"""Rows that go to a client on the daemon's host through the arena."""

import contextlib
import mmap
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import zmq

import queuesvc
from queuesvc._client.shared_arena import SharedArena
from queuesvc._daemon.leases import Leases
from queuesvc._wire import messages as wire
from queuesvc._wire.codec import ProtocolError
from queuesvc._wire.shared_memory import socket_address
from queuesvc._wire.transport import write_keys
from support import wait_for
from support.daemons import Served, digest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares memory")

TOKEN = "open sesame"
# Nothing is kept for other streams, and an epoch is larger than the arena, so every slot is soon used again.
OPTIONS = ("--workers", 1, "--memory", "2MB", "--cache", 0)
STREAM = {"batch_size": 7, "epochs": 4, "dtype": "uint8"}
STOPS_WHILE_READING = f"""
import hashlib, signal, sys, queuesvc
from queuesvc._client.collation import Collator
from queuesvc._client.shared_arena import SharedArena

def stop_once(owner, name, is_intact):
    def stopping(*arguments, original=getattr(owner, name)):
        setattr(owner, name, original)
        signal.raise_signal(signal.SIGSTOP)
        result = original(*arguments)
        print("fresh" if is_intact(arguments, result) else "stale")
        return result

    setattr(owner, name, stopping)

if sys.argv[2] == "receiving":
    stop_once(SharedArena, "receive", lambda arguments, result: result.is_intact())
else:
    stop_once(Collator, "batch", lambda arguments, result: arguments[1].are_intact())
total = hashlib.sha256()
for images, labels in queuesvc.connect(sys.argv[1], token={TOKEN!r}).stream(**{STREAM | {"batch_size": 1}}):
    for image, label in zip(images, labels):
        total.update(image.tobytes() + label.tobytes())
print(total.hexdigest())
"""


@pytest.fixture(scope="module")
def daemon(folder):
    with Served(folder, *OPTIONS, env={"QUEUESVC_TOKEN": TOKEN}) as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with queuesvc.connect(daemon.address, token=TOKEN) as client:
        yield client


@pytest.fixture(scope="module")
def expected(daemon):
    with queuesvc.connect(daemon.address, token=TOKEN, shared_memory=False) as client:
        return digest(client.stream(**STREAM))


@pytest.fixture
def lent(monkeypatch):
    """The names of the parts in each message that has come through the arena."""
    names, receive = [], SharedArena.receive

    def noting(arena, rows, *rest):
        names.append({*rows.shared})
        return receive(arena, rows, *rest)

    monkeypatch.setattr(SharedArena, "receive", noting)
    return names


class Peer:
    """Speaks the protocol by hand."""

    def __init__(self, address):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.linger, self.socket.rcvtimeo = 0, 60_000
        self.socket.connect(address)

    def ask(self, *requests, token=TOKEN):
        for request in requests:
            self.socket.send_multipart(wire.REQUESTS.encode(request, token=token))
        while isinstance(reply := wire.REPLIES.decode(self.socket.recv_multipart()), wire.Progress | wire.Opened):
            pass
        return reply

    def lease(self):
        return self.ask(wire.Open(1, shared_memory=True), wire.Fetch(2, 1, 0, 1))


@pytest.fixture
def peer(daemon):
    peer = Peer(daemon.address)
    yield peer
    peer.socket.close()


def descriptors(offer):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as handover:
        handover.connect(socket_address(offer.socket))
        handover.send(offer.ticket.encode())
        return socket.recv_fds(handover, 1, 2)[1]


def arenas_held():
    """This process's mappings and descriptors of any arena."""
    links = []
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            links.append(os.readlink(path))
    return sum("queuesvc-arena" in line for line in [*links, *Path("/proc/self/maps").read_text().splitlines()])


@contextlib.contextmanager
def stopped_trainer(daemon, when):
    command = [sys.executable, "-c", STOPS_WHILE_READING, daemon.address, when]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as trainer:
        try:
            wait_for(lambda: psutil.Process(trainer.pid).status() == psutil.STATUS_STOPPED)
            yield trainer
        finally:
            trainer.kill()


def test_kept_batches_never_change_while_the_arena_is_used_again(client, lent, expected):
    kept = list(client.stream(**STREAM))
    assert digest(client.stream(**STREAM, seed=1)) != expected
    assert lent and digest(kept) == expected
    assert all(batch.images.flags.writeable for batch in kept)


def test_every_part_of_a_sample_comes_through_the_arena(daemon, client, lent):
    options = STREAM | {"targets": ["transform"]}
    with queuesvc.connect(daemon.address, token=TOKEN, shared_memory=False) as plain:
        wanted = list(plain.stream(**options))
    assert not lent
    for batch, other in zip(client.stream(**options), wanted, strict=True):
        assert np.array_equal(batch.images, other.images) and np.array_equal(batch.transform, other.transform)
    assert lent and all(names == {"image", "transform", "source_sizes"} for names in lent)


def test_batch_may_be_larger_than_the_arena(client, lent, expected):
    assert digest(client.stream(**STREAM | {"batch_size": 21})) == expected and lent


def test_private_daemon_shares_its_memory(folder, lent):
    with queuesvc.serve(folder, workers=1) as daemon, queuesvc.connect(daemon) as client:
        assert len(next(client.stream(batch_size=3)).images) == 3 and lent


def test_client_that_cannot_reach_the_arena_gets_the_same_bytes(daemon, lent, expected, monkeypatch):
    monkeypatch.setattr("queuesvc._client.shared_arena.socket_address", lambda name: socket_address(f"{name}-away"))
    with queuesvc.connect(daemon.address, token=TOKEN) as client:
        assert digest(client.stream(**STREAM)) == expected and not lent


@pytest.mark.parametrize("when", ["receiving", "collating"])
def test_frozen_trainer_pins_nothing_for_long_and_never_uses_overwritten_rows(daemon, client, expected, when):
    with stopped_trainer(daemon, when) as trainer:
        wait_for(lambda: not client.status()["memory"]["used"])
        assert digest(client.stream(**STREAM, seed=1)) != expected
        trainer.send_signal(signal.SIGCONT)
        assert trainer.stdout.read().split() == ["stale", expected]


def test_idle_trainer_copies_its_rows_out_and_keeps_them(client, expected):
    stream = client.stream(**STREAM, prefetch=100)
    first, buffer = next(stream), stream._reader.prefetcher.buffer
    wait_for(lambda: buffer.has(buffer.rows) and not client.status()["memory"]["used"])
    assert digest(client.stream(**STREAM, seed=1)) != expected
    assert digest([first, *stream]) == expected and stream._reader.prefetcher.buffer is buffer


def test_only_lost_rows_are_fetched_again_and_none_is_parsed(daemon, expected):
    with queuesvc.connect(daemon.address, token=TOKEN, shared_memory=False) as client:
        stream = client.stream(**STREAM, prefetch=100)
        first, buffer = next(stream), stream._reader.prefetcher.buffer
        wait_for(lambda: buffer.has(77))
        chunks = [chunk for segment in buffer._segments for chunk in segment.chunks]
        lost = next(rows for row, rows in chunks if row >= 30)
        lost.samples, lost.is_intact = replace(lost.samples, parts={}), lambda: False
        assert digest([first, *stream]) == expected
        assert stream._reader.prefetcher.buffer is buffer


def test_client_that_lets_a_lease_run_out_gets_the_socket_for_a_while(monkeypatch):
    monkeypatch.setattr("queuesvc._daemon.leases._start_handover", lambda fds: None)
    arena = mmap.mmap(-1, 1 << 20)
    leases, chunk = Leases(arena, -1, lambda chunk: None), SimpleNamespace(size=1 << 18)
    pixels = np.frombuffer(arena, np.uint8, chunk.size).reshape(1, -1)
    rows = wire.Rows(2, 1, wire.WireSamples(np.zeros(1), np.zeros(1), pixels))
    leases.release(b"prompt", leases.lend(b"prompt", rows, chunk, 0).lease)
    assert leases.lend(b"late", rows, chunk, 0)
    for now, is_lent in [(3, False), (32, False), (33, True)]:
        leases.expire(now)
        assert bool(leases.lend(b"late", rows, chunk, now)) == is_lent
        leases.release(b"prompt", leases.lend(b"prompt", rows, chunk, now).lease)


def test_killed_trainer_pins_nothing_for_long(daemon, client):
    with stopped_trainer(daemon, "receiving"):
        pass
    wait_for(lambda: not client.status()["streams"] and not client.status()["memory"]["used"])


def test_lease_ends_when_its_own_client_releases_it_or_closes_the_stream(daemon, peer):
    arena, other = SharedArena.attach(peer.ask(wire.Hello(0)).shared_memory), Peer(daemon.address)
    with contextlib.closing(arena), other.socket:
        for ending in (lambda rows: wire.Release(rows.lease), lambda rows: wire.Close(rows.stream)):
            rows = peer.lease()
            other.ask(ending(rows), wire.Hello(0))
            received = arena.receive(rows, rows.lease, 0)
            assert rows.samples.pixels is None and received.samples.parts["image"].values.shape == (1, 224, 224, 3)
            assert received.is_intact()
            peer.ask(ending(rows), wire.Hello(0))
            assert not received.is_intact()
        with pytest.raises(ProtocolError, match="not an array in the shared memory"):
            arena.receive(replace(rows, shared={"image": replace(rows.shared["image"], start=1 << 40)}), rows.lease, 0)


def test_rows_may_be_held_only_while_the_arena_has_room(peer):
    may_hold = [peer.lease().may_hold, *(peer.ask(wire.Fetch(3 + row, 1, 1 + row, 1)).may_hold for row in range(4))]
    assert may_hold == [True, True, True, False, False]


def test_no_client_can_write_what_another_reads(peer):
    fds = descriptors(peer.ask(wire.Hello(0)).shared_memory)
    assert len(fds) == 2
    for fd in fds:
        for change in (lambda fd: mmap.mmap(fd, 0), lambda fd: os.write(fd, b"x"), lambda fd: os.ftruncate(fd, 0)):
            with pytest.raises(OSError):
                change(fd)
        assert os.fstat(fd).st_mode & 0o777 == 0o400  # So it cannot be opened again for writing.
        os.close(fd)


def test_client_without_the_token_gets_no_memory(peer):
    refusal = peer.ask(wire.Hello(0), token="wrong")
    assert (type(refusal), refusal.code) == (wire.Failure, "auth")
    offer = peer.ask(wire.Hello(0)).shared_memory
    for ticket in (offer.socket, offer.ticket[:-1], offer.ticket + "0", TOKEN):
        assert not descriptors(replace(offer, ticket=ticket))


def test_client_without_the_keys_gets_no_memory(folder, tmp_path, lent):
    write_keys(tmp_path / "keys")
    before = arenas_held()
    with Served(folder, *OPTIONS, "--keys", tmp_path / "keys") as daemon:
        with pytest.raises(queuesvc.AuthError):
            queuesvc.connect(daemon.address)
        assert arenas_held() <= before
        with queuesvc.connect(daemon.address, keys=tmp_path / "keys") as client:
            assert len(next(client.stream(**STREAM)).images) == 7 and lent


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_nothing_is_left_after_a_close_a_fork_or_a_killed_daemon(folder, lent):
    before = arenas_held()
    with Served(folder, *OPTIONS) as daemon, queuesvc.connect(daemon.address) as client:
        connected = arenas_held()
        with queuesvc.connect(daemon.address):
            assert arenas_held() > connected > before
        wait_for(lambda: arenas_held() == connected)
        batch = next(stream := client.stream(**STREAM))
        wait_for(lambda: stream._reader.prefetcher.buffer.has(stream._reader.prefetcher.buffer.rows))
        if not (child := os.fork()):
            os._exit(arenas_held())
        assert os.waitpid(child, 0)[1] == 0
        # The arena is in no file system, so the size of /dev/shm does not matter.
        files = [each.path for each in psutil.Process(daemon.process.pid).memory_maps()]
        assert not [path for path in files if path.startswith("/dev/shm")]
        daemon.stop(signal.SIGKILL)
        wait_for(lambda: arenas_held() <= before)
        assert lent and batch.images.any()
