"""Learns the spread of a group's effects, from how far each one's evidence lies from zero.

Effects of about one precision are summed in a bin, so that trying many spreads costs nothing for
each level.
"""

import math

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.smc.compiled import indices, inlined, kernel
from smcbandit.smc.elementary import BIAS, FRACTION_BITS, log

NUM_BINS = 48  # by the power of two of a precision
_LEAST_POWER = -16
_LOG_SPREADS, _NOISE_SCORES = (
    axis.ravel() for axis in np.meshgrid(np.linspace(-5.5, 0, 40), np.linspace(-2.5, 2.5, 11))
)
_SPREADS, _NOISES = np.exp(_LOG_SPREADS), np.exp(0.25 * _NOISE_SCORES)


@inlined
def tally(
    tallies: Floats, kind: int, precision: float, prior: float, score: float, information: float
) -> None:
    """Of one effect, whose evidence has that `precision`, and whose variance is now `prior`.

    `score` and `information` are the slope and the curvature of the log marginal likelihood in its
    prior mean. It counts as the part of one observation that the other coefficients leave to it.
    """
    if information > 0.0 and precision > 0.0:
        growth = 1 + precision * prior
        # The square of a count of few clicks varies more than a normal's, and so says less.
        weight = 2 * precision / (1 + 2 * precision)
        freedom = weight * information * growth / precision
        power = int(np.float64(precision).view(np.int64) >> FRACTION_BITS) - BIAS
        place = min(max(power - _LEAST_POWER, 0), NUM_BINS - 1)
        tallies[kind, place, 0] += freedom
        tallies[kind, place, 1] += freedom * precision
        tallies[kind, place, 2] += weight * (score * growth) ** 2 / precision


@kernel
def learned_spread(bins: Floats, median: float, log_sd: float) -> float:
    """Its posterior mean. `bins` is (bins, 3): a count, the precisions, and the squared z-scores.

    Where evidence is thin, a small error in the dispersion would pass for a large spread, or hide
    one. So the size of the noise is learned beside it.
    """
    heights = -0.5 * ((_LOG_SPREADS - math.log(median)) / log_sd) ** 2 - 0.5 * _NOISE_SCORES**2
    for count, precisions, squares in bins:
        if count:
            for point in indices(len(heights)):
                variance = _NOISES[point] + precisions / count * _SPREADS[point] ** 2
                heights[point] -= 0.5 * (count * log(variance) + squares / variance)
    weights = np.exp(heights - heights.max())
    return float((weights * _SPREADS).sum() / weights.sum())
