"""Markov moves that spread out the copies which resampling makes."""

from collections.abc import Callable

import numpy as np

from smcbandit.arrays import Floats


def metropolis(
    rng: np.random.Generator,
    values: Floats,
    log_density: Callable[[Floats], Floats],
    step_size: float,
    num_steps: int,
) -> Floats:
    """Random-walk Metropolis on one scalar for each particle. Leaves `log_density` invariant."""
    current = log_density(values)
    for _ in range(num_steps):
        proposed_values = values + step_size * rng.standard_normal(values.shape)
        proposed = log_density(proposed_values)
        accepted = proposed - current > -rng.standard_exponential(values.shape)
        values = np.where(accepted, proposed_values, values)
        current = np.where(accepted, proposed, current)
    return values


def wander(rng: np.random.Generator, scores: Floats, correlation: Floats | float) -> Floats:
    """One autoregressive step. Leaves the standard normal distribution invariant."""
    noise = rng.standard_normal(scores.shape)
    moved: Floats = correlation * scores + np.sqrt(1.0 - correlation**2) * noise
    return moved
