import json
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

from support.pytorch import loopback_only, torch, torchrun

HERE = Path(__file__).parent
ALL_RIGHT = [[index, True] for index in range(15)]
run = SimpleNamespace(**runpy.run_path(str(HERE / "lightning_run.py")))


def python(script, *arguments):
    result = subprocess.run([sys.executable, HERE / script, *arguments], capture_output=True, env=loopback_only())
    assert result.returncode == 0, result.stderr.decode()


def notes_of(folder, ranks):
    """Each rank's notes, which must show that every position of three epochs was trained on once."""
    notes = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]
    positions = [position for rank in notes for batch in rank["trained"] for position in batch]
    assert sorted(position for position in positions if position >= 0) == list(range(3 * 45))
    assert all(len(rank["trained"]) == 3 * 12 // ranks and rank["weights"] == notes[0]["weights"] for rank in notes)
    return notes


@pytest.mark.parametrize("precision", ["32-true", "64-true", "bf16-true"])
def test_lightning_fits_validates_and_predicts(client, precision):
    model, trainer = run.Classifier(), run.trainer(precision=precision)
    train, val = run.loaders(client, 8)
    trainer.fit(model, train, val)
    assert [position for batch in model.trained for position in batch] == list(range(3 * 45))
    assert list(map(list, model.validated)) == ALL_RIGHT
    assert torch.cat(trainer.predict(model, val)).tolist() == list(range(15))


def test_lightning_with_a_limit_on_batches_starts_each_epoch_afresh(client):
    model = run.Classifier()
    run.trainer(limit_train_batches=2).fit(model, *run.loaders(client, 8))
    assert [batch[0] for batch in model.trained] == [0, 8, 45, 53, 90, 98]


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("every", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}], ids=["step", "epoch"])
def test_lightning_resumes_from_every_checkpoint(client, tmp_path, every, device):
    whole = run.Classifier()
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, auto_insert_metric_name=False, **every)
    run.trainer(callbacks=[saver]).fit(whole, *run.loaders(client, 16, device=device))
    checkpoints = sorted(tmp_path.glob("*.ckpt"))
    assert len(checkpoints) in (3, 9)
    for checkpoint in checkpoints:
        resumed = run.Classifier()
        run.trainer().fit(resumed, *run.loaders(client, 16, device=device), ckpt_path=checkpoint)
        assert resumed.trained == whole.trained[int(checkpoint.stem) :], checkpoint.name
        assert torch.equal(resumed.linear.weight, whole.linear.weight)


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn", "ddp_fork"])
def test_lightning_on_two_processes_does_not_shard_again(address, tmp_path, strategy):
    python("lightning_run.py", address, strategy, tmp_path)
    assert sorted(row for rank in notes_of(tmp_path, 2) for row in rank["validated"]) == ALL_RIGHT


@pytest.mark.parametrize("ranks", [1, 2])
def test_accelerate_does_not_shard_again_and_resumes(address, tmp_path, ranks):
    if ranks == 1:
        python("accelerate_run.py", address, tmp_path)
    else:
        torchrun(ranks, HERE / "accelerate_run.py", address, tmp_path)
    for notes in notes_of(tmp_path, ranks):
        assert sorted(notes["validated"]) == ALL_RIGHT
        assert notes["resumed"] == {"trained": notes["trained"][notes["steps"] + 2 :], "weights": notes["weights"]}
