"""The posterior of one logit, from each particle's binomial count and normal prior.

Every loop runs over the particles without a branch, so that it vectorises.
"""

import math

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.smc.compiled import indices, kernel
from smcbandit.smc.elementary import exp, log

_NODES, _WEIGHTS = (half[3:].copy() for half in np.polynomial.hermite_e.hermegauss(7))
# The rule integrates against a standard normal; these weights divide that density out again.
_FLAT_WEIGHTS = _WEIGHTS * np.exp(_NODES**2 / 2)


@kernel
def match_moments(
    mean: Floats, variance: Floats, exposure: Floats, clicks: Floats
) -> tuple[Floats, Floats, Floats]:
    """The posterior means and variances, and the count's log marginal likelihoods.

    Heights are taken relative to the mode's, and nodes in pairs, which saves most exponentials.
    """
    precision = 1.0 / variance
    mode, rate, miss = _find_mode(mean, precision, exposure, clicks)
    width = 1.0 / np.sqrt(exposure * rate * miss + precision)
    tilt = clicks - (mode - mean) * precision
    mass, first, second = np.full(len(mean), _FLAT_WEIGHTS[0]), 0.0 * mean, 0.0 * mean
    for index in range(1, len(_NODES)):
        node, weight = _NODES[index], _FLAT_WEIGHTS[index]
        for p in indices(len(mean)):
            shift = width[p] * node
            odds, bend = exp(shift), 0.5 * precision[p] * shift * shift
            above = exp(tilt[p] * shift - bend - exposure[p] * log(miss[p] + rate[p] * odds))
            below = exp(-tilt[p] * shift - bend - exposure[p] * log(miss[p] + rate[p] / odds))
            mass[p] += weight * (above + below)
            first[p] += weight * (above - below) * shift
            second[p] += weight * (above + below) * shift * shift

    log_likelihood = np.empty(len(mean))
    for p in indices(len(mean)):
        softplus = max(mode[p], 0.0) - log(max(rate[p], miss[p]))
        peak = (
            clicks[p] * mode[p]
            - exposure[p] * softplus
            - 0.5 * precision[p] * (mode[p] - mean[p]) ** 2
        )
        log_likelihood[p] = peak + log(mass[p] * width[p] * math.sqrt(precision[p] / math.tau))
    first /= mass
    return mode + first, second / mass - first * first, log_likelihood


@kernel
def _find_mode(
    mean: Floats, precision: Floats, exposure: Floats, clicks: Floats
) -> tuple[Floats, Floats, Floats]:
    """Newton's method, kept inside a bracket because it overshoots on a large count.

    Also returns the rate there, and one minus the rate.
    """
    lows, highs = mean + (clicks - exposure) / precision, mean + clicks / precision
    modes, rates, misses = mean.copy(), np.empty(len(mean)), np.empty(len(mean))
    for _ in range(200):
        for p in indices(len(mean)):
            odds = exp(-abs(modes[p]))
            likelier = 1.0 / (1.0 + odds)
            rates[p] = likelier if modes[p] > 0 else odds * likelier
            misses[p] = odds * likelier if modes[p] > 0 else likelier
        unsettled = 0
        for p in indices(len(mean)):
            mode, gap = modes[p], modes[p] - mean[p]
            slope = clicks[p] - exposure[p] * rates[p] - gap * precision[p]
            curvature = exposure[p] * rates[p] * misses[p] + precision[p]
            low = max(lows[p], mode if slope > 0 else -math.inf)
            high = min(highs[p], math.inf if slope > 0 else mode)
            moved = mode + min(max(slope / curvature, -2.0 - abs(gap)), 2.0 + abs(gap))
            moved = moved if (low <= moved) & (moved <= high) else 0.5 * (low + high)
            is_unsettled = slope * slope >= 1e-8 * curvature
            lows[p], highs[p], modes[p] = low, high, moved if is_unsettled else mode
            unsettled += is_unsettled
        if not unsettled:
            break
    return modes, rates, misses
