"""What only a whole script shows."""

import subprocess
import sys
from pathlib import Path

import psutil

from support import wait_for
from support.daemons import is_gone
from support.pytorch import torch  # noqa: F401

SCRIPT = """
import atexit, colorsys, dataclasses, os, signal, subprocess, sys, time
import psutil, torch
from queuesvc.torch import DataLoader

SCALE = int(sys.argv[1])
colorsys.changed_by_the_script = True
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
atexit.register(print, "exited")
torch.set_num_threads(2)
torch.ones(1 << 20).sum()  # starts its threads
filter = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
print("once", end=" ")

@dataclasses.dataclass
class Item:
    value: int
    private_mb: int

class Squares(torch.utils.data.Dataset):
    def __init__(self):
        self.large = torch.ones(128 << 20, dtype=torch.uint8)
        self.views = list(self.large[:2000])
        self.calls = torch.zeros(4).share_memory_()
    def __len__(self):
        return 4
    def __getitem__(self, index):
        if index == 3:
            time.sleep(600)
        self.calls[index] += 1
        assert psutil.Process().num_fds() < 100 and colorsys.changed_by_the_script
        assert (torch.ones(2, 2, requires_grad=True) @ torch.ones(2, 2)).requires_grad
        assert not torch.is_autocast_enabled("cpu")
        before = psutil.Process().memory_full_info().uss
        assert self.large[::4096].all()
        return Item(index * index * SCALE, psutil.Process().memory_full_info().uss - before >> 20)

dataset = Squares()
loader = DataLoader(dataset, 3, num_workers=1, collate_fn=lambda items: items, prefetch_factor=1)
with torch.inference_mode(), torch.autocast("cpu"):
    items = next(batches := iter(loader))
assert type(items[0]) is Item and dataset.calls.tolist() == [1, 1, 1, 0]
assert not dataset.large.is_shared() or items[0].private_mb < 32
filter.communicate()  # No worker holds its input open.
print([item.value for item in items], flush=True)
next(batches)
"""


def test_script_with_no_main_guard_works_and_leaves_nothing_when_it_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", SCRIPT, "10"], stdout=subprocess.PIPE, text=True) as script:
        try:
            assert script.stdout.readline() == "once [0, 10, 40]\n"
            started = psutil.Process(script.pid).children(recursive=True)
        finally:
            script.kill()
        assert script.stdout.read() == ""
    assert len(started) >= 2
    wait_for(lambda: all(map(is_gone, started)) and not list(Path(tmp_path).glob("queuesvc-*")))
