"""One child process, as the daemon sees it."""

import dataclasses
import mmap
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence

from queuesvc._base import launch, system
from queuesvc._daemon.scheduler import restart
from queuesvc._wire import children as wire
from queuesvc._wire.channel import Channel
from queuesvc._wire.transport import TOKEN_VARIABLE

# Each worker is one core's worth of work: libraries must not start a thread for every core in each of them.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "TOKIO_WORKER_THREADS"), "1"
)
# The user's Python may take its order from a set of strings, which must then be the same in every worker.
_SAME_HASHES = {"PYTHONHASHSEED": "0"}


class Child:
    def __init__(self, name: str, module: str, setup: wire.Setup, fds: Sequence[int]) -> None:
        self.name = name
        self.ready = False
        self.jobs: set[int] = set()
        """The jobs that it has been told about."""
        self.ending: restart.Exit | None = None
        """Set once it has been killed, until it is reaped."""
        self._stopped, self._stuck = restart.StallTimer(), restart.StallTimer()
        inherited = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
        ours, theirs = socket.socketpair()
        status_fd = system.shared_file("status", wire.STATUS_BYTES)
        try:
            self._status = memoryview(mmap.mmap(status_fd, wire.STATUS_BYTES)).cast("q")
            self.process = launch.start_module(
                module,
                str(theirs.fileno()),
                environment=_ONE_THREAD | inherited | _SAME_HASHES,
                pass_fds=(theirs.fileno(), status_fd, *fds),
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,  # Standard output carries the `ready` line and nothing else.
            )
        finally:
            theirs.close()
            os.close(status_fd)
        ours.setblocking(False)
        self.fd = ours.fileno()
        self.channel = Channel(ours, wire.TO_CHILD, wire.FROM_CHILD)
        self.channel.send(dataclasses.replace(setup, status_fd=status_fd))

    def trouble(self, now: float, owes_answer: bool, sample_timeout_s: float) -> restart.Exit | None:
        """Why the child should be replaced, if it should."""
        if self.process.poll() is not None:
            return restart.Exit("")
        if self._stopped.still_s(system.is_stopped(self.process.pid) or None, now) > restart.STOPPED_S:
            return restart.Exit("was stopped by a signal", stopped=True)
        preparing = not self.ready or self._status[wire.STATUS_PHASE] == wire.PREPARING
        patience_s = max(sample_timeout_s, restart.PREPARING_S) if preparing else sample_timeout_s
        activity = (self.ready, self._status.tobytes()) if owes_answer or not self.ready else None
        if self._stuck.still_s(activity, now) > patience_s and not system.is_stopped(self.process.pid):
            return restart.Exit(f"made no progress for {patience_s:g} s", hung=True)
        return None

    def kill(self, ending: restart.Exit) -> None:
        """A `exit` that does not say how is completed from the exit status."""
        self.ending = ending
        launch.signal_group(self.process, signal.SIGKILL)
        self.channel.connection.close()

    def reap(self) -> restart.Exit | None:
        """The whole story, once the process is gone and can write nothing more."""
        if self.ending is None or (code := self.process.poll()) is None:
            return None
        phase = self._status[wire.STATUS_PHASE]
        return dataclasses.replace(
            self.ending,
            how=self.ending.how or launch.how_it_ended(code),
            chunk=None if phase == wire.IDLE else self._status[wire.STATUS_CHUNK],
            record=self._status[wire.STATUS_RECORD] if phase in (wire.READING, wire.COMPUTING) else restart.NO_RECORD,
            reading=phase == wire.READING,
            from_outside=not self.ending.how and code in (-signal.SIGKILL, -signal.SIGTERM),
        )
