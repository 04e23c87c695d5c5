"""What only a whole script shows."""

import subprocess
import sys
from pathlib import Path

import psutil

from support import wait_for
from support.daemons import is_gone
from support.pytorch import torch  # noqa: F401

SCRIPT = """
import dataclasses, os, sys, time
import psutil, torch
from queuesvc.torch import DataLoader

SCALE = int(sys.argv[1])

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
        assert psutil.Process().num_fds() < 100
        before = psutil.Process().memory_full_info().uss
        assert self.large[::4096].all()
        return Item(index * index * SCALE, psutil.Process().memory_full_info().uss - before >> 20)

dataset = Squares()
loader = DataLoader(dataset, 3, num_workers=1, collate_fn=lambda items: items, prefetch_factor=1)
items = next(batches := iter(loader))
assert type(items[0]) is Item and dataset.calls.tolist() == [1, 1, 1, 0]
assert not dataset.large.is_shared() or items[0].private_mb < 32
print([item.value for item in items], flush=True)
next(batches)
"""


def test_script_with_no_main_guard_works_and_leaves_nothing_when_it_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", SCRIPT, "10"], stdout=subprocess.PIPE, text=True) as script:
        try:
            assert script.stdout.readline() == "[0, 10, 40]\n"
            started = psutil.Process(script.pid).children(recursive=True)
        finally:
            script.kill()
    assert len(started) >= 2
    wait_for(lambda: all(map(is_gone, started)) and not list(Path(tmp_path).glob("queuesvc-*")))
