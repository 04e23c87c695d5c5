import copy
import gc
import itertools
import json
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import queuesvc
from support import wait_for
from support.loader_cases import AS_BYTES, AS_FLOATS, wanted
from support.pytorch import Batch, Loader, loopback_only, same, torch

SIZE = 21
on_each_path = pytest.mark.parametrize("device", [None, "cpu"])


def positions(batches):
    return [position for batch in batches for position in batch.positions.tolist()]


def epoch(number, skipped=0):
    return list(range(number * SIZE + skipped, (number + 1) * SIZE))


# As a DataLoader


def test_an_iteration_is_one_epoch_of_the_stream(client):
    loader = Loader(client, batch_size=8, seed=3)
    first, second = list(loader), list(loader)
    assert [tuple(images.shape) for images, _ in first] == [(8, 3, 16, 16), (8, 3, 16, 16), (5, 3, 16, 16)]
    assert same(first + second, wanted(client, batch_size=8, seed=3, epochs=2))
    assert (len(loader), len(iter(loader)), loader.batch_size, loader.drop_last, loader.epoch) == (3, 3, 8, False, 2)


def test_the_dataset_answers_as_an_image_folder(client):
    dataset = Loader(client, batch_size=8).dataset
    assert (len(dataset), dataset.classes) == (SIZE, ["class000", "class001", "class002"])
    assert dataset.class_to_idx["class002"] == 2
    assert dataset.targets == [0] * 7 + [1] * 7 + [2] * 7
    subset = Loader(client, batch_size=2, indices=torch.tensor([20, 0, 8]))
    assert (len(subset), len(subset.dataset), subset.dataset.targets) == (2, 3, [2, 0, 1])


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("batch_size", "world_size"), [(7, 1), (8, 1), (5, 2), (2, 4), (3, 5)])
def test_ranks_get_batches_of_the_sizes_that_a_distributed_sampler_gives(client, batch_size, world_size, drop_last):
    seen = []
    for rank in range(world_size):
        sampler = torch.utils.data.DistributedSampler(range(SIZE), world_size, rank, drop_last=drop_last)
        theirs = torch.utils.data.DataLoader(range(SIZE), batch_size, sampler=sampler, drop_last=drop_last)
        loader = Loader(client, batch_size=batch_size, drop_last=drop_last, rank=rank, world_size=world_size)
        batches = list(loader)
        assert [len(batch.labels) for batch in batches] == [len(batch) for batch in theirs]
        assert (len(loader), loader.epoch) == (len(theirs), 1)
        assert drop_last or len(loader.sampler) == len(sampler)
        seen += [index for batch in batches for index in batch.indices[batch.valid].tolist()]
    assert len(seen) == len(set(seen)) == SIZE - drop_last * (SIZE % (batch_size * world_size))


def test_evaluation_is_in_order_and_marks_padding(client):
    loader = Loader(client, batch_size=4, evaluation=True, rank=1, world_size=2)
    batches = list(loader)
    assert same(batches, loader)
    assert torch.cat([batch.indices[batch.valid] for batch in batches]).tolist() == list(range(1, SIZE, 2))
    assert (batches[-1].valid.tolist(), batches[-1].labels.tolist()) == ([True, True, False], [2, 2, -100])


def test_float_targets_and_other_columns(client):
    batch = next(iter(Loader(client, "table", batch_size=3, shuffle=False)))
    assert torch.equal(batch.labels, torch.tensor([0.1, 0.35, 0.6]))
    assert batch.fields["visits"].tolist() == [0, 3, 6]
    assert batch.fields["site"] == ["site 0", "site 1", "site 2"]


def test_the_rank_comes_from_the_environment_even_if_that_is_set_late(client, monkeypatch):
    loader = Loader(client, batch_size=4)
    assert len(loader) == 6
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert (len(loader), positions(loader)) == (2, list(range(2, SIZE, 3)))
    assert positions(Loader(client, batch_size=4, rank=0)) == epoch(0)


def test_a_finite_loader_ends(client):
    loader = Loader(client, batch_size=8, epochs=1, start=5)
    assert (positions(loader), positions(loader)) == (epoch(0, 5), [])


def test_swa_and_other_code_that_checks_for_a_tuple(client):
    norm = torch.nn.BatchNorm2d(3)
    torch.optim.swa_utils.update_bn(Loader(client, batch_size=7), norm)
    assert norm.num_batches_tracked == 3


RANKS = """
import json, sys
import torch.distributed as dist
import torch.multiprocessing as mp
from queuesvc.torch import Loader

assert not {"PIL", "cloudpickle", "numba"} & set(sys.modules), "Loader must need only the client's dependencies"

def evaluate(rank, loader):
    dist.init_process_group("gloo", rank=rank, world_size=3)
    rows = [(batch.indices.tolist(), batch.valid.tolist(), batch.labels.tolist()) for batch in loader]
    everyone = [None] * 3
    dist.all_gather_object(everyone, (len(loader), rows))
    if rank == 0:
        print(json.dumps(everyone), flush=True)
    dist.destroy_process_group()

loader = Loader(sys.argv[1], batch_size=3, evaluation=True, indices=range(19))
next(iter(loader))
mp.start_processes(evaluate, (loader,), nprocs=3, start_method="fork")
"""


def test_three_ranks_known_only_to_a_later_process_group_count_each_record_once(address):
    command = [sys.executable, "-c", RANKS, address]
    result = subprocess.run(command, capture_output=True, text=True, env=loopback_only())
    assert result.returncode == 0, result.stderr
    ranks = json.loads(result.stdout)
    assert [(length, [len(batch[0]) for batch in batches]) for length, batches in ranks] == [(3, [3, 3, 1])] * 3
    rows = [row for _, batches in ranks for batch in batches for row in zip(*batch, strict=True)]
    assert sorted((index, label) for index, valid, label in rows if valid) == [(n, n // 7) for n in range(19)]
    assert [label for _, valid, label in rows if not valid] == [-100, -100]


# Where a loop starts


@on_each_path
def test_a_loop_that_was_left_is_followed_by_a_new_epoch(client, device):
    loader = Loader(client, batch_size=4, device=device)
    assert positions(itertools.islice(loader, 2)) == epoch(0)[:8]
    assert positions(loader) == epoch(1)
    loader.sampler.set_epoch(1)
    assert positions(itertools.islice(loader, 2)) == epoch(1)[:8]
    loader.sampler.set_epoch(1)
    assert (positions(loader), positions(loader)) == (epoch(1), epoch(2))


@on_each_path
def test_a_peek_costs_no_batch(client, device):
    loader = Loader(client, batch_size=4, device=device)
    iter(loader)
    next(iter(loader))
    assert positions(loader) == epoch(0)
    loader.sampler.set_epoch(5)
    next(iter(loader))
    assert positions(loader) == epoch(5)
    assert [positions([next(iter(loader))])[0] // SIZE for _ in range(3)] == [6, 7, 8]


def test_set_epoch_applies_to_an_iterator_that_has_not_started_and_leaves_a_running_one(client):
    loader = Loader(client, batch_size=4)
    batches = iter(loader)
    loader.sampler.set_epoch(3)
    first = next(batches)
    loader.sampler.set_epoch(7)
    assert (positions([first, *batches]), positions(batches), positions(loader)) == (epoch(3), [], epoch(7))


@on_each_path
def test_two_loops_at_once_are_both_whole(client, device):
    loader = Loader(client, batch_size=8, device=device)
    list(loader)
    assert list(map(positions, zip(*zip(loader, loader, strict=True), strict=True))) == [epoch(1), epoch(2)]


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"device": "cpu"}], ids=str)
def test_the_next_epoch_is_prefetched_and_kept(client, options, monkeypatch):
    loader = Loader(client, batch_size=4, prefetch=2, **options)
    list(loader)
    monkeypatch.setattr(
        "queuesvc._client.batch_reader.BatchReader.replan", lambda *_: pytest.fail("prefetched rows were dropped")
    )
    for number in (1, 2):
        loader.sampler.set_epoch(number)
        assert len(list(loader)) == len(loader)


# Checkpoints


@on_each_path
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("habit", ["own counter", "own counter and a peek", "loader.epoch"])
def test_a_script_resumes_after_any_step(client, device, drop_last, habit):
    def script(saved=None):
        loader = Loader(client, batch_size=8, device=device, drop_last=drop_last)
        first, state = saved or (0, loader.state_dict())
        loader.load_state_dict(json.loads(json.dumps(state)))
        if "peek" in habit:
            next(iter(loader))
        for number in range(first if "own" in habit else loader.epoch, 3):
            if "own" in habit:
                loader.sampler.set_epoch(number)
            for batch in loader:
                yield [batch], (number, loader.state_dict())
            yield [], (number + 1, loader.state_dict())

    def batches(run):
        return [batch for some, _ in run for batch in some]

    whole = list(script())
    assert len(batches(whole)) == 9 - 3 * drop_last
    for step, (_, saved) in enumerate(whole):
        assert same(batches(script(saved)), batches(whole[step + 1 :])), step


def test_a_state_is_a_streams_and_fits_other_batch_sizes(client):
    with client.stream(batch_size=19) as stream:
        next(stream)
        state = stream.state_dict()
    loader = Loader(client, batch_size=4)
    loader.load_state_dict(state)
    assert (loader.state_dict(), positions(loader), positions(loader)) == (state, [19, 20], epoch(1))
    dropping = Loader(client, batch_size=4, drop_last=True)
    dropping.load_state_dict(state)
    assert (positions(dropping), dropping.epoch, positions(dropping)) == ([], 1, epoch(1)[:20])
    with pytest.raises(queuesvc.ConfigError, match="seed"):
        Loader(client, batch_size=4, seed=1).load_state_dict(state)


def test_a_state_is_used_once_and_only_for_its_own_epoch(client):
    loader = Loader(client, batch_size=4)
    state = loader.state_dict() | {"position": SIZE + 8}
    for first, expected in ((1, epoch(1, 8)), (0, epoch(0)), (2, epoch(2))):
        loader.load_state_dict(state)
        loader.sampler.set_epoch(first)
        assert positions(loader) == expected
        loader.sampler.set_epoch(1)
        assert positions(loader) == epoch(1)


@on_each_path
def test_a_trainer_that_prefetches_names_its_batch(client, device):
    loader = Loader(client, batch_size=4, device=device)
    batches = list(loader)
    loader.load_state_dict(loader.state_dict(after=batches[1].to("meta")))
    assert same(loader, batches[2:])


@on_each_path
def test_a_bad_record_is_raised_in_its_place_and_the_loop_can_go_on(client, device):
    loader = Loader(client, "holed", batch_size=4, shuffle=False, device=device)
    batches = iter(loader)
    assert positions([next(batches), next(batches)]) == list(range(8))
    with pytest.raises(queuesvc.SampleError, match="00009"):
        next(batches)
    assert (loader.state_dict()["position"], positions(batches)) == (12, epoch(0, 12))


# Devices


@pytest.mark.parametrize("case", AS_BYTES | AS_FLOATS)
def test_the_device_finishes_to_the_same_bits(client, case, monkeypatch):
    crossed, move = set(), Batch.to
    monkeypatch.setattr(Batch, "to", lambda batch, device: crossed.add(batch.images.dtype) or move(batch, device))
    options = (AS_BYTES | AS_FLOATS)[case] | {"batch_size": 8}
    batches = list(Loader(client, device="cpu", pin_memory=True, **options))
    assert same(batches, wanted(client, **options))
    assert crossed == {torch.uint8 if case in AS_BYTES else torch.float32}
    assert all(batch.images.is_contiguous() and batch.scale is None for batch in batches)


@on_each_path
def test_uint8_comes_with_its_scale_and_offset(client, device):
    batches = Loader(client, batch_size=8, dtype="uint8", device=device)
    assert same([(b.images * b.scale + b.offset, b.labels) for b in batches], wanted(client, batch_size=8))


def test_every_tensor_goes_to_the_device(client):
    batch = next(iter(Loader(client, "table", batch_size=3, device="meta", dynamic_pad=True)))
    tensors = *batch, batch.indices, batch.positions, batch.valid, batch.sizes, batch.fields["visits"]
    assert {tensor.device.type for tensor in tensors} == {"meta"}


def test_pin_memory_changes_no_value(client):
    assert same(Loader(client, batch_size=8, pin_memory=True), wanted(client, batch_size=8))


# Batches


def test_a_batch_that_is_rebuilt_still_knows_its_rows(client):
    batch, other = itertools.islice(Loader(client, "table", batch_size=3), 2)
    through_ddp = torch.distributed.utils._recursive_to((batch, other), torch.device("cpu"), False)[0][0]
    for rebuilt in (
        through_ddp,
        type(batch)(batch.images.half(), batch.labels),
        batch._replace(labels=batch.labels.double()),
        batch.to("cpu"),
        copy.deepcopy(batch),
        pickle.loads(pickle.dumps(batch)),
    ):
        assert (rebuilt.indices.tolist(), rebuilt.fields["site"]) == (batch.indices.tolist(), batch.fields["site"])
    with pytest.raises(AttributeError, match="rebuilt from new images and new labels"):
        _ = Batch(*map(torch.clone, batch)).valid


# Life and errors


def test_a_loader_with_an_address_can_be_pickled(address, client):
    with Loader([address], batch_size=4, device="cpu") as loader:
        list(loader)
        with pickle.loads(pickle.dumps(loader)) as twin:
            assert same(twin, loader)
    with pytest.raises(queuesvc.Cancelled):
        next(iter(loader))
    with pytest.raises(queuesvc.ConfigError, match="give it the address"):
        pickle.dumps(Loader(client, batch_size=4))


def test_a_dropped_loader_leaves_nothing_even_without_the_collector(address, client):
    gc.collect()
    before = set(threading.enumerate())
    gc.disable()
    try:
        loader = Loader(address, batch_size=4, device="cpu")
        loader.sampler.set_epoch(1)
        next(iter(loader))
        assert set(threading.enumerate()) - before
        del loader
        wait_for(lambda: set(threading.enumerate()) <= before)
    finally:
        gc.enable()


def test_arguments_about_workers_are_accepted(client):
    loader = Loader(client, batch_size=np.int64(8), num_workers=4, persistent_workers=True, collate_fn=None)
    assert positions(loader) == epoch(0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"collate_fn": list}, "no collate_fn"),
        ({"sampler": torch.utils.data.RandomSampler(range(3))}, "no RandomSampler"),
        ({"shufle": True}, "did you mean 'shuffle'"),
        ({"device": "gpu"}, "device must be"),
        ({"device": "cpu", "dtype": "int8"}, "dtype"),
        ({"device": "cpu", "recipe": "imagenat"}, "imagenet"),
        ({"tail": "wrap"}, "client.stream"),
        ({"tail": "pad", "drop_last": True}, "only one of them"),
        ({"batch_size": 22, "drop_last": True}, "leaves no step"),
        ({"client": torch.utils.data.TensorDataset(torch.ones(1))}, "a client or an address"),
    ],
)
def test_wrong_arguments_are_refused_at_once(client, options, message):
    with pytest.raises(queuesvc.ConfigError, match=message):
        Loader(**{"client": client, "batch_size": 4} | options)


def test_torch_is_optional():
    program = "import sys, queuesvc; assert 'torch' not in sys.modules; sys.modules['torch'] = None"
    result = subprocess.run([sys.executable, "-c", program + "; import queuesvc.torch"], capture_output=True, text=True)
    assert "pip install 'queuesvc[torch]'" in result.stderr
    assert queuesvc.torch.__all__ == ["Batch", "DataLoader", "FabricState", "Loader", "patch_transformers"]
