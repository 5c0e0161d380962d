"""The log-normal prior of a positive hyperparameter, and the move for one that is a spread."""

from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.smc.moves import metropolis


class LogNormal(NamedTuple):
    median: float
    log_sd: float

    def at(self, scores: Floats) -> Floats:
        """The values that lie `scores` standard deviations from the median."""
        return self.median * np.exp(self.log_sd * scores)


def redraw_spread(
    rng: np.random.Generator,
    scores: Floats,
    prior: LogNormal,
    effects: Floats,
    extra_variance: Floats | float,
) -> Floats:
    """New standard scores, given each particle's zero-mean `effects`: (particles, effects)."""

    def log_density(candidates: Floats) -> Floats:
        variance = prior.at(candidates)[:, None] ** 2 + extra_variance
        misfit: Floats = (effects**2 / variance + np.log(variance)).sum(axis=1)
        return -0.5 * (candidates**2 + misfit)

    posterior_sd = (1 + 2 * effects.shape[1] * prior.log_sd**2) ** -0.5
    return metropolis(rng, scores, log_density, step_size=2 * posterior_sd, num_steps=4)
