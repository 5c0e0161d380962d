"""Puts evidence into the particles' Gaussians, and takes it out.

A site is a Gaussian stand-in for a likelihood: exp(scale + shift * y - precision * y**2 / 2).
"""

import math
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.adaptive.clumps import match_clumped
from smcbandit.bandit.adaptive.gaussians import SHARED_SIZE
from smcbandit.bandit.adaptive.transition import Blocks
from smcbandit.smc.compiled import indices, kernel
from smcbandit.smc.elementary import log


class Projection(NamedTuple):
    """Of y = arm + design @ shared, in each particle."""

    mean: Floats
    variance: Floats
    with_shared: Floats  # (particles, shared): covariances


@kernel
def fit_sites(
    blocks: Blocks, design: Floats, counts: Floats, dispersion: Floats, sites: Floats, arms: Ints
) -> Floats:
    """Refits the sites of `arms` to their counts, in place, by expectation propagation.

    `counts` is (arms, 3): exposure, clicks, and what their contexts add to the logit. `sites` is
    (arms, particles, 3): precision, shift, scale. Returns the change in each particle's log
    marginal likelihood.
    """
    gains = np.zeros(len(dispersion))
    for arm in arms:
        y = _project(blocks, arm, design[arm])
        precision, shift = _refit(sites[arm], y, counts[arm], dispersion, gains)
        _multiply(blocks, arm, design[arm], y, precision, shift)
    return gains


@kernel
def swap_prior(blocks: Blocks, old_variance: Floats, new_variance: Floats) -> None:
    """Replaces the arms' zero-mean prior factor. The variances are (particles, arms)."""
    num_particles, num_arms = new_variance.shape
    alone, change = np.zeros(SHARED_SIZE), np.empty(num_particles)
    for arm in range(num_arms):
        y = _project(blocks, arm, alone)
        for p in range(num_particles):
            # No posterior is wider than its prior. Where approximation has made one so,
            # taking the whole old factor away could leave no distribution at all.
            change[p] = 1.0 / new_variance[p, arm] - 1.0 / max(old_variance[p, arm], y.variance[p])
        _multiply(blocks, arm, alone, y, change, np.zeros(num_particles))


@kernel
def logit_moments(blocks: Blocks, design: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance of each arm's logit. The particles count by their precision too, so
    that a few which have just tried a jump do not loosen it."""
    means, variances = np.zeros(len(design)), np.zeros(len(design))
    for arm in range(len(design)):
        y, precision = _project(blocks, arm, design[arm]), 0.0
        for p in indices(len(weights)):
            precision += weights[p] / y.variance[p]
            means[arm] += weights[p] / y.variance[p] * y.mean[p]
        means[arm], variances[arm] = means[arm] / precision, 1 / precision
    return means, variances


@kernel
def is_finite(blocks: Blocks, log_weights: Floats) -> bool:
    total = log_weights.sum()
    mean, covariance, offset, loading, residual = blocks
    for block in (
        mean.ravel(),
        covariance.ravel(),
        offset.ravel(),
        loading.ravel(),
        residual.ravel(),
    ):
        for entry in indices(len(block)):
            total += block[entry]
    return math.isfinite(total)


@kernel
def _project(blocks: Blocks, arm: int, design: Floats) -> Projection:
    shared_mean, covariance, offset, loading, residual = blocks
    count = len(offset)
    y = Projection(np.empty(count), np.empty(count), np.empty((count, SHARED_SIZE)))
    for p in indices(count):
        mean, variance = offset[p, arm], residual[p, arm]
        for i in range(SHARED_SIZE):
            across = 0.0
            for j in range(SHARED_SIZE):
                across += covariance[p, i, j] * (loading[p, arm, j] + design[j])
            y.with_shared[p, i] = across
            mean += (loading[p, arm, i] + design[i]) * shared_mean[p, i]
            variance += (loading[p, arm, i] + design[i]) * across
        y.mean[p], y.variance[p] = mean, variance
    return y


@kernel
def _multiply(
    blocks: Blocks, arm: int, design: Floats, y: Projection, precision: Floats, shift: Floats
) -> None:
    """Multiplies in a site on y. No other arm is touched."""
    shared_mean, covariance, offset, loading, residual = blocks
    for p in indices(len(offset)):
        own = residual[p, arm] / (1.0 + precision[p] * residual[p, arm])
        offset[p, arm] += own * (shift[p] - precision[p] * offset[p, arm])
        residual[p, arm] = own
        total = 1.0 / (1.0 + precision[p] * y.variance[p])
        for i in range(SHARED_SIZE):
            loading[p, arm, i] -= own * precision[p] * (loading[p, arm, i] + design[i])
            pull = total * y.with_shared[p, i]
            shared_mean[p, i] += pull * (shift[p] - precision[p] * y.mean[p])
            for j in range(SHARED_SIZE):
                covariance[p, i, j] -= pull * precision[p] * y.with_shared[p, j]


@kernel
def _refit(
    sites: Floats, y: Projection, count: Floats, dispersion: Floats, gains: Floats
) -> tuple[Floats, Floats]:
    """Divides each particle's site out of a logit's marginal, and fits it anew against the rest.

    Returns the changes in their precisions and shifts.
    """
    size, (exposure, clicks, context) = len(sites), count
    rest_mean, rest_variance = np.empty(size), np.empty(size)
    for p in indices(size):
        rest_variance[p] = 1.0 / max(1.0 / y.variance[p] - sites[p, 0], 1e-3)
        rest_mean[p] = rest_variance[p] * (y.mean[p] / y.variance[p] - sites[p, 1])
    # A click proves its own impression. Without that, late clicks alone would have no upper bound.
    new_mean, new_variance, evidence = match_clumped(
        rest_mean + context, rest_variance, max(exposure, clicks), clicks, dispersion
    )
    added_precision, added_shift = np.empty(size), np.empty(size)
    for p in indices(size):
        mean, variance, fitted = rest_mean[p], rest_variance[p], new_mean[p] - context
        precision = max(1.0 / new_variance[p] - 1.0 / variance, 0.0)
        shift = fitted * precision + (fitted - mean) / variance
        gains[p] += evidence[p] - sites[p, 2] - _log_mass(mean, variance, sites[p, 0], sites[p, 1])
        added_precision[p], added_shift[p] = precision - sites[p, 0], shift - sites[p, 1]
        sites[p, 0], sites[p, 1] = precision, shift
        sites[p, 2] = evidence[p] - _log_mass(mean, variance, precision, shift)
    return added_precision, added_shift


@kernel
def _log_mass(mean: float, variance: float, precision: float, shift: float) -> float:
    """The log expectation of an unscaled site under a normal distribution."""
    growth = 1.0 + precision * variance
    exponent = shift * (2 * mean + shift * variance) - precision * mean**2
    return 0.5 * (exponent / growth - log(growth))
