"""Real processes that die, stop, hang or cannot start."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import queuesvc
from queuesvc import SampleError
from support import wait_for
from support.daemons import Served, cli, digest, is_gone


def test_killed_and_stopped_children_change_no_byte(client):
    options = {"batch_size": 8, "epochs": 1200, "size": 4}
    expected, batches = digest(client.stream(**options)), []
    faults = {5: ("worker", signal.SIGKILL), 300: ("producer", signal.SIGKILL), 1000: ("worker", signal.SIGSTOP)}
    faults |= {1500: ("producer", signal.SIGSTOP), 2400: ("worker", signal.SIGTERM)}
    victims = []
    for step, batch in enumerate(client.stream(**options)):
        batches.append(batch)
        if step in faults:
            wait_for(lambda: all(map(is_gone, victims)))
            status = wait_for(lambda: (now := client.status())["restarts"] >= len(victims) and now)
            who, number = faults[step]
            victims.append(
                psutil.Process(status["producer"]["pid"] if who == "producer" else status["workers"][0]["pid"])
            )
            victims[-1].send_signal(number)
    assert digest(batches) == expected
    wait_for(lambda: all(map(is_gone, victims)) and all(worker["ready"] for worker in client.status()["workers"]))


@pytest.fixture(scope="module")
def mischievous(lab):
    toml = lab(crash="on = 4", hang="on = 7", fail="on = 2", dawdle="seconds = 1.5", spoil="")
    with Served(toml, "--workers", 2, "--sample-timeout-s", 2.5) as daemon:
        yield daemon


@pytest.mark.parametrize(
    ("recipe", "key", "reason"), [("crash", "a/04.png", "killing"), ("hang", "b/07.png", "hanging")]
)
def test_record_that_keeps_ending_workers_becomes_a_bad_record(mischievous, recipe, key, reason):
    with queuesvc.connect(mischievous.address) as client, ThreadPoolExecutor() as pool:
        bystander = pool.submit(lambda: len(list(client.stream(batch_size=12, epochs=50))))
        with pytest.raises(SampleError, match=f"keeps {reason} workers") as caught:
            next(client.stream(batch_size=12, epochs=1, recipe=recipe))
        restarts = client.status()["restarts"]
        batch = next(client.stream(batch_size=36, recipe=recipe, on_error="mask"))
        assert (caught.value.key, bystander.result(), client.status()["restarts"]) == (key, 50, restarts)
        assert client.keys("train", batch.indices[~batch.valid]) == [key] * 3
        assert np.array_equal(batch.images[batch.valid, 0, 0, 0], batch.indices[batch.valid])
    assert key in mischievous.log


def test_python_step_that_raises_gives_its_traceback_whatever_on_error_says(mischievous):
    with queuesvc.connect(mischievous.address) as client:
        restarts = client.status()["restarts"]
        with pytest.raises(SampleError, match=r"(?s)a/02\.png.*mischief\.py.*KeyError: 'no such luck'"):
            next(client.stream(batch_size=12, recipe="fail", on_error="substitute"))
        assert client.status()["restarts"] == restarts


def test_workers_that_keep_crashing_as_they_reply_are_an_error_not_a_loop(mischievous):
    with (
        queuesvc.connect(mischievous.address) as client,
        pytest.raises(queuesvc.Unavailable, match="crashed repeatedly"),
    ):
        next(client.stream(batch_size=1, recipe="spoil", prefetch=0))


def test_slow_work_is_not_silence(mischievous):
    with queuesvc.connect(mischievous.address, timeout_s=1.2) as client:
        assert next(client.stream(batch_size=1, recipe="dawdle", prefetch=0)).valid.all()


def test_worker_that_cannot_start_ends_the_daemon_with_its_traceback(lab):
    toml = lab(fail="on = 2")
    result = cli("serve", toml, "--recipe", "fail", "--bind", "tcp://127.0.0.1:0", env={"REFUSE_IF": str(toml)})
    assert (result.returncode, result.stdout) == (2, "")
    assert "cannot start" in result.stderr
    assert "told not to start" in result.stderr


def test_replacement_that_cannot_start_is_an_error_not_a_loop(lab, tmp_path):
    arguments = lab(fail="on = 99"), "--recipe", "fail", "--workers", 1
    with (
        Served(*arguments, env={"REFUSE_IF": str(tmp_path / "no")}) as daemon,
        queuesvc.connect(daemon.address) as client,
    ):
        stream = client.stream(batch_size=4)
        (tmp_path / "no").touch()
        os.kill(client.status()["workers"][0]["pid"], signal.SIGKILL)
        with pytest.raises(queuesvc.Unavailable, match="told not to start"):
            next(stream)
        assert daemon.process.wait(30) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_leaves_no_child_even_one_that_hangs_or_is_stopped(lab, number):
    with Served(lab(hang="on = 0"), "--workers", 2) as daemon, ThreadPoolExecutor() as pool:
        with queuesvc.connect(daemon.address) as client:
            pool.submit(next, client.stream(batch_size=1, recipe="hang", shuffle=False, prefetch=0))
            wait_for(lambda: any(worker["chunks"] for worker in client.status()["workers"]))
            os.kill(client.status()["producer"]["pid"], signal.SIGSTOP)
            assert daemon.stop(number) == (-9 if number == signal.SIGKILL else 0)
        assert "Traceback" not in daemon.log


def test_signal_that_a_destructor_swallows_still_stops_the_daemon(folder):
    program = """
import signal, sys
from queuesvc._config.config import load_config
from queuesvc._daemon.run import run_daemon

class Frame:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

run_daemon(lambda: load_config(sys.argv[1], {"bind": "tcp://127.0.0.1:0", "workers": 1}), lambda address: Frame())
"""
    assert subprocess.run([sys.executable, "-c", program, folder], capture_output=True, timeout=60).returncode == 0


def test_private_daemon_ends_with_a_parent_that_is_killed(folder):
    program = "import queuesvc, sys; d = queuesvc.serve(sys.argv[1], workers=1); print(d.address, flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", program, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        path = parent.stdout.readline().decode().strip().removeprefix("ipc://")
        family = psutil.Process(parent.pid).children(recursive=True)
        assert (len(family), os.stat(os.path.dirname(path)).st_mode & 0o777) == (3, 0o700)
        parent.kill()
    wait_for(lambda: all(map(is_gone, family)))
    assert not os.path.exists(os.path.dirname(path))


def test_private_daemon_outlives_the_thread_that_started_it(lab):
    started = []
    thread = threading.Thread(target=lambda: started.append(queuesvc.serve(lab(), workers=1)))
    thread.start()
    thread.join()
    with started[0] as daemon, queuesvc.connect(daemon.address) as client:
        assert len(list(client.stream(batch_size=6, epochs=2))) == 4


def test_python_source_is_seeded_for_the_position(lab, monkeypatch):
    monkeypatch.chdir(lab().parent)
    digests = set()
    for workers in (1, 3):
        with (
            queuesvc.serve(python="mischief:Noisy", workers=workers) as daemon,
            queuesvc.connect(daemon.address) as client,
        ):
            first, second = client.stream(batch_size=6, epochs=2, shuffle=False)
            digests.add(digest([first, second]))
            assert not np.array_equal(first.images, second.images)
            assert client.labels().tolist() == first.labels.tolist() == [0, 1] * 3
    assert len(digests) == 1
