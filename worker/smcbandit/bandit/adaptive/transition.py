"""Moves the shared block on in time, and has the arms lean on the new block in place of the old."""

import numpy as np
from numba import njit

from smcbandit.arrays import Floats
from smcbandit.bandit.adaptive.kernels import Blocks
from smcbandit.bandit.adaptive.matrices import cholesky, multiply, solve_in_place


@njit(cache=True)
def move_shared(blocks: Blocks, transition: Floats, shift: Floats, noise: Floats) -> None:
    """shared = transition @ shared + shift + Normal(0, diag(noise)), in each particle, in place."""
    shared_mean, shared_covariance, offset, loading, residual = blocks
    num_particles, num_arms, num_columns, size = loading.shape
    work = np.zeros((5, size, size))
    recall, doubt, old_covariance = work[0], work[1], work[2]
    unrecalled, leaning = np.empty(size), np.empty((num_columns, size))
    for particle in range(num_particles):
        mean, covariance = shared_mean[particle], shared_covariance[particle]
        old_covariance[:], unrecalled[:] = covariance, mean
        _step_covariance(covariance, transition[particle], noise[particle], work)
        for i in range(size):
            mean[i] = shift[particle, i] + _dot(transition[particle, i], unrecalled)
        for i in range(size):
            unrecalled[i] -= _dot(recall[i], mean)
        for arm in range(num_arms):
            own = loading[particle, arm]
            multiply(own, doubt, leaning)
            for i in range(num_columns):
                for k in range(size):
                    offset[particle, arm, i] += own[i, k] * unrecalled[k]
                    for j in range(num_columns):
                        residual[particle, arm, i, j] += leaning[i, k] * own[j, k]
            multiply(own, recall, leaning)
            for i in range(num_columns):
                for k in range(size):
                    own[i, k] = leaning[i, k]


@njit(cache=True)
def _step_covariance(covariance: Floats, transition: Floats, noise: Floats, work: Floats) -> None:
    """Also leaves in `work` the old block given the new: its regression on it, and its doubt."""
    recall, doubt, old_covariance, missed, scratch = work[0], work[1], work[2], work[3], work[4]
    size = len(noise)
    multiply(old_covariance, transition.T, recall)
    multiply(transition, recall, covariance)
    for i in range(size):
        covariance[i, i] += noise[i]
        for j in range(i):
            covariance[j, i] = covariance[i, j]
    cholesky(covariance, scratch)
    solve_in_place(scratch, recall)

    # Joseph's form keeps the doubt positive despite rounding.
    multiply(recall, transition, missed)
    for i in range(size):
        missed[i, i] -= 1.0
    multiply(missed, old_covariance, scratch)
    multiply(scratch, missed.T, doubt)
    for i in range(size):
        for j in range(size):
            for k in range(size):
                doubt[i, j] += recall[i, k] * noise[k] * recall[j, k]


@njit(cache=True, inline="always")
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total
