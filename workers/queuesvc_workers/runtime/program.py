"""What the producer and the workers have in common: how they start, listen and end."""

import faulthandler
import gc
import mmap
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from queuesvc._base import system
from queuesvc._base.errors import Error
from queuesvc._base.logs import start_logging
from queuesvc._wire import children as wire
from queuesvc._wire.channel import Channel, parent_channel

_NO_CHUNK = 0


class ChunkCancelled(BaseException):
    """Not an `Exception`, so that nothing takes it for a record's fault."""


class WorkerStatus:
    """Where a child says what it is doing, so that the daemon can name the cause of a crash or a hang."""

    def __init__(self, fd: int) -> None:
        self._cells = memoryview(mmap.mmap(fd, wire.STATUS_BYTES)).cast("q")

    def begin(self, chunk: int) -> None:
        self._cells[wire.STATUS_CHUNK] = chunk

    def show(self, phase: int, record: int = -1) -> None:
        """Call it before each record. Raises `ChunkCancelled` if nobody wants the rest of the chunk."""
        cells = self._cells
        cells[wire.STATUS_RECORD] = record
        cells[wire.STATUS_PHASE] = phase
        cells[wire.STATUS_UPDATES] += 1
        if cells[wire.STATUS_CANCELLED] == cells[wire.STATUS_CHUNK] != _NO_CHUNK:
            raise ChunkCancelled

    def replying(self) -> None:
        """A crash from here on counts against the chunk and no record, so that it too is not tried for ever."""
        self._cells[wire.STATUS_RECORD] = -1
        self._cells[wire.STATUS_PHASE] = wire.COMPUTING

    def end(self) -> None:
        self.begin(_NO_CHUNK)
        self.show(wire.IDLE)


class Inbox:
    """The daemon's messages that have not been dealt with yet."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.waiting: deque[Any] = deque()

    def poll(self) -> None:
        """Take in what has arrived, without waiting."""
        self.waiting.extend(self._channel.receive())

    def take(self) -> Any:
        while not self.waiting:
            self.waiting.extend(self._channel.receive(wait=True))
        return self.waiting.popleft()

    def take_fds(self, count: int) -> list[int]:
        """Those that came with the message that was taken last."""
        return self._channel.take_fds(count)


class Role(Protocol):
    """What differs between the programs."""

    def ready(self) -> wire.Ready: ...

    def answer(self, message: Any) -> Any:
        """The reply to a message of the daemon, or None."""

    def rest(self) -> None:
        """Drop whatever was read ahead, before it goes stale."""


def describe(error: BaseException) -> str:
    """Our own errors speak for themselves. Anything else comes with its traceback."""
    return str(error) if isinstance(error, Error) else "".join(traceback.format_exception(error)).rstrip()


def run_program(make_role: Callable[[wire.Setup, WorkerStatus, Inbox], Role]) -> NoReturn:
    """Serve the daemon over the socket that the command line names, until the daemon closes it."""
    system.die_with_parent()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    faulthandler.enable()
    channel = parent_channel(wire.FROM_CHILD, wire.TO_CHILD)
    inbox, role = Inbox(channel), None
    try:
        setup = inbox.take()
        if os.getppid() != setup.parent:
            raise EOFError
        sys.path += setup.path
        start_logging(setup.log_format, setup.log_level)
        status = WorkerStatus(setup.status_fd)
        role = make_role(setup, status, inbox)
        gc.freeze()  # Or every full collection would walk all of Numba.
        channel.send(role.ready())
        _serve(role, status, inbox, channel)
    except EOFError:
        pass  # The daemon has gone, and a child holds nothing worth saving.
    except Exception as error:
        if role is not None:
            raise
        channel.send(wire.Failed(describe(error)))
    sys.stdout.flush()
    # A thread that is stuck in a read must not hold up the exit.
    os._exit(0)


def _serve(role: Role, status: WorkerStatus, inbox: Inbox, channel: Channel) -> None:
    while True:
        if not inbox.waiting and not channel.wait(timeout_s=0.25):
            role.rest()
        message = inbox.take()
        try:
            reply = role.answer(message)
        except ChunkCancelled:
            role.rest()
            reply = wire.Cancelled()
        except Exception as error:
            if isinstance(message, wire.Update):
                raise  # The daemon expects no reply. The next child gets the same from its `Setup`.
            reply = wire.Failed(describe(error))
        status.replying()
        if reply is not None:
            channel.send(reply)
        status.end()
