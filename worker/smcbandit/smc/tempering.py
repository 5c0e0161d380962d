"""Takes a likelihood that would collapse the particles in several parts."""

import math

from smcbandit.arrays import Floats
from smcbandit.smc.weights import effective_sample_size, normalise

_BISECTIONS = 24
_SMALLEST_LOG_SHARE = -60.0


def next_increment(
    log_weights: Floats, log_likelihood: Floats, remaining: float, least_ess: float
) -> float:
    """The largest power of the likelihood, up to `remaining`, that keeps the ESS at `least_ess`."""

    def keeps_ess(increment: float) -> bool:
        weights = normalise(log_weights + increment * log_likelihood)
        return effective_sample_size(weights) >= least_ess

    if keeps_ess(remaining):
        return remaining
    # In logarithms, because the first part of a huge batch can be a billionth of it.
    low, high = _SMALLEST_LOG_SHARE, 0.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if keeps_ess(remaining * math.exp(middle)) else (low, middle)
    return remaining * math.exp(low)
