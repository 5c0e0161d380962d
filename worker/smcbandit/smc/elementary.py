"""exp and log as plain arithmetic, because a loop that calls the C library's cannot vectorise.

Both are good to about 14 digits.
"""

import math

import numpy as np

from smcbandit.smc.compiled import inlined

_LN2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(1 / power for power in range(19, 0, -2))
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
BIAS, FRACTION_BITS = 1023, 52  # of a double


@inlined
def exp(x: float) -> float:
    """Held within about 1e-304 and 1e304."""
    x = -700.0 if x < -700.0 else 700.0 if x > 700.0 else x
    twos = np.floor(x * (1 / _LN2) + 0.5)
    rest, total = x - twos * _LN2, 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    power = np.int64((np.int64(np.int32(twos)) + BIAS) << FRACTION_BITS)
    return float(total * power.view(np.float64))


@inlined
def log(x: float) -> float:
    """Of a finite number; NaN unless that is above zero."""
    bits = np.float64(x).view(np.int64)
    twos = np.int32((bits - _ROOT_HALF_BITS) >> FRACTION_BITS)
    near_one = np.int64(bits - (np.int64(twos) << FRACTION_BITS)).view(np.float64)
    ratio, total = (near_one - 1.0) / (near_one + 1.0), 0.0
    for coefficient in _ATANH_SERIES:
        total = total * (ratio * ratio) + coefficient
    return float(np.float64(twos) * _LN2 + 2.0 * ratio * total) if x > 0.0 else math.nan
