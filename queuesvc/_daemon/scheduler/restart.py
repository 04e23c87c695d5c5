"""When a child counts as hung, when it is started again, and when a record is blamed for its death."""

from dataclasses import dataclass

from queuesvc._daemon.scheduler.chunks import Chunk

NO_RECORD = -1
STOPPED_S = 1.0
"""How long a child may stay stopped by a signal."""
PREPARING_S = 600.0
"""How long a child may take to start or to compile a recipe, if `sample_timeout_s` is less."""

_BLAME_AT = 6
_CRASH, _HANG = 2, 3  # So three crashes or two hangs convict a record. One accident never does.
_GIVE_UP_AT = 24
_OWN_FAULT, _KILLED = 8, 1  # So three crashes end the attempts, but being killed from outside takes many.


@dataclass(frozen=True)
class Exit:
    """How a child ended, and what it was doing."""

    how: str
    """Such as "was killed by SIGSEGV"."""
    record: int = NO_RECORD
    chunk: int | None = None
    hung: bool = False
    reading: bool = False
    """It was waiting for storage."""
    from_outside: bool = False
    """SIGKILL or SIGTERM, which say little about the child itself."""
    stopped: bool = False


def _weight(ending: Exit) -> int:
    return _KILLED if ending.from_outside or ending.stopped else _OWN_FAULT


def blame(chunk: Chunk, ending: Exit) -> bool:
    """Count a ending against the record in hand, and poison it if it has done this before.

    Returns False if the chunk itself is hopeless, because workers keep dying on it outside any record.
    """
    if ending.record == NO_RECORD:
        chunk.failures[NO_RECORD] = chunk.failures.get(NO_RECORD, 0) + _weight(ending)
        return chunk.failures[NO_RECORD] < _GIVE_UP_AT
    chunk.failures[ending.record] = chunk.failures.get(ending.record, 0) + (_HANG if ending.hung else _CRASH)
    if chunk.failures[ending.record] >= _BLAME_AT:
        if ending.hung and ending.reading:
            verdict = ("storage", f"storage does not answer: the worker {ending.how}")
        else:
            verdict = ("record", f"it keeps {'hanging' if ending.hung else 'killing'} workers: the last {ending.how}")
        chunk.shard.job.workload.known_bad[ending.record] = verdict
    return True


class RestartBudget:
    """Allows something to be tried again at once, unless children keep dying on it. Make a new one after a success."""

    def __init__(self) -> None:
        self._spent = 0

    def allows_another_try(self, ending: Exit) -> bool:
        self._spent += _weight(ending)
        return self._spent < _GIVE_UP_AT


class StallTimer:
    """Adds up how long something has stayed the same. Time that the watcher itself spent paused does not count."""

    def __init__(self) -> None:
        self._seen: object = None
        self._last = 0.0
        self._still_s = 0.0

    def still_s(self, seen: object, now: float) -> float:
        """Seconds for which `seen` has not changed. None never counts as still."""
        same = seen is not None and seen == self._seen
        self._still_s = self._still_s + min(now - self._last, 1.0) if same else 0.0
        self._seen, self._last = seen, now
        return self._still_s
