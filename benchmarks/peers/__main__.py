"""Measures one peer, under its own Python: `python -m benchmarks.peers PEER WORKLOAD FOLDER SECONDS`."""

import importlib
import json
import sys
from pathlib import Path

from benchmarks import meter
from benchmarks.peers import PEERS

if __name__ == "__main__":
    name, workload, folder, seconds = sys.argv[1:]
    peer = PEERS[name]
    module = importlib.import_module(f"benchmarks.peers.{peer.other_modules.get(workload, peer.module)}")
    batch_sizes = module.batch_sizes(workload, Path(folder), peer.variant)
    figures = meter.measure(batch_sizes, float(seconds), lambda: {"trainer": meter.family()})
    print("figures", json.dumps(figures), flush=True)
