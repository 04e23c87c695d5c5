import contextlib
import json
import os
import pty
import signal
import subprocess

import pytest

import queuesvc
from queuesvc._base.text import printable
from queuesvc._cli.status_screen import fit_to_terminal, render
from support import REPO, wait_for
from support.daemons import COMMAND, cli
from support.monitoring import BAD_KEY, HOSTILE_DATASET, serve_site


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with serve_site(tmp_path_factory.mktemp("site")) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def status(daemon):
    """With a stream that has met a bad record."""
    with queuesvc.connect(daemon.address) as client:
        stream = client.stream(HOSTILE_DATASET, batch_size=13, on_error="mask", dynamic_pad=True)
        next(stream)
        return client.status()


@contextlib.contextmanager
def watching(*arguments, stdout, **env):
    command = [*COMMAND, "status", *arguments, "--watch", "--interval-s", "0.1", "--timeout-s", "1"]
    with subprocess.Popen(command, stdout=stdout, env=os.environ | env) as process:
        try:
            yield process
        finally:
            process.kill()


def test_names_cannot_drive_the_terminal(daemon, status):
    result = cli("status", daemon.address, env={"PYTHONIOENCODING": "ascii"})
    assert result.returncode == 0
    assert printable(HOSTILE_DATASET) in result.stdout
    assert BAD_KEY in result.stdout
    assert all(line.isprintable() for line in result.stdout.split("\n"))


def test_the_manual_explains_every_key(status):
    parts = [status, status["workers"][0], status["streams"][0], status["datasets"]["train"]]
    parts += [status[key] for key in ("verdict", "rates", "load", "queues", "producer", "memory", "cache")]
    manual = (REPO / "docs" / "monitoring.md").read_text()
    assert [key for part in parts for key in part if f"`{key}`" not in manual] == []


def test_it_needs_only_the_clients_libraries(daemon):
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['PIL', 'numba', 'simplejpeg', 'prometheus_client', 'tqdm']));"
        "from queuesvc._cli.main import main; sys.exit(main())"
    )
    output = subprocess.check_output([COMMAND[0], "-c", program, "status", daemon.address, "--json"])
    assert json.loads(output)["pid"] == daemon.process.pid


def test_each_address_is_shown_even_if_one_is_down(daemon, tmp_path):
    result = cli("status", f"ipc://{tmp_path}/none", daemon.address, "--json", "--timeout-s", "2")
    down, up = map(json.loads, result.stdout.splitlines())
    assert (result.returncode, up["address"]) == (1, daemon.address)
    assert "no answer" in down["error"]


def test_a_wrong_address_ends_even_a_watch():
    result = cli("status", "nonsense", "--watch")
    assert (result.returncode, result.stdout) == (2, "")


@pytest.mark.parametrize(("columns", "rows", "daemons"), [(80, 24, 1), (40, 10, 3), (200, 60, 2), (1, 1, 4)])
def test_a_screen_fits_its_terminal(status, columns, rows, daemons):
    crowded = status | {"workers": status["workers"] * 100, "streams": status["streams"] * 100}
    lines = fit_to_terminal([render(f"daemon{n}", crowded) for n in range(daemons)], columns, rows)
    assert len(lines) <= rows
    assert max(map(len, lines)) < columns
    assert sum(line.startswith("daemon") for line in lines) == (daemons if rows > 1 else 0)


def test_a_terminal_is_redrawn_and_then_restored(daemon):
    ours, theirs = pty.openpty()
    seen = bytearray()
    with open(ours, "rb", 0) as screen, watching(daemon.address, stdout=theirs, TERM="xterm") as process:
        os.close(theirs)
        wait_for(lambda: seen.extend(screen.read(65536)) or seen.count(b"\x1b[H" + daemon.address.encode()) > 2)
        process.send_signal(signal.SIGINT)
        wait_for(lambda: seen.extend(screen.read(65536)) or seen.endswith(b"\x1b[?25h\x1b[?1049l"))
        assert process.wait(30) == 130


def test_a_watch_survives_a_restart(daemon, tmp_path):
    log = tmp_path / "log"
    with log.open("w") as output, watching(daemon.address, stdout=output):
        wait_for(lambda: f"pid {daemon.process.pid}," in log.read_text())
        daemon.stop(signal.SIGKILL)
        wait_for(lambda: "no answer" in log.read_text())
        daemon.start()
        wait_for(lambda: f"pid {daemon.process.pid}," in log.read_text())
    assert "\x1b" not in log.read_text()
