import numpy as np
import pytest

from queuesvc._sample.scaling import finish


@pytest.mark.parametrize("alike", [False, True])
@pytest.mark.parametrize(
    ("shape", "scales"),
    [((224, 224, 3), 3), ((24, 24, 3), 3), ((131, 77, 3), 3), ((1, 1, 3), 3), ((9, 5, 3), 1), ((30,), 1), ((30,), 30)],
)
def test_finish_is_one_multiply_and_one_add(shape, scales, alike):
    rng = np.random.RandomState(0)
    pixels = rng.randint(0, 256, (5, *shape), np.uint8)
    scale, offset = np.repeat(rng.randn(2, 1 if alike else 5, scales).astype(np.float32), 5 if alike else 1, axis=1)
    spread = (5, *[1] * (len(shape) - 1), scales)
    expected = pixels.astype(np.float32) * scale.reshape(spread) + offset.reshape(spread)
    for dtype in (np.float32, np.float16):
        for channels_first in (False, True)[: 1 + (len(shape) == 3)]:
            wanted = (expected.transpose(0, 3, 1, 2) if channels_first else expected).astype(dtype)
            out = np.empty(wanted.shape, dtype)
            finish(pixels, scale, offset, out, channels_first)
            assert out.tobytes() == wanted.tobytes()
