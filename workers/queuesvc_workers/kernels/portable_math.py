"""exp, log, sine and cosine that give the same bits everywhere.

NumPy's and the C library's differ in the last bit between CPUs and versions, which is enough to move a crop by a pixel.
These use only operations that IEEE 754 defines exactly. They take float64 arrays or numbers, and are within a few
units in the last place. Draws depend on them, so their results may never change.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

# The high part has few enough bits for its product with any exponent to be exact.
_LN2_HIGH = 6.93147180369123816490e-01
_LN2_LOW = 1.90821492927058770002e-10
_EXP = [1 / math.factorial(n) for n in range(14)]
_ATANH = [1 / n for n in range(1, 24, 2)]
_COS = [(-1) ** n / math.factorial(2 * n) for n in range(9)]
_SIN = [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)]


def _polynomial(coefficients: Sequence[float], x: Any) -> Any:
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total *= x
        total += coefficient
    return total


def exp(x: Any) -> Any:
    """For any x up to 709."""
    x = np.maximum(x, -750.0)
    twos = np.rint(x / (_LN2_HIGH + _LN2_LOW))
    return np.ldexp(_polynomial(_EXP, x - twos * _LN2_HIGH - twos * _LN2_LOW), twos.astype(np.int32))


def log(x: Any) -> Any:
    """For finite x above 0."""
    fraction, twos = np.frexp(x)
    small = fraction < math.sqrt(0.5)
    fraction, twos = fraction * (1 + small), twos - small
    s = (fraction - 1) / (fraction + 1)
    return twos * _LN2_HIGH + (twos * _LN2_LOW + 2 * s * _polynomial(_ATANH, s * s))


def cos_sin_degrees(degrees: Any) -> tuple[Any, Any]:
    """Cosine and sine, exact at multiples of 90 degrees."""
    quarters = np.rint(degrees / 90)
    x = (degrees - 90 * quarters) * (math.pi / 180)
    cos, sin = _polynomial(_COS, x * x), x * _polynomial(_SIN, x * x)
    turn = quarters.astype(np.int64) & 3
    return np.choose(turn, (cos, 0.0 - sin, -cos, sin)), np.choose(turn, (sin, cos, 0.0 - sin, -cos))
