"""The likelihood of a count whose clicks come in clumps: "Dispersion" in docs/model.md."""

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.bandit.adaptive.moments import match_moments
from smcbandit.smc.compiled import indices, inlined, kernel
from smcbandit.smc.elementary import exp, log

_LEAST_EXCESS = 1e-4  # below this, rounding would swamp the difference from a binomial


@kernel
def match_clumped(
    mean: Floats, variance: Floats, exposure: float, clicks: float, dispersion: Floats
) -> tuple[Floats, Floats, Floats]:
    """As `match_moments`, where the clicks' variance is `dispersion` times the binomial's.

    Dividing the count by the dispersion is unbiased whatever the clumps' sizes. But that is no
    distribution, so it cannot tell which dispersion is right. A beta-binomial can, and takes its
    place in the marginal likelihood, at the fitted rate.
    """
    dispersion = np.minimum(dispersion, max(exposure + 1, 2.0) / 2)  # few impressions cannot clump
    fitted, fitted_variance, evidence = match_moments(
        mean, variance, exposure / dispersion, clicks / dispersion
    )
    misses = exposure - clicks
    for p in indices(len(mean)):
        odds, excess = exp(fitted[p]), dispersion[p] - 1
        binomial = clicks * fitted[p] - exposure * log(1.0 + odds)
        strength = (exposure - dispersion[p]) / excess  # the sum of the beta's two shapes
        of_misses = strength / (1.0 + odds)
        clumped = _log_rising(odds * of_misses, clicks) + _log_rising(of_misses, misses)
        clumped -= _log_rising(strength, exposure)
        evidence[p] += clumped - binomial / dispersion[p] if excess > _LEAST_EXCESS else 0.0
    return fitted, fitted_variance, evidence


@inlined
def _log_rising(start: float, count: float) -> float:
    """lgamma(start + count) - lgamma(start), by Stirling's series three steps up, to vectorise."""
    low = max(start, 1e-100)
    high = low + count
    steps = high * (high + 1) * (high + 2) / (low * (low + 1) * (low + 2))
    low, high = low + 3, high + 3
    leading = (low - 0.5) * log(high / low) + count * (log(high) - 1)
    return leading + _stirling_rest(high) - _stirling_rest(low) - log(steps)


@inlined
def _stirling_rest(x: float) -> float:
    inverse = 1 / x
    return inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
