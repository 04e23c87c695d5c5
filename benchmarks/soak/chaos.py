"""A daemon, and the things that the soak does to it."""

import contextlib
import json
import random
import shutil
import signal
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

import queuesvc
from benchmarks import processes
from benchmarks.relay import Relay
from benchmarks.soak.stall import Stall

_SAMPLE_TIMEOUT_S = 2
_STALL_S = 4 * _SAMPLE_TIMEOUT_S  # Long enough to hang two workers on one record.
_CACHE = "64MB"  # It holds every picture, so most of the soak runs on a warm cache.


class Chaos:
    def __init__(self, datasets: dict[str, Path], scratch: Path, seed: int) -> None:
        """`datasets` are those that the trainers read, and lie in one folder."""
        self.faults: Counter[str] = Counter()
        self.cache_hits = 0
        self.reloads = 0
        """Those that the daemons have put in place."""
        self.seen: set[psutil.Process] = set()
        """Every process that the daemons have had."""
        self._options: dict[str, Any] = {
            "workers": 2,
            "size": 64,
            "memory": "48MB",
            "cache": _CACHE,
            "cache_dir": scratch / "cache",
            "sample_timeout_s": _SAMPLE_TIMEOUT_S,
        }
        self._datasets, self._data, self._rng = datasets, datasets["train"], random.Random(seed)
        self._stall = Stall(self._data.parent, scratch)
        self._config, self._growing = scratch / "soak.toml", scratch / "growing"
        self._growing.mkdir()
        self._grow()
        self._running = contextlib.ExitStack()
        self._start("tcp://127.0.0.1:0")
        self.relay = Relay(self.address)

    def disturb(self, may_kill_daemon: bool) -> bool:
        """Do the fault that has been done least, or any of those. Returns whether each has now been done."""
        faults = {
            "workers killed": lambda: self._signal("preprocess", signal.SIGKILL),
            "workers stopped": lambda: self._signal("preprocess", signal.SIGSTOP),
            "producers killed": lambda: self._signal("index_producer", signal.SIGKILL),
            "producers stopped": lambda: self._signal("index_producer", signal.SIGSTOP),
            "daemons stopped for a while": self._pause_daemon,
            "connections cut in a reply": lambda: self.relay.cut(self._rng.randrange(1, 300_000)),
            "connections cut in a request": lambda: self.relay.cut(self._rng.randrange(1, 60), requests=True),
            "storage stalls": self._stall_storage,
            "reloads": self._reload,
            "reloads of a wrong file": self._reload_wrong_file,
            **({"daemons killed": self._kill_daemon} if may_kill_daemon else {}),
        }
        # A stall takes as long as all the other faults together, so it comes a third as often.
        weights = {"storage stalls": 3}
        name = min(faults, key=lambda name: self.faults[name] * weights.get(name, 1) + self._rng.uniform(0, 0.99))
        if may_kill_daemon and not self.faults["daemons killed"]:
            name = "daemons killed"  # Or one stall could use up the time for it in a short run.
        elif not self.faults["reloads"]:
            name = "reloads"
        self.faults[name] += bool(faults[name]())
        return all(self.faults[name] for name in faults)

    def children(self) -> list[psutil.Process]:
        children = self.daemon.children()
        self.seen.update(children)
        return children

    def note_status(self) -> None:
        """Call it once for each daemon, before it ends."""
        with queuesvc.connect(self.address) as client:
            status = client.status()
        self.cache_hits = max(self.cache_hits, status["cache"]["cache_hits"])
        self.reloads += status["reloads"]["succeeded"]

    def close(self) -> None:
        self.children()
        self.relay.close()
        self._running.close()

    def _start(self, bind: str) -> None:
        started = self._running.enter_context(
            processes.daemon(self._config, env=self._stall.env, bind=bind, **self._options)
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

    def _grow(self) -> None:
        """Add a picture to a dataset that no trainer reads."""
        count = len(list(self._growing.iterdir()))
        shutil.copy(min(self._data.glob("*/*")), self._growing / f"{count}.jpg")
        paths = self._datasets | {"growing": self._growing}
        tables = (f"[datasets.{name}]\npath = {json.dumps(str(path))}\n" for name, path in paths.items())
        self._write_config("".join(tables))

    def _write_config(self, text: str) -> None:
        """In one step, since a reload may be reading it."""
        draft = self._config.with_suffix(".new")
        draft.write_text(text)
        draft.replace(self._config)

    def _reload(self) -> bool:
        self._grow()
        # The trainers' data is then indexed again too. It gives the same bytes, so their laps can still be compared.
        min(self._data.iterdir()).touch()
        self._datasets["objects"].touch()
        with queuesvc.connect(self.address) as client:
            deadline = time.monotonic() + 60
            before = client.status()["reloads"]["last"]
            self.daemon.send_signal(signal.SIGHUP)
            # Other faults may come while it indexes, but the next file must not come before this one is read.
            while not (reloads := client.status()["reloads"])["running"] and reloads["last"] == before:
                if time.monotonic() > deadline:
                    raise processes.BenchmarkError("the daemon ignored SIGHUP")
                time.sleep(0.05)
        return True

    def _reload_wrong_file(self) -> bool:
        right = self._config.read_text()
        self._write_config(right + "[datasets.missing]\npath = 'nowhere'\n")
        try:
            with queuesvc.connect(self.address) as client:
                client.reload()
        except queuesvc.ConfigError:
            return True
        finally:
            self._write_config(right)
        raise processes.BenchmarkError("the daemon took a wrong configuration")

    def _kill_daemon(self) -> bool:
        self.note_status()
        self.children()
        self.daemon.kill()
        self._running.close()
        self._start(self.address)
        return True
