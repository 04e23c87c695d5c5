"""One child process, as the daemon sees it."""

import dataclasses
import mmap
import signal
from collections.abc import Sequence

from queuesvc._base import launch, system
from queuesvc._daemon.io_wait import waits_for_io
from queuesvc._daemon.scheduler import restart
from queuesvc._wire import children as wire
from queuesvc._wire.channel import start_child


class Child:
    def __init__(self, name: str, module: str, setup: wire.Setup, fds: Sequence[int]) -> None:
        self.name = name
        self.ready = False
        self.jobs: set[int] = set()
        """The jobs that it has been told about."""
        self.ending: restart.Exit | None = None
        """Set once it has been killed."""
        self.start_error: str | None = None
        self._stopped, self._stuck, self._dying = restart.StallTimer(), restart.StallTimer(), restart.StallTimer()
        with open(system.shared_file("status", wire.STATUS_BYTES), "rb") as status_file:
            status_fd = status_file.fileno()
            self._status = memoryview(mmap.mmap(status_fd, wire.STATUS_BYTES)).cast("q")
            self.process, self.channel = start_child(module, wire.TO_CHILD, wire.FROM_CHILD, (status_fd, *fds))
        self.channel.connection.setblocking(False)
        self.fd = self.channel.connection.fileno()
        self.channel.send(dataclasses.replace(setup, status_fd=status_fd))

    @property
    def is_preparing(self) -> bool:
        return not self.ready or self._status[wire.STATUS_PHASE] == wire.PREPARING

    def cancel(self, chunk: int) -> None:
        """Have it drop this chunk at its next record."""
        self._status[wire.STATUS_CANCELLED] = chunk

    def reason_to_replace(self, now: float, is_busy: bool, sample_timeout_s: float) -> restart.Exit | None:
        """`is_busy` means that it has been asked for something."""
        pid = self.process.pid
        if self.process.poll() is not None:
            return restart.Exit()
        is_stopped = system.is_stopped(pid)
        if self._stopped.unchanged_s(is_stopped or None, now) > restart.STOPPED_S:
            return restart.Exit("was stopped by a signal", stopped=True)
        timeout_s = max(sample_timeout_s, restart.PREPARING_S) if self.is_preparing else sample_timeout_s
        progress = (self.ready, self._status[wire.STATUS_UPDATES]) if is_busy or not self.ready else None
        if self._stuck.unchanged_s(progress, now) > timeout_s and not is_stopped:
            # Page faults on mapped files, and the user's own code, do I/O in any phase.
            is_storage = self._status[wire.STATUS_PHASE] == wire.READING or waits_for_io(pid)
            return restart.Exit(f"made no progress for {timeout_s:g} s", hung=True, waited_for_storage=is_storage)
        return None

    def kill(self, ending: restart.Exit) -> None:
        """An `ending` that does not say how is completed from the exit status."""
        self.ending = ending
        launch.signal_group(self.process, signal.SIGKILL)
        self.channel.close()

    def reap(self, now: float) -> restart.Exit | None:
        """How a killed child ended: once it is gone, or is seen to be blocked in I/O that SIGKILL cannot interrupt."""
        if (ending := self.ending) is None:
            return None
        if (code := self.process.poll()) is None:
            if self._dying.unchanged_s(True, now) < restart.DYING_S or not waits_for_io(self.process.pid):
                return None
            ending = dataclasses.replace(ending, how=ending.how or "was killed", unreaped_pid=self.process.pid)
        elif not ending.how:
            ending = dataclasses.replace(
                ending,
                how=launch.how_it_ended(code),
                from_outside=code in (-signal.SIGKILL, -signal.SIGTERM),
                waited_for_storage=code == -signal.SIGBUS,  # A page of a mapped file could not be read.
            )
        phase = self._status[wire.STATUS_PHASE]
        return dataclasses.replace(
            ending,
            chunk=None if phase == wire.IDLE else self._status[wire.STATUS_CHUNK],
            record=self._status[wire.STATUS_RECORD] if phase in (wire.READING, wire.COMPUTING) else restart.NO_RECORD,
        )
