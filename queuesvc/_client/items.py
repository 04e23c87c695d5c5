"""Batches of a Python source's whole items."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import format_bytes
from queuesvc._base.types import Array
from queuesvc._client.target_collation import rows_of
from queuesvc._sample import items
from queuesvc._sample.samples import Samples
from queuesvc._wire.messages import Opened


class Items(list[Any]):
    """A list of items that knows where they came from. A masked bad record is None."""

    indices: Array
    positions: Array
    valid: Array
    next_position: int
    """These four are as in `Batch`."""


class ItemCollator:
    """Takes the place of a `Collator`."""

    _max_bytes = 0

    def expect(self, opened: Opened, max_batch_bytes: int) -> None:
        self._max_bytes = max_batch_bytes

    def check_size(self, rows: int, values_per_row: float) -> None:
        if (size := rows * values_per_row * 4) > self._max_bytes:
            raise ConfigError(
                f"a batch of {rows} items would take {format_bytes(size)}, over the daemon's max_batch_bytes "
                f"({format_bytes(self._max_bytes)}); use a smaller batch_size"
            )

    def batch(self, chunks: Sequence[Samples], positions: Array, next_position: int) -> Items:
        rows = rows_of(chunks, items.ITEM)
        batch = Items(None if row is None else items.decode(row) for row in rows)
        batch.indices = np.concatenate([np.empty(0, np.int64), *(chunk.indices for chunk in chunks)])
        batch.positions, batch.next_position = positions, next_position
        batch.valid = (positions >= 0) & np.array([row is not None for row in rows], bool)
        return batch
