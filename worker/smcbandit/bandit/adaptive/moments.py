"""The posterior of one logit, from a normal prior and a binomial count."""

import math

import numpy as np
from numba import njit

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
# The rule integrates against a standard normal; these weights divide that density out again.
_FLAT_WEIGHTS = _WEIGHTS * np.exp(_NODES**2 / 2)


@njit(cache=True)
def match_moments(
    mean: float, variance: float, exposure: float, clicks: float
) -> tuple[float, float, float]:
    """The posterior mean and variance, and the count's log marginal likelihood."""
    mode, curvature = _find_mode(mean, variance, exposure, clicks)
    width = 1.0 / math.sqrt(curvature)
    peak = _log_density(mode, mean, variance, exposure, clicks)
    mass = first = second = 0.0
    for index in range(len(_NODES)):
        shift = width * _NODES[index]
        height = _log_density(mode + shift, mean, variance, exposure, clicks) - peak
        weight = _FLAT_WEIGHTS[index] * math.exp(height)
        mass += weight
        first += weight * shift
        second += weight * shift * shift
    first /= mass
    log_likelihood = peak + math.log(mass * width / math.sqrt(2 * math.pi * variance))
    return mode + first, second / mass - first * first, log_likelihood


@njit(cache=True)
def _log_density(
    logit: float, mean: float, variance: float, exposure: float, clicks: float
) -> float:
    softplus = max(logit, 0.0) + math.log1p(math.exp(-abs(logit)))
    return clicks * logit - exposure * softplus - 0.5 * (logit - mean) ** 2 / variance


@njit(cache=True)
def _find_mode(mean: float, variance: float, exposure: float, clicks: float) -> tuple[float, float]:
    """Newton's method, kept inside a bracket because it overshoots on a large count."""
    low, high = mean + variance * (clicks - exposure), mean + variance * clicks
    mode, curvature = mean, 1.0 / variance
    for _ in range(200):
        rate = 0.5 + 0.5 * math.tanh(0.5 * mode)
        slope = clicks - exposure * rate - (mode - mean) / variance
        curvature = exposure * rate * (1.0 - rate) + 1.0 / variance
        if slope * slope < 1e-8 * curvature:
            break
        if slope > 0:
            low = max(low, mode)
        else:
            high = min(high, mode)
        reach = 2.0 + abs(mode - mean)
        mode += min(max(slope / curvature, -reach), reach)
        if not low <= mode <= high:
            mode = 0.5 * (low + high)
    return mode, curvature
