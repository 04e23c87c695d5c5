"""How a client on the daemon's host gets to read the arena, and how it knows that what it read was still its rows.

The client sends the ticket from `welcome` to a Unix socket, and gets two read-only descriptors: the arena and the
lease table. The socket is in Linux's abstract namespace, so it leaves no file, and cannot be reached from another host
or network namespace.

Each message whose rows lie in the arena has a *lease*, a number that is never used twice. The daemon writes it to the
table before it sends the message, and erases it before anything may overwrite the rows. So a client that reads the
rows and *then* finds the number in the table has the right bytes, however long it was stopped in between.
"""

from typing import Any

import numpy as np

from queuesvc._base.types import Array

FEATURE = "shared_memory"
HANDOVER_TIMEOUT_S = 2.0
HOLD_S = 1.5
"""How long a client may leave rows in the arena. It prefetches a little less than this."""
LEASE_S = 3.0
"""A client that has not released its rows by then is frozen. It fetches them again."""


def socket_address(name: str) -> str:
    """The prefix keeps a daemon from directing its clients to another program's socket."""
    return f"\0queuesvc-{name}"


def lease_table(memory: Any) -> Array:
    """Lease n is in force while entry `n % len(table)` is n."""
    return np.frombuffer(memory, "<u8")
