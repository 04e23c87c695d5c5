"""The order of the CUDA calls, against stand-ins. `on_gpu.py` has the tests that need a real GPU."""

import contextlib
import itertools
import threading

import pytest

import queuesvc
from support.pytorch import Loader, same, torch

CURRENT_DEVICE = 3


@pytest.fixture
def calls(monkeypatch):
    """What each thread has called, with runs of equal calls as one; or the tensors that were made pinned."""
    made = {"trainer": [], "thread": [], "pinned": []}

    def note(call, result=None):
        made["trainer" if threading.current_thread() is threading.main_thread() else "thread"].append(call)
        return result

    class Stream:
        def __init__(self, device, name="side"):
            self.name = f"{name} stream of {device}"

        def record_event(self):
            return note("record event", f"event of {self.name}")

        def wait_event(self, event):
            note(f"{self.name} waits for {event}")

    @contextlib.contextmanager
    def on(stream):
        yield note(f"enter {stream.name}")
        note("leave")

    def to(tensor, target, non_blocking=False):
        if isinstance(target, torch.dtype):
            return note("finish", tensor)
        return note(f"copy to {target}, {non_blocking=}", tensor.clone())

    def empty(*shape, pin_memory=False, real_empty=torch.empty, **options):
        tensor = real_empty(*shape, **options)
        if pin_memory:
            made["pinned"].append(tensor)
        return tensor

    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch.cuda, "device", lambda index: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: CURRENT_DEVICE)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: note(f"use device {index}"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: Stream(device.index, "current"))
    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: note("pin", tensor))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: note(f"lend to {stream.name}"))
    monkeypatch.setattr(torch.Tensor, "to", to)
    return lambda key: made[key] if key == "pinned" else [call for call, _ in itertools.groupby(made[key])]


@pytest.mark.parametrize(("device", "index"), [("cuda", CURRENT_DEVICE), ("cuda:1", 1)])
def test_a_batch_crosses_on_a_side_stream_and_is_waited_for(client, calls, device, index):
    assert same(Loader(client, batch_size=11, device=device), Loader(client, batch_size=11))
    copy = f"copy to cuda:{index}, non_blocking=True"
    each = [f"enter side stream of {index}", "pin", copy, "finish", "record event", "leave"]
    assert calls("thread") == [f"use device {index}", *each * 2]
    current = f"current stream of {index}"
    assert calls("trainer") == [f"{current} waits for event of side stream of {index}", f"lend to {current}"] * 2


def test_pinning_alone_is_done_off_the_trainers_thread(client, calls):
    assert same(Loader(client, batch_size=11, pin_memory=True), Loader(client, batch_size=11))
    assert (calls("thread"), calls("trainer")) == ([f"use device {CURRENT_DEVICE}", "pin"], [])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_later_batches_are_collated_in_pinned_memory(client, calls, dtype):
    batches = list(Loader(client, batch_size=5, dtype=dtype, pin_memory=True))
    plain = list(Loader(client, batch_size=5, dtype=dtype))
    assert all(torch.equal(one.images, other.images) for one, other in zip(batches, plain, strict=True))
    pinned = {tensor.untyped_storage()._cdata for tensor in calls("pinned")}
    assert len(batches) > 2 and all(batch.images.untyped_storage()._cdata in pinned for batch in batches[2:])


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("recipe", ["imagenet", "floats"])
def test_bfloat16_is_float32_rounded_as_pytorch_rounds_it(client, recipe, device):
    floats = next(iter(Loader(client, batch_size=11, recipe=recipe))).images
    halves = next(iter(Loader(client, batch_size=11, recipe=recipe, dtype=torch.bfloat16, device=device))).images
    assert halves.dtype == torch.bfloat16 and torch.equal(halves, floats.bfloat16())


def test_cuda_is_refused_where_there_is_none(client, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(queuesvc.ConfigError, match="no CUDA device"):
        Loader(client, batch_size=4, device="cuda")
