"""Compiled loops over the particles' Gaussians, whose arrays `gaussians.py` describes.

A site is a Gaussian stand-in for a likelihood: exp(scale + shift * y - precision * y**2 / 2).
"""

import math

import numpy as np
from numba import njit

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.adaptive.moments import match_moments

# shared_mean, shared_covariance, offset, loading, residual
Blocks = tuple[Floats, Floats, Floats, Floats, Floats]


@njit(cache=True)
def fit_sites(
    blocks: Blocks, arms: Ints, rows: Floats, counts: Floats, sites: Floats, chosen: Ints
) -> Floats:
    """Refits the `chosen` sites to their counts, in place, by expectation propagation.

    `counts` is (cells, 2): exposure, clicks. `sites` is (cells, particles, 3): precision, shift,
    scale. Returns the change in each particle's log marginal likelihood.
    """
    gains = np.zeros(sites.shape[1])
    work = np.empty((3, blocks[0].shape[1]))
    for particle in range(len(gains)):
        for cell in chosen:
            arm, row, site = arms[cell], rows[cell], sites[cell, particle]
            mean, own, shared = _project(blocks, particle, arm, row, 1.0, work)
            old_precision, old_shift = site[0], site[1]
            gains[particle] += _refit(site, mean, own + shared, counts[cell, 0], counts[cell, 1])
            precision, shift = site[0] - old_precision, site[1] - old_shift
            _multiply(blocks, particle, arm, row, work, mean, own, shared, precision, shift)
    return gains


@njit(cache=True)
def swap_prior(blocks: Blocks, old_variance: Floats, new_variance: Floats) -> None:
    """Replaces the arms' zero-mean prior factor. The variances are (particles, arms, columns)."""
    num_particles, num_arms, num_columns = new_variance.shape
    work = np.empty((3, blocks[0].shape[1]))
    row = np.zeros(num_columns)
    for particle in range(num_particles):
        for arm in range(num_arms):
            for column in range(num_columns):
                row[column] = 1.0
                mean, own, shared = _project(blocks, particle, arm, row, 0.0, work)
                # No posterior is wider than its prior. Where approximation has made one so,
                # taking the whole old factor away could leave no distribution at all.
                old_precision = min(1.0 / old_variance[particle, arm, column], 1.0 / (own + shared))
                change = 1.0 / new_variance[particle, arm, column] - old_precision
                _multiply(blocks, particle, arm, row, work, mean, own, shared, change, 0.0)
                row[column] = 0.0


@njit(cache=True)
def _refit(site: Floats, mean: float, variance: float, exposure: float, clicks: float) -> float:
    """Divides the site out of a logit's marginal, and fits it anew against the rest."""
    cavity_variance = 1.0 / max(1.0 / variance - site[0], 1e-3)
    cavity_mean = cavity_variance * (mean / variance - site[1])
    before = site[2] + _log_mass(cavity_mean, cavity_variance, site[0], site[1])
    # A click proves its own impression. Without that, late clicks alone would have no upper bound.
    exposure = max(exposure, clicks)
    new_mean, new_variance, after = match_moments(cavity_mean, cavity_variance, exposure, clicks)
    site[0] = max(1.0 / new_variance - 1.0 / cavity_variance, 0.0)
    site[1] = new_mean * site[0] + (new_mean - cavity_mean) / cavity_variance
    site[2] = after - _log_mass(cavity_mean, cavity_variance, site[0], site[1])
    return float(after - before)


@njit(cache=True)
def _log_mass(mean: float, variance: float, precision: float, shift: float) -> float:
    """The log expectation of an unscaled site under a normal distribution."""
    growth = 1.0 + precision * variance
    exponent = 2 * mean * shift + shift * shift * variance - precision * mean * mean
    return 0.5 * (exponent / growth - math.log(growth))


@njit(cache=True, inline="always")
def _project(
    blocks: Blocks, particle: int, arm: int, row: Floats, shared_weight: float, work: Floats
) -> tuple[float, float, float]:
    """The mean of y = row . (arm + shared_weight * shared), and its variance in two parts.

    Leaves in `work`: y's loading on the shared block, its covariance with that block, and its
    covariance with the arm's residual.
    """
    shared_mean, shared_covariance, offset, loading, residual = blocks
    size, num_columns = shared_mean.shape[1], len(row)
    mean = own = shared = 0.0
    for j in range(size):
        work[0, j] = work[1, j] = work[2, j] = 0.0
    for i in range(num_columns):
        if row[i] != 0.0:  # one-hot rows are mostly zeros
            mean += row[i] * offset[particle, arm, i]
            work[0, size - num_columns + i] += shared_weight * row[i]
            for j in range(size):
                work[0, j] += row[i] * loading[particle, arm, i, j]
            for j in range(num_columns):
                work[2, j] += row[i] * residual[particle, arm, i, j]
    for i in range(size):
        mean += work[0, i] * shared_mean[particle, i]
        for j in range(size):
            work[1, j] += work[0, i] * shared_covariance[particle, i, j]
    for i in range(size):
        shared += work[0, i] * work[1, i]
    for i in range(num_columns):
        own += row[i] * work[2, i]
    return mean, own, shared


@njit(cache=True, inline="always")
def _multiply(
    blocks: Blocks,
    particle: int,
    arm: int,
    row: Floats,
    work: Floats,
    mean: float,
    own: float,
    shared: float,
    precision: float,
    shift: float,
) -> None:
    """Multiplies a site on the y last projected into one particle. No other arm is touched."""
    shared_mean, shared_covariance, offset, loading, residual = blocks
    size, num_columns = shared_mean.shape[1], len(row)
    own_gain = 1.0 / (1.0 + precision * own)
    total_gain = 1.0 / (1.0 + precision * (own + shared))
    own_surprise = shift
    for i in range(num_columns):
        own_surprise -= precision * row[i] * offset[particle, arm, i]
    for i in range(num_columns):
        offset[particle, arm, i] += work[2, i] * own_gain * own_surprise
        pull = precision * own_gain * work[2, i]
        for j in range(size):
            loading[particle, arm, i, j] -= pull * work[0, j]
        for j in range(num_columns):
            residual[particle, arm, i, j] -= pull * work[2, j]
    for i in range(size):
        shared_mean[particle, i] += work[1, i] * total_gain * (shift - precision * mean)
        pull = precision * total_gain * work[1, i]
        for j in range(size):
            shared_covariance[particle, i, j] -= pull * work[1, j]
