"""Trainers that pause, fork, leave, crowd in or outlive their daemon."""

import gc
import itertools
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import zmq

import queuesvc
from queuesvc import ConfigError, Unavailable
from queuesvc._wire.messages import REQUESTS, Fetch, Open
from support import LONG, wait_for
from support.daemons import Served, digest, write_folder


def run_trainer(program, address, **options):
    command = [
        sys.executable,
        "-W",
        "ignore::DeprecationWarning",
        "-c",
        f"import os, sys, queuesvc\n{program}",
        address,
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def test_streams_and_queues_outlive_a_killed_daemon(folder, client):
    expected = list(client.stream(batch_size=6, epochs=4))
    with Served(folder, "--size", 16, "--workers", 1) as daemon, queuesvc.connect(daemon.address) as survivor:
        stream, queue = survivor.stream(batch_size=6, epochs=4, prefetch=1), survivor.input_queue(prefetch=1)
        for batch in expected:
            queue.enqueue_many(batch.indices)
        streamed, dequeued = [next(stream)], [queue.dequeue_many(6)]
        daemon.stop(signal.SIGKILL)
        with ThreadPoolExecutor() as pool:
            rest = pool.submit(list, stream)
            daemon.start()
            streamed += rest.result()
        dequeued.append(queue.dequeue_many(78))
    assert digest(streamed) == digest(dequeued) == digest(expected)


def test_daemon_that_comes_back_different_is_refused_by_name(tmp_path):
    root = write_folder(tmp_path / "data")
    with Served(root, "--workers", 1) as daemon, queuesvc.connect(daemon.address) as client:
        stream = client.stream(batch_size=2, prefetch=0)
        next(stream)
        daemon.stop()
        daemon.start("--size", "20")
        with pytest.raises(ConfigError, match=r"recipe differs.*896.*80"):
            next(stream)
        daemon.stop()
        shutil.move(root / "class002", tmp_path)
        daemon.start()
        with pytest.raises(ConfigError, match=r"data differs.*21 records.*14"):
            next(stream)
        daemon.stop()
        shutil.move(tmp_path / "class002", root)
        daemon.start()
        assert next(stream).positions.tolist() == [2, 3]


def test_silence_ends_in_unavailable_and_the_stream_can_go_on(folder):
    with Served(folder, "--workers", 1) as daemon, queuesvc.connect(daemon.address, timeout_s=1.5) as client:
        stream = client.stream(batch_size=2, prefetch=0)
        daemon.process.send_signal(signal.SIGSTOP)
        with pytest.raises(Unavailable, match=daemon.address):
            next(stream)
        daemon.process.send_signal(signal.SIGCONT)
        assert next(stream).positions.tolist() == [0, 1]
    with pytest.raises(Unavailable, match="is the daemon running"):
        queuesvc.connect(daemon.address, timeout_s=0.2)


def test_stopped_trainer_is_forgotten_and_goes_on_later(daemon, client):
    program = """
stream = queuesvc.connect(sys.argv[1], timeout_s=5).stream(batch_size=7, epochs=40, prefetch=2)
total = float(next(stream).images.sum())
os.kill(os.getpid(), 19)
print(total + sum(float(batch.images.sum()) for batch in stream))
"""
    with run_trainer(program, daemon.address) as trainer:
        wait_for(lambda: psutil.Process(trainer.pid).status() == psutil.STATUS_STOPPED)
        sums = [float(batch.images.sum()) for batch in client.stream(batch_size=7, epochs=40)]
        wait_for(lambda: not client.status()["streams"])
        trainer.send_signal(signal.SIGCONT)
        assert float(trainer.stdout.read()) == pytest.approx(sum(sums), abs=1e-6)


def test_peers_that_ask_for_everything_and_read_nothing_stay_within_memory(folder):
    with Served(folder, "--workers", 1, "--memory", "20MB") as daemon, zmq.Context() as context:
        hoarders = [context.socket(zmq.DEALER) for _ in range(4)]
        for seed, hoarder in enumerate(hoarders):
            hoarder.linger, hoarder.rcvhwm = 0, 1
            hoarder.connect(daemon.address)
            for request in (Open(1, seed=seed), Fetch(2, 1, 0, 10**12)):
                hoarder.send_multipart(REQUESTS.encode(request))
        with queuesvc.connect(daemon.address) as client:
            wait_for(lambda: len(client.status()["streams"]) == 4)
            for _ in itertools.islice(client.stream(batch_size=16, seed=99), 40):
                status = client.status()
                assert status["memory"]["used"] <= 20_000_000
            assert max(stream["rows_sent"] for stream in status["streams"][:4]) * 224 * 224 * 3 <= 20_000_000
        for hoarder in hoarders:
            hoarder.close()


def test_fork_leaves_the_parents_stream_and_private_daemon_alone(folder):
    program = """
daemon = queuesvc.serve(sys.argv[1], workers=1, size=8)
stream = queuesvc.connect(daemon.address).stream(batch_size=3)
for _ in range(3):
    next(stream)
    if not (pid := os.fork()):
        try:
            next(stream)
        except queuesvc.Error as error:
            sys.exit("fork" not in str(error))
    assert os.waitpid(pid, 0)[1] == 0
print(sum(len(stream.next_batch(100).images) for _ in range(10)), stream.position)
"""
    with run_trainer(program, folder, stderr=subprocess.PIPE) as trainer:
        assert trainer.communicate(timeout=120) == ("1000 1009\n", "")
    assert trainer.returncode == 0


def test_child_forked_while_the_client_is_locked_gets_an_error_not_a_hang(daemon):
    program = """
import signal, threading
client = queuesvc.connect(sys.argv[1])
stream, queue, held = client.stream(batch_size=3), client.input_queue(), threading.Event()
threading.Thread(target=lambda: (client._network.lock.acquire(), held.set(), signal.pause()), daemon=True).start()
held.wait()
for call in (stream.next_batch, lambda: queue.enqueue_many([0])):
    if not (pid := os.fork()):
        signal.alarm(20)
        try:
            call()
        except queuesvc.Error as error:
            os._exit("fork" not in str(error))
        os._exit(1)
    print(os.waitpid(pid, 0)[1], flush=True)
os._exit(0)
"""
    with run_trainer(program, daemon.address) as trainer:
        assert trainer.communicate(timeout=120)[0] == "0\n0\n"


def test_leaving_a_loop_again_and_again_leaks_nothing(daemon, client):
    def usage():
        return threading.active_count(), psutil.Process().num_fds(), psutil.Process(daemon.pid).num_fds()

    gc.collect()
    before = usage()
    for seed in range(1000 if LONG else 200):
        for _ in (queuesvc.connect(daemon.address) if seed % 20 == 0 else client).stream(batch_size=2, seed=seed):
            break
    wait_for(lambda: not client.status()["streams"])
    wait_for(lambda: all(now <= then for now, then in zip(usage(), before, strict=True)))


def test_a_hundred_clients_at_once_are_all_served(daemon, client):
    everybody = threading.Barrier(100)

    def train(number):
        with queuesvc.connect(daemon.address) as own:
            stream = own.stream(batch_size=7, epochs=2, seed=number % 25)
            everybody.wait(120)
            return list(stream)

    descriptors = psutil.Process().num_fds()
    with ThreadPoolExecutor(100) as pool:
        kept = list(pool.map(train, range(100)))
    wait_for(lambda: psutil.Process().num_fds() <= descriptors)
    assert [digest(batches) for batches in kept] == [
        digest(client.stream(batch_size=42, epochs=2, seed=seed)) for seed in range(25)
    ] * 4


def test_closed_stream_says_so(client):
    with client.stream(batch_size=2) as stream:
        next(stream)
    with pytest.raises(queuesvc.Cancelled):
        next(stream)
