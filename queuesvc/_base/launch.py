"""How queuesvc starts and ends its own programs, always with the parent's `sys.path`."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

from queuesvc._base import forking, output


def start_module(
    module: str, *arguments: str, environment: dict[str, str] | None = None, fork: bool = False, **options: Any
) -> subprocess.Popen[bytes]:
    """Run `python -P -m module` in a session of its own, so that a Ctrl-C reaches only its parent.

    With `fork` it is a fork of this process, and what it starts here are forks of it.
    """
    options.setdefault("stderr", output.child_output_fd())
    variables = dict(os.environ) if environment is None else environment
    if fork or forking.is_fork_server:
        return forking.fork_module(module, arguments, variables, serves=fork, start_new_session=True, **options)
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, env=variables | {"PYTHONPATH": path}, start_new_session=True, **options)


def signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    """Signal a process from `start_module`, and whatever it started, unless it has been reaped."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)


def stop(processes: Sequence[subprocess.Popen[bytes]], asked_s: float, terminated_s: float) -> None:
    """Wait for processes that have been asked to end, then send SIGTERM, then SIGKILL, and reap them."""
    for number, timeout_s in ((0, asked_s), (signal.SIGTERM, terminated_s), (signal.SIGKILL, 5.0)):
        deadline = time.monotonic() + timeout_s
        if number:
            for process in processes:
                signal_group(process, number)
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))


def how_it_ended(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-returncode, f'signal {-returncode}')}"
