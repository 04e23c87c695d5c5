"""The datasets that a child has attached, which change when the daemon reloads."""

import gc
import importlib
import os
import sys
import weakref

from queuesvc._base.limits import Limits
from queuesvc._sources import attach
from queuesvc._sources.base import Handle, Source
from queuesvc._wire import children as wire
from queuesvc_workers.runtime.program import Inbox


class Sources(dict[int, Source]):
    """By the daemon's number for each."""

    def __init__(self, setup: wire.Setup) -> None:
        super().__init__()
        self._limits, self._cache_fd = Limits(**setup.limits), setup.cache_fd
        for number, params in enumerate(setup.datasets):
            if params is not None:
                self._attach(number, Handle.of(params))

    def apply(self, message: wire.Update, inbox: Inbox) -> None:
        match message:
            case wire.Attach():
                theirs = Handle(message.params, tuple(message.fds))
                self._attach(message.dataset, theirs.renumbered(inbox.take_fds(len(message.fds))))
            case wire.Detach():
                del self[message.dataset]
            case wire.ExtendPath():
                sys.path += [folder for folder in message.path if folder not in sys.path]
                importlib.invalidate_caches()
            case wire.RenewCache() if self._cache_fd is not None:
                (fd,) = inbox.take_fds(1)
                os.dup2(fd, self._cache_fd, inheritable=False)
                os.close(fd)

    def _attach(self, number: int, handle: Handle) -> None:
        source = self[number] = attach(handle.params, self._limits)
        # Not when it is detached: a thread may still be reading, and must not find another file under its descriptor.
        weakref.finalize(source, handle.close).atexit = False


def collect_garbage(after: wire.Update) -> None:
    """Free a detached dataset that is part of a cycle, also if it is among the objects frozen at the start."""
    if isinstance(after, wire.Detach):
        gc.unfreeze()
        gc.collect()
        gc.freeze()
