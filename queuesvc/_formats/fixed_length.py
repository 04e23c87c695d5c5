"""Files of records that all have one length, between an optional header and footer."""

import operator
from collections.abc import Generator
from dataclasses import dataclass, fields

from queuesvc._base.errors import ConfigError
from queuesvc._formats.streams import Readable, chunks, damaged


@dataclass(frozen=True)
class Framing:
    record_bytes: int
    header_bytes: int = 0
    footer_bytes: int = 0
    hop_bytes: int = 0
    """From one record's start to the next one's. 0 means `record_bytes`."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            minimum = 1 if field.name == "record_bytes" else 0
            if isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum:
                raise ConfigError(f"{field.name} must be a whole number, at least {minimum}, not {value!r}")
            object.__setattr__(self, field.name, operator.index(value))

    @property
    def hop(self) -> int:
        return self.hop_bytes or self.record_bytes

    def offset(self, row: int) -> int:
        return self.header_bytes + row * self.hop

    def count(self, file_bytes: int) -> int:
        """How many whole records a file of this size holds."""
        return max((file_bytes - self.header_bytes - self.footer_bytes - self.record_bytes) // self.hop + 1, 0)

    def exact_count(self, file_bytes: int, name: str) -> int:
        """`count`, for a file that must end with a whole record or the gap after one."""
        if file_bytes < self.header_bytes + self.footer_bytes:
            around = self.header_bytes + self.footer_bytes
            raise damaged(name, file_bytes, f"the file ends here, but its header and footer take {around} bytes")
        count, end = self.count(file_bytes), file_bytes - self.footer_bytes
        covered = self.offset(count - 1) + max(self.hop, self.record_bytes) if count else self.header_bytes
        if end > covered:
            raise damaged(
                name,
                self.offset(count),
                f"record {count} has only {end - self.offset(count)} of its {self.record_bytes} bytes; "
                "the file is cut, or its records have another size",
            )
        return count

    def records(self, stream: Readable) -> Generator[bytes, None, int]:
        """Each whole record of a stream whose size is not known. Returns that size."""
        held, total = bytearray(), 0
        start = self.header_bytes  # of the next record, counted from the first byte held
        for chunk in chunks(stream):
            held += chunk
            total += len(chunk)
            while start + self.record_bytes + self.footer_bytes <= len(held):
                yield bytes(held[start : start + self.record_bytes])
                start += self.hop
            used = min(start, len(held))
            del held[:used]
            start -= used
        return total
