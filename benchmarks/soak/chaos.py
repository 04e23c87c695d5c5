"""A daemon, and the things that the soak does to it."""

import contextlib
import random
import signal
import time
from collections import Counter
from pathlib import Path

import psutil

import queuesvc
from benchmarks import processes
from benchmarks.relay import Relay
from benchmarks.soak.stall import Stall

_SAMPLE_TIMEOUT_S = 2
_STALL_S = 4 * _SAMPLE_TIMEOUT_S  # Long enough to hang two workers on one record.
_CACHE = "64MB"  # It holds every picture, so most of the soak runs on a warm cache.


class Chaos:
    def __init__(self, data: Path, scratch: Path, seed: int) -> None:
        self.faults: Counter[str] = Counter()
        self.cache_hits = 0
        self.seen: set[psutil.Process] = set()
        """Every process that the daemons have had."""
        self._options = {
            "workers": 2,
            "size": 64,
            "memory": "48MB",
            "cache": _CACHE,
            "cache_dir": scratch / "cache",
            "sample_timeout_s": _SAMPLE_TIMEOUT_S,
        }
        self._stall = Stall(data, scratch)
        self._data, self._rng = data, random.Random(seed)
        self._running = contextlib.ExitStack()
        self._start("tcp://127.0.0.1:0")
        self.relay = Relay(self.address)

    def disturb(self, may_kill_daemon: bool) -> None:
        """Do the fault that has been done least, or any of those."""
        faults = {
            "workers killed": lambda: self._signal("preprocess", signal.SIGKILL),
            "workers stopped": lambda: self._signal("preprocess", signal.SIGSTOP),
            "producers killed": lambda: self._signal("index_producer", signal.SIGKILL),
            "producers stopped": lambda: self._signal("index_producer", signal.SIGSTOP),
            "daemons stopped for a while": self._pause_daemon,
            "connections cut in a reply": lambda: self.relay.cut(self._rng.randrange(1, 300_000)),
            "connections cut in a request": lambda: self.relay.cut(self._rng.randrange(1, 60), requests=True),
            "storage stalls": self._stall_storage,
            **({"daemons killed": self._kill_daemon} if may_kill_daemon else {}),
        }
        # A stall takes as long as all the other faults together, so it comes a third as often.
        weights = {"storage stalls": 3}
        name = min(faults, key=lambda name: self.faults[name] * weights.get(name, 1) + self._rng.uniform(0, 0.99))
        if may_kill_daemon and not self.faults["daemons killed"]:
            name = "daemons killed"  # Or one stall could use up the time for it in a short run.
        self.faults[name] += bool(faults[name]())

    def children(self) -> list[psutil.Process]:
        children = self.daemon.children()
        self.seen.update(children)
        return children

    def note_cache_hits(self) -> None:
        with queuesvc.connect(self.address) as client:
            self.cache_hits = max(self.cache_hits, client.status()["cache"]["cache_hits"])

    def close(self) -> None:
        self.children()
        self.relay.close()
        self._running.close()

    def _start(self, bind: str) -> None:
        started = self._running.enter_context(
            processes.daemon(self._data, env=self._stall.env, bind=bind, **self._options)
        )
        self.address, self.daemon = started.address, psutil.Process(started.pid)
        self.seen.add(self.daemon)

    def _signal(self, program: str, number: int) -> bool:
        with contextlib.suppress(psutil.Error, IndexError):
            candidates = [child for child in self.children() if program in str(child.cmdline())]
            self._rng.choice(candidates).send_signal(number)
            return True
        return False

    def _pause_daemon(self) -> bool:
        self.daemon.suspend()
        time.sleep(self._rng.uniform(0.1, 1.0))
        self.daemon.resume()
        return True

    def _stall_storage(self) -> bool:
        with self._stall.stalled():
            time.sleep(_STALL_S)
        return True

    def _kill_daemon(self) -> bool:
        self.note_cache_hits()
        self.children()
        self.daemon.kill()
        self._running.close()
        self._start(self.address)
        return True
