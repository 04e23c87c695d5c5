"""Atomic access, from kernels, to the words of a contiguous int64 array that processes share."""

from typing import Any

from numba import types
from numba.extending import intrinsic


def _word(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [args[1]])


@intrinsic
def load(typing_context: Any, words: Any, at: Any) -> Any:
    """`words[at]`. Whatever was written before the `exchange` that stored this value can be read after it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_word(context, builder, signature, args), "acquire", 8)

    return types.int64(words, types.int64), generate


@intrinsic
def exchange(typing_context: Any, words: Any, at: Any, expected: Any, value: Any) -> Any:
    """Set `words[at]` to `value` if it still holds `expected`, and say whether it did."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.cmpxchg(_word(context, builder, signature, args), args[2], args[3], "seq_cst", "seq_cst")
        return builder.extract_value(result, 1)

    return types.boolean(words, types.int64, types.int64, types.int64), generate
