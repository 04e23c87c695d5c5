"""`queuesvc.torch.DataLoader` in the frameworks that rebuild or wrap a loader."""

import json
import random
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import queuesvc
from support.pytorch import DataLoader, described, loopback_only, torch, torchrun

SCRIPT = Path(__file__).with_name("drop_in_run.py")
run = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
TOGETHER = [
    ["lightning", "lightning-epoch", "lightning-epoch-no-validation", "fabric"],
    ["accelerate", "accelerate-stateful", "trainer", "trainer-with-loader"],
]


class Served:
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return {"index": index, "x": np.float32([random.random()]), "is_ours": True}


@pytest.fixture(scope="module", params=[1, 2], ids=["one process", "two processes"])
def notes(request, tmp_path_factory):
    """For each framework and rank, the batches of the whole run and of the resumed one."""
    ranks, folder = request.param, tmp_path_factory.mktemp("runs")
    with queuesvc.serve(Served(), workers=1) as daemon, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADDRESS", daemon.address)
        for names in TOGETHER:
            if ranks == 1:
                subprocess.run([sys.executable, SCRIPT, *names, folder], check=True, env=loopback_only())
            else:
                torchrun(ranks, SCRIPT, *names, folder)
    return {name: [json.loads((folder / f"{name}-{r}.json").read_text()) for r in range(ranks)] for name in run.RUNS}


@pytest.mark.parametrize("name", run.RUNS)
def test_ranks_share_each_epoch_and_queuesvc_does_the_work(notes, name):
    steps = run.STEPS // len(notes[name])
    epochs = [
        [row for whole, _ in notes[name] for batch in whole[epoch * steps : (epoch + 1) * steps] for row in batch]
        for epoch in range(run.EPOCHS)
    ]
    orders = [[index for index, _, _ in rows] for rows in epochs]
    assert all(sorted(order) == list(range(run.SIZE)) for order in orders)
    assert orders[0] != orders[1] != orders[2]
    assert len({draw for rows in epochs for _, draw, _ in rows}) == run.SIZE * run.EPOCHS
    assert all(is_ours for rows in epochs for _, _, is_ours in rows)


@pytest.mark.parametrize("name", run.RUNS)
def test_resumed_run_sees_the_same_batches(notes, name):
    into_second_epoch = 0 if "epoch" in name else 2
    for whole, resumed in notes[name]:
        assert resumed == whole[run.STEPS // len(notes[name]) + into_second_epoch :]


def test_lightning_resumes_from_an_epochs_last_step(tmp_path):
    with DataLoader(range(1), num_workers=1) as keeper:
        list(keeper)
        whole, resumed = run.lightning_runs(tmp_path, run.STEPS)
    assert resumed == whole[run.STEPS :]


def test_skip_first_batches_keeps_a_loader_that_was_not_prepared_and_leaves_torchs_alone():
    from accelerate import Accelerator, skip_first_batches

    accelerator = Accelerator(cpu=True)
    loader = DataLoader(run.Noise(), 4, translate=False)
    whole, rest = list(loader), skip_first_batches(loader, 2)
    assert (type(rest), rest.translate, described(list(rest))) == (DataLoader, False, described(whole[2:]))
    theirs = torch.utils.data.DataLoader(run.Noise(), 4)
    assert type(skip_first_batches(theirs, 2)) is type(accelerator.prepare(theirs).base_dataloader) is type(theirs)
