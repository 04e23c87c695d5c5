"""Runs one of queuesvc's programs in a fork of this process, which spares it the imports that have been done here.

Linux only. The fork never returns into its parent's code, and runs none of that code's destructors or exit handlers.
"""

import atexit
import contextlib
import functools
import gc
import multiprocessing.util
import os
import re
import runpy
import signal
import subprocess
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

# Whoever is at the other end of a pipe or a socket may wait for it to close. Our own nameless files are large.
_NOT_INHERITED = re.compile(r"(pipe|socket):.*|.*[/:]queuesvc-[^/]* \(deleted\)")

is_fork_server = False
"""Whether this process was forked in order to fork its own children in turn."""


def fork_module(
    module: str, arguments: Sequence[str], environment: dict[str, str], serves: bool, **options: Any
) -> subprocess.Popen[bytes]:
    """As `Popen` of `python -m module` with those `options`. `serves` becomes its `is_fork_server`."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()  # Or the child might write the same text again.
    run = functools.partial(_run, [module, *arguments], environment, options.get("pass_fds", ()), serves)
    # `run` takes the place of the exec. `Popen` returns once the pipe on which it waits for that has been released.
    return subprocess.Popen([sys.executable], preexec_fn=run, restore_signals=False, **options)


def _run(argv: list[str], environment: dict[str, str], kept_fds: Sequence[int], serves: bool) -> NoReturn:
    global is_fork_server
    inherited = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__  # noqa: F841 (dropping one would flush it)
    try:
        gc.freeze()  # A collection would write to every inherited object, and so copy its page.
        gc.enable()
        atexit._clear()
        is_fork_server, sys.argv = serves, argv
        _reset_signals()
        _release_descriptors(kept_fds)
        for name, fd in (("stdout", 1), ("stderr", 2)):
            stream = open(fd, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
            vars(sys).update({name: stream, f"__{name}__": stream})
        _set_environment(environment)
        multiprocessing.util._run_after_forkers()  # type: ignore[attr-defined]  # so that proxies connect anew
        try:
            runpy.run_module(argv[0], run_name="__main__")
        finally:
            atexit._run_exitfuncs()  # Its own, one of which writes the end of the log.
        os._exit(0)
    except SystemExit as stop:
        os._exit(stop.code if isinstance(stop.code, int) else int(stop.code is not None))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _reset_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


def _release_descriptors(kept: Sequence[int]) -> None:
    """Their numbers stay taken, since inherited objects still hold them and could close a later file."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, *kept}:
        with contextlib.suppress(FileNotFoundError):  # That of the listing itself.
            if _NOT_INHERITED.fullmatch(os.readlink(f"/proc/self/fd/{fd}")):
                os.dup2(null, fd, inheritable=False)
    os.close(null)


def _set_environment(environment: dict[str, str]) -> None:
    for name in {*os.environ, *environment}:
        if name == "NUMBA_NUM_THREADS" and "numba" in sys.modules:
            continue  # Once its threads have started, Numba refuses to compile under another value.
        if name in environment:
            os.environ[name] = environment[name]
        else:
            del os.environ[name]
