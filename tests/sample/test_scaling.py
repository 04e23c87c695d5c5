import subprocess
import sys

import numpy as np
import pytest

from queuesvc._client.buffer_pool import BufferPool
from queuesvc._sample import scaling
from queuesvc._sample.scaling import BFLOAT16, assignable, finish

FLOATS = [np.dtype(np.float32), np.dtype(np.float16), BFLOAT16]


@pytest.fixture(params=["numpy", "kernel", "streaming kernel"])
def way(request, monkeypatch):
    monkeypatch.setattr(scaling, "_MIN_KERNEL_VALUES", 1 << 60 if request.param == "numpy" else 1)
    monkeypatch.setattr(scaling, "_MIN_STREAMING_BYTES", 1 if request.param == "streaming kernel" else 1 << 60)


def check(pixels, scale, offset):
    spread = (len(pixels), *[1] * (pixels.ndim - 2), -1)
    floats = pixels.astype(np.float32) * scale.reshape(spread) + offset.reshape(spread)
    for dtype, expected in [*((dtype, floats) for dtype in FLOATS), (pixels.dtype, pixels)]:
        for channels_first in (False, True)[: 1 + (pixels.ndim == 4)]:
            wanted = assignable(expected.transpose(0, 3, 1, 2) if channels_first else expected, dtype).astype(dtype)
            memory = BufferPool(0).empty((wanted.size + 64,), dtype)
            memory.view(np.uint8)[:] = 7
            finish(pixels, scale, offset, memory[:-64].reshape(wanted.shape), channels_first)
            assert memory.tobytes() == wanted.tobytes() + b"\7" * 64 * dtype.itemsize


@pytest.mark.parametrize("alike", [False, True])
@pytest.mark.parametrize(
    ("shape", "scales"),
    [
        *(((224, 224, 3), 3), ((24, 24, 3), 3), ((131, 77, 3), 3), ((1, 1, 3), 3), ((9, 5, 3), 1), ((30,), 1)),
        *(((30,), 30), ((1, 31, 3), 3), ((1, 32, 3), 3), ((1, 33, 3), 3), ((28, 28, 1), 1), ((7, 9, 4), 4)),
    ],
)
def test_finish_is_one_multiply_and_one_add(way, shape, scales, alike):
    rng = np.random.RandomState(0)
    scale, offset = np.repeat(rng.randn(2, 1 if alike else 5, scales).astype(np.float32), 5 if alike else 1, axis=1)
    check(rng.randint(0, 256, (5, *shape), np.uint8), scale, offset)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_ties_subnormals_and_overflow_round_alike(way):
    scale = np.array([[2.0**-25], [2.0**-11], [2.0**-8], [1e-42], [257], [3e38], [-0.0]], np.float32)
    offset = np.array([[0], [1], [1], [0], [0], [0], [-0.0]], np.float32)
    check(np.tile(np.arange(256, dtype=np.uint8), (len(scale), 1)), scale, offset)


def test_bfloat16_rounds_to_the_nearest_with_ties_to_even():
    floats = np.array([0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0xFFFFFFFF, 0x80000000], np.uint32)
    rounded = assignable(floats.view(np.float32), BFLOAT16).view(np.uint16)
    assert rounded.tolist() == [0x3F80, 0x3F82, 0x3F81, 0x7F80, 0x7FC0, 0x8000]


@pytest.mark.parametrize("has_llvmlite", [False, True])
def test_large_batch_needs_only_numpy_and_never_loads_numba(has_llvmlite):
    code = f"""
import sys, numpy as np
if not {has_llvmlite}:
    sys.modules["llvmlite"] = None
import queuesvc
from queuesvc._sample.scaling import finish
assert not sys.modules.get("llvmlite")
out, numbers = np.empty((4, 224, 224, 3), np.float16), np.full((4, 3), 2, np.float32)
finish(np.full(out.shape, 3, np.uint8), numbers, numbers, out)
print((out == 8).all(), bool(sys.modules.get("llvmlite")), "numba" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["True", str(has_llvmlite), "False"]
