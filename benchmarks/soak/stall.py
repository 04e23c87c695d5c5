"""Makes a folder stop answering, as a hung mount does, for programs that are started with `Stall.env`."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from benchmarks.processes import build_shim


class Stall:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self._gate = scratch / "stall.gate"
        self._gate.touch()
        self.env = {
            "LD_PRELOAD": str(build_shim(Path(__file__).with_name("stall.c"), scratch)),
            "STALL_UNDER": f"{folder.resolve()}/",
            "STALL_GATE": str(self._gate),
        }

    @contextlib.contextmanager
    def stalled(self) -> Iterator[None]:
        with self._gate.open() as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            yield
