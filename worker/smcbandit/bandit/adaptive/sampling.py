"""Turns standard normal noise into draws of the coefficients."""

import math

import numpy as np
from numba import njit

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.adaptive.kernels import Blocks


@njit(cache=True)
def draw_coefficients(blocks: Blocks, particles: Ints, noise: Floats) -> Floats:
    """One draw from each of `particles`, which are best given in runs.

    `noise` is (draws, 1 + (1 + arms) * columns). The result is (draws, 1 + arms, columns): the
    shared coefficients, then each arm's own.
    """
    shared_mean, shared_covariance, offset, loading, residual = blocks
    _, num_arms, num_columns = offset.shape
    draws = np.empty((len(particles), 1 + num_arms, num_columns))
    shared = np.empty(num_columns + 1)
    shared_root = np.zeros((num_columns + 1, num_columns + 1))
    arm_roots = np.zeros((num_arms, num_columns, num_columns))
    for draw in range(len(particles)):
        particle = particles[draw]
        if draw == 0 or particle != particles[draw - 1]:
            _cholesky(shared_covariance[particle], shared_root)
            for arm in range(num_arms):
                _cholesky(residual[particle, arm], arm_roots[arm])
        shared[:] = shared_mean[particle]
        _add_product(shared, shared_root, noise[draw])
        draws[draw, 0] = shared[1:]
        for arm in range(num_arms):
            own = draws[draw, 1 + arm]
            own[:] = offset[particle, arm]
            _add_product(own, loading[particle, arm], shared)
            _add_product(own, arm_roots[arm], noise[draw, 1 + (1 + arm) * num_columns :])
    return draws


@njit(cache=True, inline="always")
def _add_product(total: Floats, matrix: Floats, vector: Floats) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            total[i] += matrix[i, j] * vector[j]


@njit(cache=True)
def _cholesky(matrix: Floats, root: Floats) -> None:
    """Fills the lower triangle. Unlike LAPACK's, it accepts a direction with no variance."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if i == j:
                root[i, i] = math.sqrt(rest) if rest > 1e-13 * matrix[i, i] else 0.0
            else:
                root[i, j] = rest / root[j, j] if root[j, j] > 0.0 else 0.0
