"""When a child counts as hung, when it is started again, and when a record counts as the cause of its death."""

from collections import Counter
from dataclasses import dataclass

NO_RECORD = -1
STOPPED_S = 1.0
"""How long a child may stay stopped by a signal."""
PREPARING_S = 600.0
"""How long a child may take to start, to build a Python dataset or to compile, if `sample_timeout_s` is less."""
DYING_S = 1.0
"""How long a killed child may stay blocked in the kernel before it is replaced without having been reaped."""

_RECORD_LIMIT = 6
_CRASH, _HANG = 2, 3  # So three crashes or two hangs make a record bad. One accident never does.
_RESTART_LIMIT = 24
_OWN_FAULT, _KILLED = 8, 1  # So three crashes end the attempts, but being killed from outside takes many.


@dataclass(frozen=True)
class Exit:
    """How a child ended, and what it was doing."""

    how: str = ""
    """Such as "was killed by SIGSEGV"."""
    record: int = NO_RECORD
    chunk: int | None = None
    hung: bool = False
    waited_for_storage: bool = False
    """It hung on I/O, or a mapped file could not be read. That says nothing against the record."""
    from_outside: bool = False
    """SIGKILL or SIGTERM, which say little about the child itself."""
    stopped: bool = False
    planned: bool = False
    """Nothing was wrong with it: the daemon had no more use for it, or for its work."""
    unreaped_pid: int | None = None
    """Set if the process still exists, because SIGKILL cannot interrupt its I/O."""

    @property
    def weight(self) -> int:
        """How much it counts towards giving up on restarts."""
        return _KILLED if self.from_outside or self.stopped or self.planned else _OWN_FAULT


def count_failure(failures: Counter[int], ending: Exit) -> bool:
    """Count an exit against its record, or against `NO_RECORD`. True once that should not be tried again."""
    if ending.stopped or ending.planned or ending.waited_for_storage:
        return False
    if ending.record == NO_RECORD:
        failures[NO_RECORD] += ending.weight
        return failures[NO_RECORD] >= _RESTART_LIMIT
    failures[ending.record] += _HANG if ending.hung else _CRASH
    return failures[ending.record] >= _RECORD_LIMIT


def why_bad(ending: Exit) -> str:
    """The reason to give for a record that `count_failure` has given up on."""
    return f"it keeps {'hanging' if ending.hung else 'killing'} workers: the last {ending.how}"


class RestartBudget:
    """Allows something to be tried again at once, unless children keep dying on it. Make a new one after a success."""

    def __init__(self) -> None:
        self._spent = 0

    def allows_another_try(self, ending: Exit) -> bool:
        self._spent += ending.weight
        return self._spent < _RESTART_LIMIT


class StallTimer:
    """Adds up how long a value has stayed the same. Time that the daemon itself spent paused does not count."""

    def __init__(self) -> None:
        self._value: object = None
        self._last = 0.0
        self._unchanged_s = 0.0

    def unchanged_s(self, value: object, now: float) -> float:
        """Seconds for which `value` has not changed. None always counts as a change."""
        if value is not None and value == self._value:
            self._unchanged_s += min(now - self._last, 1.0)
        else:
            self._unchanged_s = 0.0
        self._value, self._last = value, now
        return self._unchanged_s
