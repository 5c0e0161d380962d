"""Turns standard normal noise into draws of the level and the arms' intercepts."""

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.adaptive.gaussians import LEVEL, SHARED_SIZE
from smcbandit.bandit.adaptive.transition import Blocks
from smcbandit.smc.compiled import inlined, kernel
from smcbandit.smc.matrices import cholesky


@kernel
def draw_intercepts(blocks: Blocks, design: Floats, particles: Ints, noise: Floats) -> Floats:
    """One draw from each of `particles`, which are best given in runs.

    `noise` is (shared + arms, draws), and the result is (1 + arms, draws): the level, and then the
    rest of each arm's logit. With draws as the last axis, each loop over a run is vectorised.
    """
    shared_mean, shared_covariance, offset, loading, residual = blocks
    shared, root = np.zeros((SHARED_SIZE, len(particles))), np.zeros((SHARED_SIZE, SHARED_SIZE))
    draws = np.zeros((1 + len(design), len(particles)))
    end = 0
    while end < len(particles):
        start, particle = end, particles[end]
        while end < len(particles) and particles[end] == particle:
            end += 1
        run = np.uint64(start), np.uint64(end)  # unsigned indices need no check for wrapping
        cholesky(shared_covariance[particle], root)
        for i in range(SHARED_SIZE):
            _add_constant(shared, i, shared_mean[particle, i], run)
            for j in range(i + 1):
                _add_scaled(shared, i, root[i, j], noise, j, run)
        _add_scaled(draws, 0, 1.0, shared, LEVEL, run)
        for arm in range(len(design)):
            _add_constant(draws, 1 + arm, offset[particle, arm], run)
            for j in range(SHARED_SIZE):
                leaning = loading[particle, arm, j] + design[arm, j] - (j == LEVEL)
                _add_scaled(draws, 1 + arm, leaning, shared, j, run)
            own_sd = np.sqrt(residual[particle, arm])
            _add_scaled(draws, 1 + arm, own_sd, noise, SHARED_SIZE + arm, run)
    return draws


@inlined
def _add_constant(total: Floats, row: int, value: float, run: tuple[np.uint64, np.uint64]) -> None:
    for draw in range(run[0], run[1]):
        total[row, draw] += value


@inlined
def _add_scaled(
    total: Floats,
    row: int,
    by: float,
    source: Floats,
    source_row: int,
    run: tuple[np.uint64, np.uint64],
) -> None:
    for draw in range(run[0], run[1]):
        total[row, draw] += by * source[source_row, draw]
