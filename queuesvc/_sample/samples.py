"""Consecutive samples as they travel: from a worker, through the collector, to the client."""

from dataclasses import dataclass, field, replace

from queuesvc._base.types import Array
from queuesvc._sample.parts import Part

MASKED_LABEL = -100


@dataclass(frozen=True)
class Fault:
    """A record that gave no sample. Under `substitute` its row may hold another record's."""

    row: int
    key: str
    reason: str
    kind: str
    """`record`: a bad record. `code`: the user's Python raised. `storage`: the record could not be reached."""


@dataclass(frozen=True)
class Samples:
    indices: Array
    labels: Array
    parts: dict[str, Part]
    """By name. If no row has a sample, there is only an empty image."""
    faults: list[Fault] = field(default_factory=list)
    fields: dict[str, Array | list[str]] = field(default_factory=dict)
    """The dataset's other columns. No step sees them, and a bad record has them too."""
    buckets: Array | None = None
    """With that sampler, int32 (rows, 2): each row's bucket, and 1 if the row is a copy that fills its group."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def nbytes(self) -> int:
        """What the parts take in shared memory."""
        return sum(part.nbytes for part in self.parts.values())

    def lacks(self, row: int) -> bool:
        """Whether the row has no sample."""
        return all(part.lacks(row) for part in self.parts.values())

    def cut(self, start: int, stop: int) -> "Samples":
        """Rows `start` to `stop`, as views."""
        if start == 0 and stop == len(self):
            return self
        return Samples(
            self.indices[start:stop],
            self.labels[start:stop],
            {name: part.cut(start, stop) for name, part in self.parts.items()},
            [replace(fault, row=fault.row - start) for fault in self.faults if start <= fault.row < stop],
            {name: column[start:stop] for name, column in self.fields.items()},
            None if self.buckets is None else self.buckets[start:stop],
        )
