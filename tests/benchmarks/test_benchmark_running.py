import json
import os
import subprocess
import sys

import psutil
import pytest
from PIL import Image

from benchmarks import layout
from benchmarks.environments import Environments
from benchmarks.processes import BenchmarkError, Program
from benchmarks.rows import ROWS
from benchmarks.runner import Runner
from benchmarks.service.distance import slow_reads_environment
from support import REPO, wait_for


@pytest.fixture
def files(tmp_path):
    for name in ("cat/a.jpg", "cat/b.JPEG", "dog/a.jpeg"):
        path = tmp_path / "data" / "imagenet" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.radial_gradient("L").convert("RGB").resize((300, 200)).save(path, "JPEG")
    (tmp_path / "data/imagenet/cat/._a.jpg").write_text("clutter")
    return layout.Layout(tmp_path / "data", tmp_path / "work")


def test_each_picture_is_linked_ten_times_and_laid_out_again_when_the_data_changes(files):
    faces = files.folder("faces-png")
    assert [path.stat().st_nlink for path in layout.pictures(faces)] == [10] * 30
    assert layout.decoded_bytes(faces) == 30 * 182 * 182 * 3
    assert files.folder("faces-png") == faces
    (files.data / "imagenet/cat/a.jpg").unlink()
    assert len(layout.pictures(files.folder("faces-png"))) == 20


def test_missing_data_is_named(files):
    with pytest.raises(BenchmarkError, match="cifar10"):
        files.folder("cifar")


def test_a_program_that_fails_shows_its_log_and_one_that_hangs_is_given_up():
    with Program(sys.executable, "-c", "1 / 0") as program, pytest.raises(BenchmarkError, match="ZeroDivisionError"):
        program.expect("figures")
    with Program("sleep", 100) as program, pytest.raises(BenchmarkError, match="no answer"):
        program.expect("figures", timeout_s=0.05)


def test_a_programs_children_end_with_it():
    with Program("sh", "-c", "sleep 100 & echo child $!; wait") as program:
        child = psutil.Process(int(program.expect("child")))

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(ended)


def test_the_shim_slows_each_read_under_its_folder_and_no_other(tmp_path):
    (tmp_path / "slow").mkdir()
    for name in ("slow/file", "slower"):
        (tmp_path / name).write_text("text")
    script = """
import os, sys, time
fd, start = os.open(sys.argv[1], os.O_RDONLY), time.monotonic()
os.read(fd, 1), os.pread(fd, 1, 0), os.preadv(fd, [bytearray(1)], 0), open(sys.argv[2]).read()
print(time.monotonic() - start)
"""
    env = os.environ | slow_reads_environment(tmp_path / "slow", 10, tmp_path)
    command = [sys.executable, "-c", script, tmp_path / "slow/file", tmp_path / "slower"]
    assert float(subprocess.check_output(command, env=env)) >= 0.03
    assert (tmp_path / "reads").read_text() == "..."


def test_a_daemon_and_its_trainer_are_measured(files, tmp_path):
    runner = Runner(files, Environments(tmp_path / "peers"), seconds=0.2)
    figures = runner.measure(ROWS["imagenet-entry-points"].run)
    assert figures["images_per_s"] > 0 and figures["first_epoch_images_per_s"] > 0
    assert figures["cpu_us"] > figures["workers_cpu_us"] > 0
    assert figures["pss_mb"] > figures["daemon_pss_mb"] > figures["workers_pss_mb"] > 0
    assert figures["kept_bytes"] > 0
    json.dumps(figures, allow_nan=False)


@pytest.mark.parametrize("command", [["benchmarks"], ["benchmarks.service", "idle"]])
def test_a_missing_data_folder_is_one_clear_line(command, tmp_path):
    command = [sys.executable, "-m", *command, "--data", tmp_path / "absent"]
    done = subprocess.run(command, cwd=REPO, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("error: --data must name a folder")
