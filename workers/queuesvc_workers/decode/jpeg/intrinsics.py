"""What the JPEG kernels need beyond `kernels.vectors`: fields of a record, a result, and operations on bits."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from queuesvc_workers.decode.jpeg.layout import LOOKUP_BITS, READERS, STALLED, WORK
from queuesvc_workers.kernels.vectors import F32, I8, I64, Memory, Value

as_int = cast(Callable[[Any], int], np.int64)
"""In a kernel, `int` leaves an unsigned number unsigned, and each new type compiles its callee again."""


class Fields:
    """The work record while code is being generated: each field is an attribute."""

    def __init__(self, start: Memory) -> None:
        self._start = start

    def __getattr__(self, name: str) -> Memory:
        kind, offset = cast(Any, WORK.fields)[name][:2]
        return (self._start + offset).view(ir.IntType(8 * kind.base.itemsize))


def lowered(function: Callable[..., Value | None]) -> Callable[..., int]:
    """Like `vectorised`, but the work record arrives as `Fields`, integers have 64 bits, and one may be returned."""

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        def wrap(kind: Any, code: Any) -> Fields | Memory | Value:
            if isinstance(kind, types.Record):
                return Fields(Memory(builder, code, I8).view(I8))
            if isinstance(kind, types.Array):
                data = context.make_array(kind)(context, builder, code).data
                return Memory(builder, data, context.get_data_type(kind.dtype))
            return Value(builder, context.cast(builder, code, kind, types.int64))

        result = function(*map(wrap, signature.args[0], cgutils.unpack_tuple(builder, packed[0])))
        return I64(0) if result is None else result.to(I64).code

    def declare(typing_context: Any, *arguments: Any) -> Any:
        return types.int64(types.StarArgTuple.from_types(arguments)), generate

    return intrinsic(declare)


def unsigned(place: Memory) -> Value:
    return place.load().to(I64, unsigned=True)


def window(stream: Memory, bit: Value) -> Value:
    """At least 57 bits of the stream from this one on, the first of them highest."""
    word = (stream + bit.shift_unsigned(3)).view(I64).load()
    return Value(word.builder, word.builder.bswap(word.code)) << (bit & 7)


def marked_window(stream: Memory, bit: Value) -> Value:
    """A `window` with a 1 after its last true bit, which shows how far it is shifted."""
    word = (stream + bit.shift_unsigned(3)).view(I64).load()
    return (Value(word.builder, word.builder.bswap(word.code)) | 1) << (bit & 7)


def position(marked: Value, loaded_at: Value) -> Value:
    """The bit that a marked window has been shifted to."""
    return (loaded_at & -8) + trailing_zeros(marked)


def is_spent(marked: Value) -> Value:
    """Whether too few bits are left for a look-up."""
    return (marked << LOOKUP_BITS).equals(0)


def leading(bits: Value, count: Value) -> Value:
    """The number in the first `count` bits of a window. Meaningless if that is none."""
    return bits.shift_unsigned((count.like(0) - count) & 63)


def trailing_zeros(value: Value) -> Value:
    """Of a number that is not zero."""
    return Value(value.builder, value.builder.cttz(value.code, ir.IntType(1)(1)))


def lane_mask(condition: Value) -> Value:
    """A vector of truths as the bits of a number, the first lane lowest."""
    mask = condition.builder.bitcast(condition.code, ir.IntType(condition.lanes))
    return Value(condition.builder, mask).to(I64, unsigned=True)


def sealed(vector: Value) -> Value:
    """The same vector, hidden from the optimiser, which would merge cheap shuffles around it into costly ones."""
    builder, floats = vector.builder, vector.view(F32).code
    kind = ir.FunctionType(floats.type, [floats.type])
    fence = cgutils.get_or_insert_function(builder.module, kind, f"llvm.arithmetic.fence.v{floats.type.count}f32")
    return Value(builder, builder.call(fence, [floats])).view(vector.element)


def narrow(first: Value, second: Value, low: int, high: int) -> Value:
    """Saturate two vectors to lanes of half the width. Each 16 bytes hold 8 from the first, then 8 from the second."""
    group = 128 // first.element.width
    starts = (start + side for start in range(0, first.lanes, group) for side in (0, first.lanes))
    both = sealed(first).pick((start + i for start in starts for i in range(group)), sealed(second))
    return sealed(both.clip(low, high).to(ir.IntType(first.element.width // 2)))


@lowered
def lowest_bit(mask: Value) -> Value:
    return trailing_zeros(mask)


@lowered
def stalled_readers(w: Fields, readers: Value) -> Value:
    """A bit for each of the first `readers` readers that is stalled."""
    mask = readers.like(0)
    for reader in range(READERS):
        mask |= ((w.state + reader).load() & STALLED) << reader
    return mask.shift_unsigned(STALLED.bit_length() - 1) & (readers.like(1) << readers) - 1
