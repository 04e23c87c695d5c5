"""The demo on a user's data. `make check-wheel` runs it to its end on the pictures that it draws."""

import os
import re
import signal
import socket
import subprocess

import numpy as np
import psutil
import pytest
from PIL import Image

from support import REPO, real_data, wait_for
from support.daemons import COMMAND, Served, cli, is_gone, write_folder


def accuracy(output):
    return float(re.search(r"held-out accuracy ([\d.]+)%", output)[1])


def write_stripes(root, per_class):
    """Two classes, of level and of upright stripes."""
    for number in range(2 * per_class):
        level = np.repeat(np.random.RandomState(number).randint(0, 256, (16, 1), np.uint8), 16, axis=1)
        path = root / ("level", "upright")[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(level.T if number % 2 else level).resize((48, 40)).save(path)
    return root


def start(*arguments, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, "demo", *arguments], env=os.environ | variables, **pipes)


def read_until(process, topic):
    assert any(line.startswith(topic) for line in process.stdout), process.stderr.read()


def test_it_learns_real_faces():
    done = cli("demo", real_data("faces"), timeout_s=230)
    assert (done.returncode, done.stderr) == (0, "")
    assert accuracy(done.stdout) >= 35 and "on 20 pictures; chance is 10.0%" in done.stdout
    assert re.findall(r"^(\w+) +[\d,]+ images/s", done.stdout, re.M) == ["training", "loader"]


def test_it_waits_for_a_daemon_gives_the_token_uses_val_and_bears_bad_files(tmp_path):
    write_stripes(tmp_path / "train", 12)
    write_stripes(tmp_path / "val", 5)
    for number in range(7):
        (tmp_path / "train" / "level" / f"bad{number}.jpg").write_text("not a picture")
    (tmp_path / "val" / "level" / "bad.jpg").touch()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    with start("--address", address, QUEUESVC_TOKEN="secret") as demo:
        try:
            read_until(demo, "waiting")
            with Served(tmp_path, "--workers", 1, "--bind", address, env={"QUEUESVC_TOKEN": "secret"}):
                output, errors = demo.stdout.read(), demo.stderr.read()
                refused = cli("demo", "--address", address)
        finally:
            demo.terminate()
    assert demo.returncode == 0, errors
    assert "holding out 11 of 'val'" in output and "on 10 pictures" in output and accuracy(output) >= 90
    assert re.search(r"left out 7 of the training .*left out 1 of the held-out", output, re.S)
    assert refused.returncode == 1 and refused.stderr.startswith("queuesvc: ") and "QUEUESVC_TOKEN" in refused.stderr


def test_it_learns_from_a_python_source_behind_keys_whatever_its_file_binds(tmp_path):
    (tmp_path / "ramps.py").write_text(
        "import numpy as np\n"
        "def make():\n"
        "    return [(np.tile(np.linspace(0, 1, 20, dtype='f')[:: (-1) ** i], (20, 1)), i % 2) for i in range(11)]\n"
    )
    (tmp_path / "a.toml").write_text('keys = "k"\nbind = "tcp://0.0.0.0:1"\n[datasets.mine]\npython = "ramps:make"\n')
    cli("keygen", tmp_path / "k")
    done = cli("demo", tmp_path / "a.toml", "--workers", 1)
    assert done.returncode == 0, done.stderr
    assert accuracy(done.stdout) == 100


def test_without_labels_it_says_so_and_still_times_the_loader(tmp_path):
    done = cli("demo", write_folder(tmp_path, classes=1) / "class000", "--workers", 1)
    assert done.returncode == 0, done.stderr
    assert "not trained: the pictures have no labels" in done.stdout
    assert "images/s" in done.stdout and "accuracy" not in done.stdout


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_everything_cleanly(tmp_path, number, status):
    (tmp_path / "temporary").mkdir()
    source = [] if number == signal.SIGINT else [write_stripes(tmp_path / "pictures", 80)]
    with start(*source, "--workers", "1", TMPDIR=str(tmp_path / "temporary")) as demo:
        read_until(demo, "data")
        family = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(number)
        assert (demo.wait(30), demo.stderr.read()) == (status, "")
    assert len(family) == len(["daemon", "producer", "worker", "trainer"])
    wait_for(lambda: all(map(is_gone, family)))
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["/no/such/folder"], "/no/such/folder"),
        (["pictures", "--draw", "here"], "--draw starts no daemon, so it does not go with SOURCE"),
        (["--address", "tcp://127.0.0.1:1", "--workers", "2"], "does not go with --workers"),
        (["--address", "nowhere"], "address must look like"),
        (["--draw", ""], "--draw must be a path"),
    ],
)
def test_a_wrong_call_is_one_line(arguments, message):
    done = cli("demo", *arguments)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1


def test_make_hands_over_a_path_with_spaces_whole(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "queuesvc").write_text("#!/bin/sh\nprintf '[%s]' \"$@\"\n")
    (tmp_path / "bin" / "queuesvc").chmod(0o755)
    command = ["make", "-s", "-o", f"{tmp_path}/.installed", "demo", f"VENV={tmp_path}"]
    for variables, expected in (([], "[demo]"), (["DATA=Ann's  pictures"], "[demo][Ann's  pictures]")):
        options = {"cwd": REPO, "env": {"PATH": os.environ["PATH"]}, "text": True}
        assert subprocess.check_output([*command, *variables], **options) == expected
