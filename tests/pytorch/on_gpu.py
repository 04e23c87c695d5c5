"""The loader on a real GPU. Only `make check-cuda` collects this file."""

import gc
import itertools

import pytest

import queuesvc
from queuesvc._cli.demo.pictures import draw
from queuesvc._torch.transfer import Finish
from support import REPO, wait_for
from support.example_runs import percentages, run_example
from support.loader_cases import AS_BYTES, AS_FLOATS, wanted
from support.pytorch import Loader, same, torch, torchrun

LONG = {"batch_size": 8, "size": 224, "indices": list(range(21)) * 20}


@pytest.fixture(scope="module", autouse=True)
def gpu():
    assert torch.cuda.is_available(), "this needs a GPU, and a CUDA build of PyTorch"


def keep_busy():
    """Delays what follows on the current CUDA stream by some milliseconds, but not the caller."""
    torch.cuda._sleep(20_000_000)


def on_cpu(batches):
    return [[tensor.cpu() for tensor in batch] for batch in batches]


@pytest.mark.parametrize("case", AS_BYTES | AS_FLOATS)
def test_same_bits_as_the_numpy_client(client, case):
    options = (AS_BYTES | AS_FLOATS)[case] | {"batch_size": 8}
    batches = list(Loader(client, device="cuda", **options))
    assert all(tensor.is_cuda for batch in batches for tensor in (*batch, batch.indices, batch.valid))
    assert same(on_cpu(batches), wanted(client, **options))


@pytest.mark.parametrize("late", ["trainer", "transfer"])
@pytest.mark.parametrize("own_stream", [False, True])
def test_batch_is_whole_when_it_is_read_whichever_stream_lags(client, monkeypatch, late, own_stream):
    if late == "transfer":
        finish = Finish.__call__
        monkeypatch.setattr(Finish, "__call__", lambda *arguments: keep_busy() or finish(*arguments))
    copies = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for batch in Loader(client, device="cuda", **LONG):
            if late == "trainer":
                keep_busy()
            copies.append([tensor.clone() for tensor in batch])
    torch.cuda.synchronize()
    assert same(on_cpu(copies), wanted(client, **LONG))


def test_loop_never_waits_for_the_gpu(client):
    loader = Loader(client, device="cuda", **LONG)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert sum(len(batch.labels) for batch in loader) == len(LONG["indices"])
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_pinned_batches_stay_as_they_were_while_they_are_copied(client):
    moved = []
    for batch in Loader(client, pin_memory=True, **LONG):
        assert batch.images.is_pinned() and batch.labels.is_pinned()
        keep_busy()
        moved.append(batch.to("cuda", non_blocking=True))
    assert same(on_cpu(moved), wanted(client, **LONG))


def test_checkpoint_does_not_count_the_batch_that_is_on_its_way(client):
    loader, resumed = (Loader(client, batch_size=4, device="cuda") for _ in range(2))
    first = list(itertools.islice(loader, 2))
    resumed.load_state_dict(loader.state_dict())
    assert same(on_cpu([*first, *resumed]), wanted(client, batch_size=4))


def test_loader_that_is_left_in_mid_epoch_gives_its_memory_back(client):
    gc.collect()
    before = torch.cuda.memory_allocated()
    with Loader(client, device="cuda", **LONG) as loader:
        assert all(torch.cuda.memory_allocated() - before < 5 * images.nbytes for images, _ in loader)
        next(iter(loader))
    wait_for(lambda: gc.collect() >= 0 and torch.cuda.memory_allocated() <= before)


def test_examples_learn(tmp_path):
    draw(tmp_path / "data")
    options = "--epochs", 8, "--size", 32
    assert percentages(run_example("classify", tmp_path / "data", *options).stdout)["epoch 8"] > 80
    with queuesvc.serve(tmp_path / "data") as daemon:
        script, checkpoint = REPO / "examples/classify_distributed.py", tmp_path / "run.pt"
        assert percentages(torchrun(1, script, daemon.address, *options, "--checkpoint", checkpoint))["epoch 8"] > 80
    assert all(tensor.is_cuda for tensor in torch.load(checkpoint)["model"].values())
