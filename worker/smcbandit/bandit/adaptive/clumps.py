"""The likelihood of a count whose clicks come in clumps: "Dispersion" in docs/model.md."""

import math

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.bandit.adaptive.moments import match_moments
from smcbandit.smc.compiled import indices, kernel
from smcbandit.smc.elementary import exp, log

_LEAST_EXCESS = 1e-4  # below this, rounding would swamp the difference from a binomial


@kernel
def match_clumped(
    mean: Floats, variance: Floats, exposure: float, clicks: float, dispersion: Floats
) -> tuple[Floats, Floats, Floats]:
    """As `match_moments`, where the clicks' variance is `dispersion` times the binomial's.

    Dividing the count by the dispersion is unbiased whatever the clumps' sizes. But that is no
    distribution, so it cannot tell which dispersion is right. A negative binomial can, and takes
    its place in the marginal likelihood, at the fitted rate.
    """
    dispersion = np.minimum(dispersion, max(exposure, 1.0))  # no clump outnumbers its count
    fitted, fitted_variance, evidence = match_moments(
        mean, variance, exposure / dispersion, clicks / dispersion
    )
    for p in indices(len(mean)):
        if dispersion[p] - 1 < _LEAST_EXCESS:
            continue
        odds = exp(-abs(fitted[p]))
        softplus = max(fitted[p], 0.0) + log(1.0 + odds)
        binomial = clicks * fitted[p] - exposure * softplus
        # The rarer outcome is the one that is nearly Poisson, once it has a Poisson's variance.
        rarer = exposure - clicks if fitted[p] > 0 else clicks
        clumping = _log_ratio((1 + odds) * rarer, exposure * odds, dispersion[p])
        evidence[p] += binomial * (1 - 1 / dispersion[p]) + clumping
    return fitted, fitted_variance, evidence


@kernel
def _log_ratio(clicks: float, expected: float, dispersion: float) -> float:
    """Of a negative binomial's probability to a Poisson's."""
    shape = max(expected / (dispersion - 1), 1e-300)
    rising = math.lgamma(clicks + shape) - math.lgamma(shape) if clicks else 0.0
    return rising - clicks * log(shape) - (clicks + shape) * log(dispersion) + expected
