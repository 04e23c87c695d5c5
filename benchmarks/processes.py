"""Starts the programs that are measured, each in a process group of its own, and leaves none behind."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
WITHOUT_NETWORK = ("unshare", "--map-root-user", "--net")
"""Put before a command, it runs that in a network namespace of its own, which has nothing but loopback."""
_STOP_TIMEOUT_S = 10
_LOG_LINES = 15


class BenchmarkError(Exception):
    """Something could not be measured."""


def build_shim(source: Path, folder: Path) -> Path:
    """Compile a C file to a library for LD_PRELOAD."""
    library, compiler = folder / f"{source.stem}.so", os.environ.get("CC", "cc")
    try:
        subprocess.run([compiler, "-O2", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchmarkError(f"{source.name} needs a C compiler (set CC): {error}") from None
    return library


class Program:
    """A child process with a line protocol on its standard streams. What it logs is shown only if it fails."""

    def __init__(self, *command: object, env: Mapping[str, str] | None = None) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=REPO,
            env={**os.environ, **(env or {})},
            process_group=0,
        )
        self.pid = self._process.pid

    def expect(self, word: str, timeout_s: float = 900) -> str:
        """Wait for a line that starts with `word`, and return the rest of it."""
        assert self._process.stdout is not None
        watchdog = threading.Timer(timeout_s, self._signal_all, [signal.SIGKILL])
        watchdog.start()
        try:
            for line in self._process.stdout:
                if line.startswith(word):
                    return line.removeprefix(word).strip()
            late = watchdog.finished.is_set()
        finally:
            watchdog.cancel()
        self._log.seek(0)
        log = "".join(self._log.readlines()[-_LOG_LINES:]).strip()
        raise BenchmarkError(f"no answer in {timeout_s:g} s" if late else log or "it ended without a word")

    def release(self) -> None:
        """Let a program that waits for a line go on."""
        assert self._process.stdin is not None
        print(file=self._process.stdin, flush=True)

    def _signal_all(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        with self._log, self._process:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_TIMEOUT_S)
            self._signal_all(signal.SIGKILL)


@dataclass(frozen=True)
class Daemon:
    address: str
    pid: int
    ready_s: float


@contextlib.contextmanager
def daemon(
    source: Path, *, env: Mapping[str, str] | None = None, ipc: bool = False, **options: object
) -> Iterator[Daemon]:
    """`queuesvc serve` on TCP, or a socket file. Unless `cache_dir` names one, its cache folder is new and empty."""
    with tempfile.TemporaryDirectory(prefix="queuesvc-bench-") as folder:
        options = {"bind": f"ipc://{folder}/socket" if ipc else "tcp://127.0.0.1:0", "cache_dir": folder, **options}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        start = time.perf_counter()
        with Program(Path(sys.executable).with_name("queuesvc"), "serve", source, *flags, env=env) as program:
            address = program.expect("ready")
            yield Daemon(address, program.pid, time.perf_counter() - start)
