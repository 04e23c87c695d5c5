import json
import subprocess
import sys

import psutil
import pytest

from queuesvc._base.errors import Unavailable
from queuesvc._cli.check.run import check
from queuesvc._cli.check.text import render
from queuesvc._config.config import load_config
from support import real_data
from support.record_files import pixels, png, write

TROUBLE = """
import os, signal, time
import numpy as np

class Trouble:
    def __len__(self):
        return 40
    def __getitem__(self, index):
        if index == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        if index == 4:
            os._exit(7)
        if index == 11 and not os.path.exists(__file__ + ".once"):  # One accident does not make a record bad.
            open(__file__ + ".once", "w").close()
            os._exit(1)
        if index == 21:
            time.sleep(600)
        if index == 39:
            raise KeyError("a bug")
        return np.full((2, 3), np.nan if index == 8 else index), index % 2
"""


def picture(seed, height=6, width=7):
    return png(pixels(height, width, 3, seed=seed))


@pytest.fixture
def messy(tmp_path):
    files = {
        "train/cat/a.png": picture(0),
        "train/cat/b.png": picture(1, 9, 4),
        "train/cat/\x1b[2Jcut.png": picture(2)[:90],
        "train/dog/copy.png": picture(0) + b"the same pixels in other bytes",
        "train/dog/notes.txt": b"words",
        "val/cat/leak.png": picture(1, 9, 4),
        "val/dog/c.png": picture(3),
        "val/.DS_Store": b"",
    }
    for name, content in files.items():
        write(tmp_path / "data" / name, content)
    return tmp_path / "data"


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "queuesvc", "check", *map(str, arguments)], capture_output=True, text=True
    )


def test_the_report_of_a_messy_folder(messy):
    done = command(messy, "--json")
    report = json.loads(done.stdout)
    train = report["datasets"]["train"]
    assert (done.returncode, done.stderr, report["ok"], train["size"], train["good"]) == (1, "", False, 4, 3)
    assert [(item["name"], item["count"]) for item in train["classes"]] == [("cat", 2), ("dog", 1)]
    assert train["sizes"]["commonest"] == [{"height": 6, "width": 7, "count": 2}, {"height": 9, "width": 4, "count": 1}]
    assert [(item["key"], "truncated" in item["reason"]) for item in train["bad"]] == [("cat/\x1b[2Jcut.png", True)]
    assert train["duplicates"] == [{"keys": ["cat/a.png", "dog/copy.png"], "labels_differ": True}]
    assert report["leaks"] == [{"train": ["cat/b.png"], "val": ["cat/leak.png"]}]
    ignored = {item["path"]: item["reason"] for item in report["ignored"]}
    assert ignored == {"train/dog/notes.txt": "not an image", "val/.DS_Store": "hidden"}

    text = render(report)
    for line in (
        "bad: cat/\\x1b[2Jcut.png",
        "train: cat/b.png = val: cat/leak.png",
        "notes.txt: not an image",
        "1 bad of 6",
    ):
        assert line in text
    assert "\x1b" not in text


def test_exit_codes(messy):
    done = command(messy / "val")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "OK: 2 records, none bad")
    done = command(messy / "absent")
    assert (done.returncode, "absent" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_records_that_crash_or_hang_their_reader_are_named(tmp_path):
    write(tmp_path / "trouble.py", TROUBLE.encode())
    config = write(tmp_path / "q.toml", b'[datasets.train]\npython = "trouble:Trouble"')
    report = check(load_config(str(config), {"workers": 2, "sample_timeout_s": 2}))
    train = report["datasets"]["train"]
    reasons = {item["index"]: item["reason"] for item in train["bad"]}
    expected = {2: "SIGKILL", 4: "status 7", 8: "NaN", 21: "no progress for 2 s", 39: "KeyError: 'a bug'"}
    assert reasons.keys() == expected.keys()
    assert all(expected[index] in reason for index, reason in reasons.items())
    assert [item["count"] for item in train["classes"]] == [17, 18]
    assert not psutil.Process().children()


def test_a_reader_that_cannot_start_ends_the_check(tmp_path):
    source = 'import os, sys\ndata = [b""] if sys.argv[0].endswith("__main__.py") else os._exit(5)'
    write(tmp_path / "once.py", source.encode())
    config = write(tmp_path / "q.toml", b'[datasets.train]\npython = "once:data"')
    with pytest.raises(Unavailable, match=r"cannot start: .* exited with status 5"):
        check(load_config(str(config), {}))


def test_the_report_is_the_same_for_any_number_of_workers():
    one, three = (check(load_config(str(real_data("cifar10")), {"workers": workers})) for workers in (1, 3))
    assert one == three
    assert (one["ok"], sum(item["count"] for item in one["datasets"]["train"]["classes"])) == (True, 5000)
    assert "32 x 32 (5,000)" in render(one)


def test_vocs_overlapping_lists_are_no_leak_and_count_each_fault_once(tmp_path):
    box = "".join(f"<{corner}>3</{corner}>" for corner in ("xmin", "ymin", "xmax", "ymax"))
    xml = f"<annotation><object><name>cat</name><bndbox>{box}</bndbox></object></annotation>".encode()
    files = {f"JPEGImages/{name}.png": picture(seed) for name, seed in {"a": 0, "b": 1, "c": 2, "d": 2}.items()}
    files |= {f"Annotations/{name}.xml": xml for name in "abcd"}
    lists = {"Main/train": "ac", "Main/val": "bd", "Main/trainval": "abcd", "Segmentation/train": "a"}
    files |= {f"ImageSets/{name}.txt": "\n".join(stems).encode() for name, stems in lists.items()}
    for name, content in files.items():
        write(tmp_path / name, content)
    report = check(load_config(str(tmp_path), {"workers": 1}))
    assert [(leak["train"], leak["val"]) for leak in report["leaks"]] == [(["c.png"], ["d.png"])]
    text = render(report)
    assert text.endswith("and 4 problems with annotations")
    assert "without a label" not in text
