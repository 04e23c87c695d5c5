import queuesvc
from support import REPO
from support.daemons import write_folder
from support.pytorch import torch, torchrun

EXAMPLE = REPO / "examples" / "classify_distributed.py"
KILLED_AT_STEP_12 = f"""
import itertools, os, runpy, signal, sys
from torch.optim.optimizer import register_optimizer_step_post_hook

steps = itertools.count(1)
register_optimizer_step_post_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == 12 else None)
sys.path.insert(0, {str(EXAMPLE.parent)!r})
runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
"""


def test_two_ranks_killed_in_mid_epoch_end_with_the_same_weights(tmp_path):
    write_folder(tmp_path / "data" / "train", per_class=17)  # 7 steps an epoch, and the last is short and padded
    write_folder(tmp_path / "data" / "val", per_class=3)
    (tmp_path / "doomed.py").write_text(KILLED_AT_STEP_12)
    with queuesvc.serve(tmp_path / "data", workers=1) as daemon:
        options = daemon.address, "--epochs", 3, "--batch-size", 4, "--size", 24, "--save-every", 5, "--checkpoint"
        whole = torchrun(2, EXAMPLE, *options, tmp_path / "whole.pt").splitlines()
        torchrun(2, tmp_path / "doomed.py", *options, tmp_path / "resumed.pt", status=1)
        at_the_kill = torch.load(tmp_path / "resumed.pt")["model"]
        resumed = torchrun(2, EXAMPLE, *options, tmp_path / "resumed.pt").splitlines()

    assert resumed == ["resuming in epoch 2, after step 10", *whole[1:]]
    assert whole[2].endswith("of 9 held-out images")
    one, other = (torch.load(tmp_path / name)["model"] for name in ("whole.pt", "resumed.pt"))
    torch.testing.assert_close(one, other, rtol=0, atol=0)
    assert not any(torch.equal(one[name], at_the_kill[name]) for name in one)
