"""`scaling.finish` as machine code that writes each value once, with no array in between.

It is built with llvmlite, which comes with Numba but loads in a tenth of the time and needs no cache on disk. No
instruction has a fast-math flag, so the multiply and the add are never fused, and the bits are NumPy's.
"""

import ctypes
import functools
import platform
from typing import Any

from llvmlite import binding, ir

BLOCK_PIXELS = 32
"""Pixels in one turn of the loop. An image must have at least this many."""
ALIGNMENT = 64

_BYTE, _SHORT, _INT, _SIZE, _FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
_STORED = {"float32": _FLOAT, "float16": ir.HalfType(), "bfloat16": _SHORT, "uint8": _BYTE}
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_int64)


@functools.cache
def compiled(channels: int, channels_first: bool, dtype: str, streaming: bool) -> Any:
    """A function of the addresses of pixels, scale, offset and output, then the rows and the pixels in each.

    None if this CPU cannot make `dtype`. With `streaming` it writes past the CPU's cache, which spares reading the
    output's old bytes. The output must then be aligned to `ALIGNMENT`, and a row must be whole blocks.
    """
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    if dtype == "float16" and not (features.get("f16c") or platform.machine() in ("aarch64", "arm64")):
        return None
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), features.flatten(), jit=True
    )
    module = binding.parse_assembly(str(_module(channels, channels_first, dtype, streaming)), binding.create_context())
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    function: Any = _SIGNATURE(engine.get_function_address("finish"))
    function.engine = engine  # It owns the code.
    return function


def _module(channels: int, channels_first: bool, dtype: str, streaming: bool) -> ir.Module:
    module = ir.Module()
    pointers = [each.as_pointer() for each in (_BYTE, _FLOAT, _FLOAT, _STORED[dtype])]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*pointers, _SIZE, _SIZE]), "finish")
    pixels, scales, offsets, out, rows, count = function.args
    code = ir.IRBuilder(function.append_basic_block())
    block_values = BLOCK_PIXELS * channels

    row = _begin_loop(code)
    row_start = code.mul(code.mul(row, count), _SIZE(channels))
    numbers = [_load(code, table, code.mul(row, _SIZE(channels)), channels) for table in (scales, offsets)]
    last = code.sub(count, _SIZE(BLOCK_PIXELS))
    # Planes are written one after another, since streaming to several places at once is much slower.
    for plane in range(channels if channels_first else 1):
        places = list(range(plane, block_values, channels if channels_first else 1))
        scale, offset = (_pick(code, each, [place % channels for place in places]) for each in numbers)
        plane_start = code.add(row_start, code.mul(count, _SIZE(plane)))
        turn = _begin_loop(code)
        # The last block overlaps the one before it, so no row has a remainder.
        first = code.select(code.icmp_signed("<", turn, last), turn, last)
        source = code.add(row_start, code.mul(first, _SIZE(channels)))
        values = _pick(code, _load(code, pixels, source, block_values), places)
        if dtype != "uint8":
            values = _narrowed(code, code.fadd(code.fmul(code.uitofp(values, scale.type), scale), offset), dtype)
        target = code.gep(out, [code.add(plane_start, first) if channels_first else source])
        alignment = BLOCK_PIXELS if dtype == "uint8" else ALIGNMENT  # A block of bytes is half as long.
        store = code.store(values, code.bitcast(target, values.type.as_pointer()), alignment if streaming else 1)
        if streaming:
            store.set_metadata("nontemporal", module.add_metadata([_INT(1)]))
        _end_loop(code, turn, BLOCK_PIXELS, count)
    _end_loop(code, row, 1, rows)
    code.fence("seq_cst")  # Streaming stores are not ordered with the others.
    code.ret_void()
    return module


def _begin_loop(code: ir.IRBuilder) -> ir.PhiInstr:
    """The counter, from 0, of a loop that runs at least once."""
    before, body = code.block, code.append_basic_block()
    code.branch(body)
    code.position_at_end(body)
    counter = code.phi(_SIZE)
    counter.add_incoming(_SIZE(0), before)
    return counter


def _end_loop(code: ir.IRBuilder, counter: ir.PhiInstr, step: int, stop: ir.Value) -> None:
    following, after = code.add(counter, _SIZE(step)), code.append_basic_block()
    counter.add_incoming(following, code.block)
    code.cbranch(code.icmp_signed("<", following, stop), counter.parent, after)
    code.position_at_end(after)


def _load(code: ir.IRBuilder, array: ir.Value, start: ir.Value, length: int) -> ir.Value:
    vector = ir.VectorType(array.type.pointee, length)
    return code.load(code.bitcast(code.gep(array, [start]), vector.as_pointer()), align=1)


def _pick(code: ir.IRBuilder, vector: ir.Value, places: list[int]) -> ir.Value:
    return code.shuffle_vector(vector, vector, ir.VectorType(_INT, len(places))(places))


def _narrowed(code: ir.IRBuilder, floats: ir.Value, dtype: str) -> ir.Value:
    """Rounded to the nearest, with ties to even. For bfloat16, these are the steps of `scaling.assignable`."""
    stored, ints = (ir.VectorType(each, floats.type.count) for each in (_STORED[dtype], _INT))
    if dtype != "bfloat16":
        return code.fptrunc(floats, stored)
    bits = code.bitcast(floats, ints)
    is_odd = code.and_(code.lshr(bits, ints(16)), ints(1))
    rounded = code.lshr(code.add(code.add(bits, is_odd), ints(0x7FFF)), ints(16))
    return code.trunc(code.select(code.fcmp_unordered("uno", floats, floats), ints(0x7FC0), rounded), stored)
