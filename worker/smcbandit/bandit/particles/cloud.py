"""The particles, and the prior that they are drawn from.

An arm's coefficient is `shared + effects`. Under the hierarchical prior, `shared` is the arms' mean
and `spread` their standard deviation, and both are learned. A shared feature has no effects.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.spreads import LogNormal, redraw_spread


class ColumnPrior(NamedTuple):
    mean: float
    sd: float  # of the shared part; 0 fixes it at `mean`
    spread: LogNormal  # a median of 0 makes the column shared, and a log_sd of 0 fixes the spread


@dataclass
class Cloud:
    priors: list[ColumnPrior]
    shared: Floats  # (particles, columns)
    spread_scores: Floats  # (particles, columns): standard scores under the spread's prior
    effects: Floats  # (particles, arms, columns)

    @classmethod
    def empty(cls, num_particles: int) -> Self:
        none = np.zeros((num_particles, 0))
        return cls([], none, none.copy(), np.zeros((num_particles, 0, 0)))

    @property
    def shared_means(self) -> Floats:
        return np.array([prior.mean for prior in self.priors])

    @property
    def shared_sds(self) -> Floats:
        return np.array([prior.sd for prior in self.priors])

    @property
    def spread_log_sds(self) -> Floats:
        return np.array([prior.spread.log_sd for prior in self.priors])

    @property
    def spreads(self) -> Floats:
        medians: Floats = np.array([prior.spread.median for prior in self.priors])
        return medians * np.exp(self.spread_log_sds * self.spread_scores)

    @property
    def free_shared(self) -> Ints:
        """The columns whose shared part is not fixed."""
        return np.flatnonzero(self.shared_sds)

    @property
    def per_arm(self) -> Ints:
        return np.flatnonzero([prior.spread.median for prior in self.priors])

    @property
    def flat(self) -> Floats:
        """A copy of the coefficients that are free to vary, as (particles, coefficients)."""
        effects = self.effects[:, :, self.per_arm].reshape(len(self.effects), -1)
        return np.hstack([self.shared[:, self.free_shared], effects])

    def with_flat(self, flat: Floats) -> "Cloud":
        cloud, free, per_arm = self.copy(), self.free_shared, self.per_arm
        cloud.shared[:, free] = flat[:, : len(free)]
        shape = *self.effects.shape[:2], len(per_arm)
        cloud.effects[:, :, per_arm] = flat[:, len(free) :].reshape(shape)
        return cloud

    def add_column(self, rng: np.random.Generator, prior: ColumnPrior) -> None:
        count, num_arms, _ = self.effects.shape
        self.priors.append(prior)
        self.shared = np.column_stack([self.shared, rng.normal(prior.mean, prior.sd, count)])
        self.spread_scores = np.column_stack([self.spread_scores, rng.standard_normal(count)])
        effects = self.spreads[:, -1:] * rng.standard_normal((count, num_arms))
        self.effects = np.concatenate([self.effects, effects[:, :, None]], axis=2)

    def remove_column(self, column: int) -> None:
        del self.priors[column]
        self.shared = np.delete(self.shared, column, axis=1)
        self.spread_scores = np.delete(self.spread_scores, column, axis=1)
        self.effects = np.delete(self.effects, column, axis=2)

    def add_arm(self, rng: np.random.Generator) -> None:
        effects = self.spreads * rng.standard_normal(self.shared.shape)
        self.effects = np.concatenate([self.effects, effects[:, None]], axis=1)

    def take(self, particles: Ints) -> "Cloud":
        """A copy."""
        return Cloud(
            self.priors,
            self.shared[particles],
            self.spread_scores[particles],
            self.effects[particles],
        )

    def copy(self) -> "Cloud":
        return self.take(np.arange(len(self.shared)))

    def accept(self, trial: "Cloud", log_ratio: Floats, rng: np.random.Generator) -> Ints:
        """Metropolis's rule, for each particle. Returns those that moved."""
        moved = np.flatnonzero(log_ratio > -rng.standard_exponential(len(log_ratio)))
        self.shared[moved] = trial.shared[moved]
        self.spread_scores[moved] = trial.spread_scores[moved]
        self.effects[moved] = trial.effects[moved]
        return moved

    def redraw_hierarchy(self, rng: np.random.Generator) -> None:
        """Moves the arms' mean and spread given their coefficients, which stay as they are."""
        for column in np.flatnonzero(self.spread_log_sds).tolist():
            self._redraw_column(rng, column, self.priors[column])

    def _redraw_column(self, rng: np.random.Generator, column: int, prior: ColumnPrior) -> None:
        coefficients = self.shared[:, column, None] + self.effects[:, :, column]
        scores, num_arms = self.spread_scores[:, column], self.effects.shape[1]
        arm_precision = prior.spread.at(scores) ** -2
        precision = prior.sd**-2 + num_arms * arm_precision
        mean = (prior.mean / prior.sd**2 + coefficients.sum(axis=1) * arm_precision) / precision
        self.shared[:, column] = rng.normal(mean, precision**-0.5)
        self.effects[:, :, column] = coefficients - self.shared[:, column, None]
        self.spread_scores[:, column] = redraw_spread(
            rng, scores, prior.spread, self.effects[:, :, column], extra_variance=0.0
        )
