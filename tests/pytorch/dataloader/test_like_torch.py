"""`DataLoader` against torch's own. The datasets are of this module, which goes to workers by value."""

import collections
import copy
import dataclasses
import importlib
import inspect
import json
import os
import pickle
import random
import signal
import threading
import time

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import queuesvc
from support.pytorch import DataLoader, described, torch

data = torch.utils.data
Pair = collections.namedtuple("Pair", "left right")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@dataclasses.dataclass
class Boxed:
    index: int


class Of(data.Dataset):
    def __init__(self, size, item):
        self.size, self.item = size, item

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.item(index)


def tree(index):
    return {
        "image": torch.full((2, 3), index, dtype=torch.bfloat16),
        "array": np.arange(3, dtype=np.int16) + index,
        "pair": Pair(index / 2, f"name {index}"),
        "more": [np.float32(index), (index % 2 == 0, b"bytes")],
    }


def drawn(index):
    return index, random.random(), np.random.rand(), torch.rand(()).item()


def draws_in(batches):
    return [value for batch in batches for column in batch[1:] for value in column.tolist()]


class GlobalShuffle:
    """Draws from the global generator as soon as it is opened."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __iter__(self):
        return iter(torch.randperm(self.size).tolist())


ORDERS = {
    "sequential": lambda size, generator: {},
    "shuffle": lambda size, generator: {"shuffle": True},
    "replacement": lambda size, generator: {"sampler": data.RandomSampler(range(size), True, 70, generator)},
    "weighted": lambda size, generator: {"sampler": data.WeightedRandomSampler([*range(1, size + 1)], 9)},
    "subset": lambda size, generator: {"sampler": data.SubsetRandomSampler(range(0, size, 2), generator)},
    "distributed": lambda size, generator: {"sampler": data.DistributedSampler(range(size), 3, 1)},
    "own": lambda size, generator: {"sampler": GlobalShuffle(size)},
    "batches": lambda size, generator: {"batch_sampler": [[0], [size - 1, 0, 0], [size // 2]]},
}


@st.composite
def arguments(draw):
    order, size = draw(st.sampled_from(list(ORDERS))), draw(st.sampled_from([1, 7, 40]))
    options = {"num_workers": draw(st.sampled_from([0, 2])), "collate_fn": draw(st.sampled_from([None, copy.copy]))}
    if order != "batches":
        options["batch_size"] = draw(st.sampled_from([None, 1, 3, 8]))
        options["drop_last"] = options["batch_size"] is not None and draw(st.booleans())
    if options["num_workers"]:
        options |= {"persistent_workers": draw(st.booleans()), "prefetch_factor": draw(st.sampled_from([None, 1, 3]))}
    has_generator = draw(st.booleans())

    def make(kind):
        generator = torch.Generator().manual_seed(5) if has_generator else None
        return kind(Of(size, tree), generator=generator, **options, **ORDERS[order](size, generator))

    return make


def epochs(loader, numbers, most=None):
    found = []
    for number in numbers:
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(number)
        found.append([described(batch) for _, batch in zip(range(most or 999), loader, strict=False)])
    return found


@settings(max_examples=40)
@given(arguments(), st.sampled_from([None, 2]))
def test_order_batches_and_use_of_generators_are_torchs(workers, make, most):
    def run(kind):
        torch.manual_seed(3)
        loader = make(kind)
        return len(loader), epochs(loader, range(2), most), torch.rand(1).item()

    assert run(DataLoader) == run(data.DataLoader)


@settings(max_examples=40)
@given(arguments(), st.integers(0, 12))
def test_resuming_gives_the_rest_of_the_epoch_and_the_next(workers, make, taken):
    def noisy():
        loader = make(DataLoader)
        loader.dataset.item = drawn
        return loader

    torch.manual_seed(3)
    loader = noisy()
    epochs(loader, [0])
    if hasattr(loader.sampler, "set_epoch"):
        loader.sampler.set_epoch(1)
    batches = iter(loader)
    for _ in range(min(taken, len(loader))):
        next(batches)
    state = json.loads(json.dumps(loader.state_dict()))
    expected = [[described(batch) for batch in batches], *epochs(loader, [2])]
    torch.manual_seed(99)
    resumed = noisy()
    resumed.load_state_dict(state)
    assert epochs(resumed, [1, 2]) == expected


def test_signature_is_torchs():
    ours, theirs = (inspect.signature(kind).parameters.values() for kind in (DataLoader, data.DataLoader))
    assert [(p.name, p.kind, p.default) for p in ours][:-1] == [(p.name, p.kind, p.default) for p in theirs]


def test_draws_follow_from_the_seed_epoch_rank_and_place(workers):
    def passes(seed, **options):
        torch.manual_seed(seed)
        loader = DataLoader(Of(12, drawn), **{"batch_size": 4} | options)
        return draws_in(loader), draws_in(loader)

    first, second = passes(0)
    assert passes(0, num_workers=2) == passes(0, num_workers=2, persistent_workers=True) == (first, second)
    assert sorted(passes(0, batch_size=5)[0]) == sorted(first)
    ranks = [passes(0, sampler=data.DistributedSampler(range(12), 2, rank)) for rank in range(2)]
    values = [*first, *second, *passes(1)[0], *draws_in(DataLoader(Of(12, drawn), 4))]
    values += [value for rank in ranks for each in rank for value in each]
    assert len(set(values)) == len(values)


def test_without_workers_the_programs_generators_and_objects_are_its_own():
    lock, seen = threading.Lock(), []
    batches = iter(DataLoader(Of(3, lambda index: seen.append((lock, data.get_worker_info())) or drawn(index))))
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    list(batches)
    assert (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == states
    assert seen == [(lock, None)] * 3


def test_resuming_loads_nothing_that_it_skips():
    loaded = []
    loader = DataLoader(Of(10, lambda index: loaded.append(index) or index), 2)
    next(batches := iter(loader)), next(batches)
    loader.load_state_dict(loader.state_dict())
    loaded.clear()
    list(loader)
    assert loaded == [4, 5, 6, 7, 8, 9]
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == 5


def test_state_that_does_not_fit_is_refused_or_warned_of():
    class Unsaved:
        def __iter__(self):
            return iter(random.SystemRandom().sample(range(99), 99))

    next(iter(loader := DataLoader(range(99), 20, sampler=Unsaved())))
    state = loader.state_dict()
    for other, words in [
        (DataLoader(range(98), 20), "length was 99 and is now 98"),
        (DataLoader(range(99), 3), "batch_size was 20 and is now 3"),
    ]:
        with pytest.raises(queuesvc.ConfigError, match=words):
            other.load_state_dict(state)
    with pytest.raises(queuesvc.ConfigError, match="not a state"):
        loader.load_state_dict({"position": 3})
    loader.load_state_dict(state)
    with pytest.warns(UserWarning, match="another order"):
        iter(loader)


def test_workers_are_set_up_as_torchs_and_shared_between_loaders(workers):
    def init(worker_id):
        data.get_worker_info().dataset.started = worker_id, torch.initial_seed()

    def item(index):
        time.sleep(0.02)
        info = data.get_worker_info()
        assert info.dataset.started == (info.id, info.seed)
        return info.id, info.num_workers, os.getpid()

    loaders = [DataLoader(Of(16, item), None, num_workers=2, worker_init_fn=init) for _ in range(2)]
    seen = {tuple(each) for pair in zip(*loaders, strict=True) for each in pair}
    assert sorted(each[:2] for each in seen) == [(0, 2), (1, 2)]
    assert len(psutil.Process().children()) == 1


def test_loaders_with_other_numbers_of_workers_take_the_cores_of_the_largest(workers):
    def item(index):
        began = time.monotonic()
        time.sleep(0.02)
        return began, time.monotonic(), data.get_worker_info().num_workers

    loaders = [DataLoader(Of(12, item), None, num_workers=count) for count in (1, 2)]
    spans = [each for pair in zip(*loaders, strict=True) for each in pair]
    assert [count for _, _, count in spans] == [1, 2] * 12
    assert max(sum(began <= moment < ended for began, ended, _ in spans) for moment, _, _ in spans) == 2


def test_getitems_collate_and_indices_of_any_kind_run_in_a_worker(workers):
    class Batched(Of):
        def __getitems__(self, indices):
            return [Boxed(sum(map(sum, indices)))] * len(indices)

    def collate(items):
        return items, os.getpid() != program, random.random()

    program = os.getpid()
    loader = DataLoader(Batched(4, None), batch_sampler=[[(1, 2), (3, 4)]] * 2, num_workers=2, collate_fn=collate)
    first, second = loader
    assert first[:2] == ([Boxed(10), Boxed(10)], True)
    assert first[2] != second[2]


@pytest.mark.parametrize(("persistent", "expected"), [(False, [1, 2]), (True, [1, 1])])
def test_a_change_between_epochs_is_seen_as_under_torch(workers, persistent, expected):
    dataset = data.TensorDataset(torch.zeros(4, 3))
    loader, seen = DataLoader(dataset, 4, num_workers=2, persistent_workers=persistent), []
    for _ in range(2):
        dataset.tensors[0].add_(1)
        seen.append(next(iter(loader))[0].max().item())
    assert seen == expected


def test_a_module_that_is_reloaded_is_reloaded_for_workers_too(workers, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "edited_items.py").touch()
    module = importlib.import_module(file.stem)
    for value in (1, 22):
        file.write_text(f"def item(index): return {value}")
        importlib.reload(module)
        assert list(DataLoader(Of(4, module.item), None, num_workers=2)) == [value] * 4


def test_large_batches_that_are_kept_never_change(workers):
    dataset = Of(200, lambda index: (torch.full((3, 200, 200), float(index)), index))
    kept = [batch for number, batch in enumerate(DataLoader(dataset, 3, num_workers=2)) if number % 5]
    assert len(kept) == 53
    assert all((images == labels[:, None, None, None]).all() for images, labels in kept)


class Picky(Exception):
    def __init__(self, code, reason):
        super().__init__(reason)
        self.code = code


@pytest.mark.parametrize("error", [KeyError("a"), Picky(4, "why"), FileNotFoundError(2, "gone")], ids=repr)
@pytest.mark.parametrize("count", [0, 2])
def test_exception_has_its_type_traceback_and_index_and_the_loop_can_go_on(workers, error, count):
    kind, arguments = type(error), (4, "why") if isinstance(error, Picky) else error.args

    def failing_item(index):
        if index == 3:
            raise kind(*arguments)
        return index

    batches = iter(DataLoader(Of(6, failing_item), 2, num_workers=count))
    next(batches)
    with pytest.raises(kind, match="loading index 3") as caught:
        next(batches)
    assert not count or "in failing_item\n" in str(caught.value)
    assert vars(caught.value).get("code") == vars(error).get("code")
    assert next(batches).tolist() == [4, 5]


def test_workers_keep_no_copy_of_a_tensor_that_moves_to_shared_memory_after_their_start(workers):
    dataset = data.TensorDataset(torch.ones(2, 32 << 20, dtype=torch.uint8))
    batches, (daemon,) = iter(DataLoader(range(40), 4, num_workers=2)), psutil.Process().children()
    assert [images.min().item() for (images,) in DataLoader(dataset, num_workers=2)] == [1, 1]
    assert daemon.is_running() != dataset.tensors[0].is_shared()
    assert torch.cat(list(batches)).tolist() == list(range(40))


def test_failures_of_init_collation_and_sending_back_are_raised(workers):
    for options, kind, words in [
        ({"worker_init_fn": lambda worker_id: 1 / 0}, ZeroDivisionError, "lambda"),
        ({}, RuntimeError, r"(?s)equal size.*collating the indices \[0, 1\]"),
        ({"collate_fn": lambda items: threading.Lock()}, TypeError, "cannot pickle"),
    ]:
        with pytest.raises(kind, match=words):
            list(DataLoader(Of(2, torch.zeros), 2, num_workers=2, **options))


def test_dataset_that_cannot_be_sent_names_the_attribute():
    dataset = Of(2, int)
    dataset.cache = {"guard": threading.Lock()}
    with pytest.raises(queuesvc.ConfigError, match=r"dataset.dataset.cache\['guard'\] cannot.*num_workers=0"):
        iter(DataLoader(data.Subset(dataset, [0]), num_workers=1))


def test_iterable_dataset_goes_to_torch_with_one_warning():
    class Endless(data.IterableDataset):
        def __iter__(self):
            return iter(range(4))

    with pytest.warns(UserWarning, match="IterableDataset") as warned:
        loader = DataLoader(Endless(), 2)
        assert [batch.tolist() for _ in range(2) for batch in loader] == [[0, 1], [2, 3]] * 2
    assert len(warned) == 1
    assert "torch's own" in loader.explain()


def test_loader_can_be_pickled_and_copied_after_use(workers):
    loader = DataLoader(range(4), 2, num_workers=2)
    batches = described(list(loader))
    assert described(list(pickle.loads(pickle.dumps(loader)))) == described(list(copy.deepcopy(loader))) == batches


def test_killed_worker_or_daemon_changes_no_byte(workers):
    def slow(index):
        time.sleep(0.01)
        return *drawn(index), os.getpid()

    def run(**options):
        return DataLoader(Of(60, slow), 3, generator=torch.Generator().manual_seed(0), **options)

    found = []
    for number, batch in enumerate(run(num_workers=2)):
        found.append(batch[:-1])
        if number in (2, 12):
            worker = psutil.Process(batch[-1][0].item())
            (worker if number == 2 else worker.parent()).send_signal(signal.SIGKILL)
    assert described(found) == described([batch[:-1] for batch in run()])


def test_timeout_counts_only_work_and_ends_the_worker_that_hangs(workers):
    batches = iter(DataLoader(Of(2, lambda index: time.sleep(600 * index) or index), num_workers=2, timeout=1))
    assert next(batches).item() == 0
    with pytest.raises(RuntimeError, match="timed out after 1 seconds"):
        next(batches)
    assert not psutil.Process().children()
