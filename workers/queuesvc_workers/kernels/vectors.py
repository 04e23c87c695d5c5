"""Explicit SIMD for kernels, as portable LLVM vector IR.

A function under `@vectorised` runs once, while its caller is being compiled, and what it does to `Value`s becomes
machine code. So Python's own loops, lists and `if` unroll and specialise, while `loop`, `branch` and `Variable` are
the control flow that is left at run time. Nothing here names a CPU: LLVM picks `pmulhw`, `pmaddwd` and the like
where they exist, and gives the same numbers where they do not. Nothing checks bounds.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Union

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I16, I32, I64 = (ir.IntType(width) for width in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
_BITS = {I8: 8, I16: 16, I32: 32, I64: 64, F32: 32, F64: 64}

Operand = Union["Value", int, float]


def _arithmetic(for_integers: str, for_floats: str = "") -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        emit = getattr(self.builder, for_floats if self.is_float else for_integers)
        return Value(self.builder, emit(self.code, self.like(other).code))

    return method


def _comparison(symbol: str) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return Value(self.builder, emit(symbol, self.code, self.like(other).code))

    return method


class Value:
    """A number or a vector of them. Integers wrap, and are signed unless a method says otherwise."""

    def __init__(self, builder: Any, code: Any) -> None:
        self.builder, self.code = builder, code
        self.lanes: int = code.type.count if isinstance(code.type, ir.VectorType) else 0
        self.element = code.type.element if self.lanes else code.type
        self.is_float = self.element in (F32, F64)

    __add__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = _arithmetic("mul", "fmul")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("ashr")
    __lt__ = _comparison("<")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    shift_unsigned = _arithmetic("lshr")

    def _type(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def like(self, other: Operand | Sequence[int]) -> "Value":
        """A constant or a scalar in this value's type."""
        if not isinstance(other, Value):
            return Value(self.builder, ir.Constant(self.code.type, other))
        return other.to(self.element).splat(self.lanes) if self.lanes and not other.lanes else other

    def splat(self, lanes: int) -> "Value":
        single = self.builder.insert_element(ir.Constant(ir.VectorType(self.element, 1), None), self.code, I32(0))
        return Value(self.builder, single).pick([0] * lanes)

    def pick(self, indices: Iterable[int], second: "Value | None" = None) -> "Value":
        """The lanes with these numbers. Those of `second` (zeros by default) follow this vector's own."""
        chosen = list(indices)
        mask = ir.Constant(ir.VectorType(I32, len(chosen)), chosen)
        return Value(self.builder, self.builder.shuffle_vector(self.code, (second or self.like(0)).code, mask))

    def join(self, second: "Value") -> "Value":
        return self.pick(range(2 * self.lanes), second)

    def view(self, element: Any) -> "Value":
        """The same bits as lanes of another type, little-endian."""
        lanes = self.lanes * _BITS[self.element] // _BITS[element]
        return Value(self.builder, self.builder.bitcast(self.code, ir.VectorType(element, lanes)))

    def to(self, element: Any, unsigned: bool = False) -> "Value":
        """Convert as C does."""
        if element == self.element:
            return self
        if element in (F32, F64):
            name = "uitofp" if unsigned else "sitofp"
        elif self.is_float:
            name = "fptosi"
        else:
            name = "trunc" if element.width < self.element.width else "zext" if unsigned else "sext"
        return Value(self.builder, getattr(self.builder, name)(self.code, self._type(element)))

    def where(self, condition: "Value", otherwise: Operand) -> "Value":
        return Value(self.builder, self.builder.select(condition.code, self.code, self.like(otherwise).code))

    def at_least(self, low: Operand) -> "Value":
        return self.where(self > low, low)

    def at_most(self, high: Operand) -> "Value":
        return self.where(self < high, high)

    def clip(self, low: Operand, high: Operand) -> "Value":
        return self.at_least(low).at_most(high)

    def multiply_high(self, other: "Value", unsigned: bool = False) -> "Value":
        """The upper halves of the products of 16-bit lanes."""
        return (self.to(I32, unsigned) * other.to(I32, unsigned)).shift_unsigned(16).to(I16)

    def multiply_pairs(self, other: "Value") -> "Value":
        """The products of 16-bit lanes, each two neighbours summed in 32 bits."""
        products = self.to(I32) * other.to(I32)
        return products.pick(range(0, self.lanes, 2)) + products.pick(range(1, self.lanes, 2))


class Memory:
    """The elements of a contiguous array, from some offset on."""

    def __init__(self, builder: Any, pointer: Any, element: Any) -> None:
        self.builder, self.pointer, self.element = builder, pointer, element

    def __add__(self, offset: Value | int) -> "Memory":
        index = offset.code if isinstance(offset, Value) else I64(offset)
        return Memory(self.builder, self.builder.gep(self.pointer, [index]), self.element)

    def view(self, element: Any) -> "Memory":
        return Memory(self.builder, self.builder.bitcast(self.pointer, element.as_pointer()), element)

    def load(self, lanes: int = 0) -> Value:
        """A vector, or with no `lanes` a number."""
        kind = ir.VectorType(self.element, lanes) if lanes else self.element
        return Value(self.builder, self.builder.load(self.builder.bitcast(self.pointer, kind.as_pointer()), align=1))

    def store(self, value: Value) -> None:
        self.builder.store(value.code, self.builder.bitcast(self.pointer, value.code.type.as_pointer()), align=1)

    def prefetch(self) -> None:
        """Ask for this address to be brought near. It need not be valid."""
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        self.builder.call(function, [self.view(I8).pointer, I32(0), I32(2), I32(1)])


class Variable:
    """A value that changes from one turn of a `loop` to the next."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once(self._builder, initial.code.type)
        self.set(initial)

    def get(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    def set(self, value: Value) -> None:
        self._builder.store(value.code, self._slot)


def loop(stop: Value, step: int = 1) -> Iterator[Value]:
    """`for i in loop(stop, step)` is `for i in range(0, stop, step)` at run time.

    It is marked as not to be unrolled: the bodies are long already, and copies of them only slow the compiler.
    """
    builder = stop.builder
    test, body, done = (builder.append_basic_block(name) for name in ("test", "body", "done"))
    index = Variable(stop.like(0))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch((index.get() < stop).code, body, done)
    builder.position_at_end(body)
    yield index.get()
    index.set(index.get() + step)
    builder.branch(test).set_metadata("llvm.loop", _no_unrolling(builder.module))
    builder.position_at_end(done)


def _no_unrolling(module: Any) -> Any:
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, hint)  # LLVM wants a loop's node to begin with itself.
    return node


def branch(condition: Value) -> AbstractContextManager[None]:
    """`with branch(condition)` is `if condition` at run time."""
    return condition.builder.if_then(condition.code)


def interleave(first: Value, second: Value, element: Any) -> tuple[Value, Value]:
    """Alternate the `element`s of two vectors inside each 16 bytes, which is one instruction on most CPUs.

    Gives the result for the lower and for the upper 8 bytes.
    """
    a, b = first.view(element), second.view(element)
    group = 128 // _BITS[element]
    lower = [start + i + side for start in range(0, a.lanes, group) for i in range(group // 2) for side in (0, a.lanes)]
    return a.pick(lower, b).view(first.element), a.pick([i + group // 2 for i in lower], b).view(first.element)


def transpose(rows: Sequence[Value], element: Any) -> list[Value]:
    """Transpose the square of `element`s that each 16 bytes of these vectors make."""
    if len(rows) == 1:
        return list(rows)
    pairs = [interleave(rows[i], rows[i + 1], element) for i in range(0, len(rows), 2)]
    wider = ir.IntType(2 * _BITS[element])
    return [row for half in zip(*pairs, strict=True) for row in transpose(half, wider)]


def vectorised(function: Callable[..., None]) -> Callable[..., None]:
    """Make `function` callable from kernels. Arrays reach it as `Memory`, and numbers as `Value`s."""

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        def wrap(kind: Any, code: Any) -> Memory | Value:
            if not isinstance(kind, types.Array):
                return Value(builder, code)
            return Memory(
                builder, context.make_array(kind)(context, builder, code).data, context.get_data_type(kind.dtype)
            )

        function(*map(wrap, signature.args[0], cgutils.unpack_tuple(builder, packed[0])))
        return context.get_dummy_value()

    def declare(typing_context: Any, *arguments: Any) -> Any:
        return types.none(types.StarArgTuple.from_types(arguments)), generate

    return intrinsic(declare)


@vectorised
def copy_rows(
    source: Memory, at: Value, stride: Value, out: Memory, out_at: Value, out_stride: Value, rows: Value, length: Value
) -> None:
    """Copy rows of `length` bytes. Numba's slice assignment is slower, and takes seconds to compile."""
    for row in loop(rows):
        target, origin = out + (out_at + row * out_stride), source + (at + row * stride)
        cgutils.raw_memcpy(rows.builder, target.pointer, origin.pointer, length.code, 1)
