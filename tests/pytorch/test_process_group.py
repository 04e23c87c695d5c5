import json
import subprocess
import sys

from support.pytorch import loopback_only

PROGRAM = """
import json, sys
import torch.distributed as dist
import torch.multiprocessing as mp
from queuesvc.torch import Loader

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
    command = [sys.executable, "-c", PROGRAM, address]
    result = subprocess.run(command, capture_output=True, text=True, env=loopback_only())
    assert result.returncode == 0, result.stderr
    ranks = json.loads(result.stdout)
    assert [(length, [len(batch[0]) for batch in batches]) for length, batches in ranks] == [(3, [3, 3, 1])] * 3
    rows = [row for _, batches in ranks for batch in batches for row in zip(*batch, strict=True)]
    assert sorted((index, label) for index, valid, label in rows if valid) == [(n, n // 7) for n in range(19)]
    assert [label for _, valid, label in rows if not valid] == [-100, -100]
