"""A daemon, and the things that the soak does to it."""

import contextlib
import random
import signal
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks import processes
from benchmarks.relay import Relay


class Chaos:
    def __init__(self, data: Path, cache_dir: Path, seed: int) -> None:
        self.faults: Counter[str] = Counter()
        self.seen: set[psutil.Process] = set()
        """Every process that the daemons have had."""
        self._options = {"workers": 2, "size": 64, "memory": "48MB", "cache": "2MB", "cache_dir": cache_dir}
        self._data, self._rng = data, random.Random(seed)
        self._running = contextlib.ExitStack()
        self._start("tcp://127.0.0.1:0")
        self.relay = Relay(self.address)

    def strike(self, may_kill_daemon: bool) -> None:
        """Do the fault that has been done least, or any of those."""
        faults = {
            "workers killed": lambda: self._signal("preprocess", signal.SIGKILL),
            "workers stopped": lambda: self._signal("preprocess", signal.SIGSTOP),
            "producers killed": lambda: self._signal("index_producer", signal.SIGKILL),
            "producers stopped": lambda: self._signal("index_producer", signal.SIGSTOP),
            "daemons stopped for a while": self._pause_daemon,
            "connections cut in a reply": lambda: self.relay.cut(self._rng.randrange(1, 300_000)),
            "connections cut in a request": lambda: self.relay.cut(self._rng.randrange(1, 60), requests=True),
            **({"daemons killed": self._kill_daemon} if may_kill_daemon else {}),
        }
        name = min(faults, key=lambda name: self.faults[name] + self._rng.uniform(0, 1.5))
        self.faults[name] += bool(faults[name]())

    def children(self) -> list[psutil.Process]:
        children = self.daemon.children()
        self.seen.update(children)
        return children

    def close(self) -> None:
        self.children()
        self.relay.close()
        self._running.close()

    def _start(self, bind: str) -> None:
        started = self._running.enter_context(processes.daemon(self._data, env={}, bind=bind, **self._options))
        self.address, self.daemon = started.address, psutil.Process(started.pid)
        self.seen.add(self.daemon)

    def _signal(self, program: str, number: int) -> bool:
        with contextlib.suppress(psutil.Error, IndexError):
            self._rng.choice([child for child in self.children() if program in str(child.cmdline())]).send_signal(
                number
            )
            return True
        return False

    def _pause_daemon(self) -> bool:
        self.daemon.suspend()
        time.sleep(self._rng.uniform(0.1, 1.0))
        self.daemon.resume()
        return True

    def _kill_daemon(self) -> bool:
        self.children()
        self.daemon.kill()
        self._running.close()
        self._start(self.address)
        return True
