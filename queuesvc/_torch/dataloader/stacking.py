"""torch's default collation in a worker, without its copy of each batch in `/dev/shm`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data._utils import collate

from queuesvc._pickling.packing import Stacked, is_plain_tensor
from queuesvc._sample.items import bytes_of, dtype_name

_WORTH_NOT_COPYING_BYTES = 32 << 10  # of one row


def install(handlers: dict[Any, Callable[..., Any]]) -> Callable[[Any], Any]:
    """Take over the program's `default_collate_fn_map`. Gives a `default_collate` whose result must be packed."""
    collate.default_collate_fn_map.update(handlers)
    if handlers[torch.Tensor] is collate.collate_tensor_fn:
        collate.default_collate_fn_map[torch.Tensor] = _stack
    if any(getattr(handler, "__module__", "") != collate.__name__ for handler in handlers.values()):
        return collate.default_collate  # The user's own handlers must get real tensors.
    lazy = handlers | {torch.Tensor: _stack_while_packing}
    return lambda items: collate.collate(items, collate_fn_map=lazy)


def _stack(rows: Sequence[Any], *, collate_fn_map: object = None) -> Any:
    if rows[0].is_nested or rows[0].layout is not torch.strided:
        return collate.collate_tensor_fn(rows)  # which says why it cannot
    return torch.stack(rows)


def _stack_while_packing(rows: Sequence[Any], *, collate_fn_map: object = None) -> Any:
    first = rows[0]
    if not is_plain_tensor(first) or first.nbytes < _WORTH_NOT_COPYING_BYTES:
        return _stack(rows)
    if not all(is_plain_tensor(row) and row.shape == first.shape and row.dtype == first.dtype for row in rows):
        return _stack(rows)
    return Stacked(map(bytes_of, rows), dtype_name(first), (len(rows), *first.shape))
