"""PyTorch for the tests that need it. Importing this skips a test module where it is absent, or fails it in CI."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from support import missing

try:
    import torch
except ModuleNotFoundError:
    try:
        missing("PyTorch")
    except pytest.skip.Exception as skipped:
        skipped.allow_module_level = True
        raise

from queuesvc.torch import Batch, DataLoader, Loader

__all__ = ["Batch", "DataLoader", "Loader", "described", "free_port", "loopback_only", "same", "torch", "torchrun"]


def same(batches, others):
    """Whether two lists of batches are equal, bit for bit."""

    def content(batch):
        return [(str(array.dtype), array.shape, array.tobytes()) for array in map(np.asarray, batch)]

    return list(map(content, batches)) == list(map(content, others))


def described(value):
    """A tree as something that is equal only for the same structure, types and values."""
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.shape, value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tolist()
    if hasattr(value, "getbands"):
        return value.mode, value.size, value.getpalette(), value.tobytes()
    if isinstance(value, dict):
        return type(value), [(key, described(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [described(each) for each in value]
    return type(value), value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def loopback_only():
    """An environment in which ranks meet on loopback, and compute on one thread each."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": loopback}
    return os.environ | meeting | {"OMP_NUM_THREADS": "1"}


def torchrun(ranks, script, *arguments, status=0):
    """Run a script on some ranks, and give what it printed."""
    environment = loopback_only()
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={environment['MASTER_PORT']}"]
    command = [*launcher, *meeting, *map(str, (script, *arguments))]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == status, result.stderr
    return result.stdout
