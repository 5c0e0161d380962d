"""What the particles range over: how far apart the arms lie, how fast they change, and how much
their clicks clump."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from smcbandit.arrays import Bools, Floats, Ints, grown
from smcbandit.bandit.adaptive.prior import Prior
from smcbandit.bandit.adaptive.watchers import NO_ARM
from smcbandit.bandit.spreads import redraw_spread
from smcbandit.smc.moves import wander

# The spread's move is approximate under drift, and without a bound its error can feed on itself.
WIDEST_SCORE = 3.0


@dataclass
class Hyperparameters:
    """Each particle's values, as standard scores under their priors."""

    prior: Prior
    spread_scores: Floats  # (particles,)
    rate_scores: Floats  # (particles, 4): arm drift, level drift, jumps, dispersion
    jump_variance: Floats  # (particles, arms): what is left of the width that a jump added
    jumped_arms: Ints  # (particles,): the arm that last jumped alone
    new_jumps: Floats  # (particles, arms): 1 where an arm has jumped since `take_jumps` gave it
    rounds: int = 0

    @classmethod
    def from_prior(cls, rng: np.random.Generator, num_particles: int, prior: Prior) -> Self:
        """A Latin hypercube, which covers each prior evenly even with few particles."""
        quantiles = ndtri((np.arange(num_particles) + 0.5) / num_particles)
        scores = rng.permuted(np.tile(quantiles[:, None], 5), axis=0)
        return cls(
            prior,
            spread_scores=scores[:, 0].copy(),
            rate_scores=scores[:, 1:].copy(),
            jump_variance=np.zeros((num_particles, 0)),
            jumped_arms=np.full(num_particles, NO_ARM),
            new_jumps=np.zeros((num_particles, 0)),
        )

    @property
    def arm_spread(self) -> Floats:
        return self.prior.arm_spread.at(self.spread_scores)

    @property
    def arm_drift(self) -> Floats:
        return self.prior.arm_drift.at(self.rate_scores[:, 0])

    @property
    def arm_fading(self) -> Floats:
        """The share of what is known of the arms that drift wears away in a day."""
        return (self.arm_drift / self.arm_spread) ** 2

    @property
    def level_drift(self) -> Floats:
        return self.prior.level_drift.at(self.rate_scores[:, 1])

    @property
    def jump_rate(self) -> Floats:
        return self.prior.jump_rate.at(self.rate_scores[:, 2])

    @property
    def dispersion(self) -> Floats:
        """The clicks' variance, as a multiple of the binomial's."""
        return 1 + self.prior.excess_dispersion.at(self.rate_scores[:, 3])

    @property
    def arm_variance(self) -> Floats:
        """(particles, arms): each arm's variance had there been no data."""
        return self.arm_spread[:, None] ** 2 + self.jump_variance

    def add_arm(self) -> None:
        self.jump_variance = grown(self.jump_variance, axis=1)
        self.new_jumps = grown(self.new_jumps, axis=1)

    def remove_arm(self, arm: int) -> None:
        self.jump_variance = np.delete(self.jump_variance, arm, axis=1)
        self.new_jumps = np.delete(self.new_jumps, arm, axis=1)
        jumped = self.jumped_arms
        self.jumped_arms = np.where(jumped == arm, NO_ARM, jumped - (jumped > arm))

    def take_jumps(self, weights: Floats) -> Bools:
        """The arms that have more likely than not jumped, since this last gave them."""
        has_jumped: Bools = weights @ self.new_jumps > 0.5
        self.new_jumps[:, has_jumped] = 0.0
        return has_jumped

    def copy_particles(self, sources: Ints, targets: Ints) -> None:
        scores = self.spread_scores, self.rate_scores
        for values in (*scores, self.jump_variance, self.jumped_arms, self.new_jumps):
            values[targets] = values.take(sources, axis=0)

    def wander_rates(self, rng: np.random.Generator, days: float) -> None:
        """Fastest at first: the first rounds leave few particles, but say little of change."""
        prior, self.rounds = self.prior, self.rounds + 1
        memories = np.array([*[prior.wander_lives * self.rounds] * 3, prior.dispersion_rounds])
        correlations = np.exp(-days / prior.wander_days - 1 / memories)
        self.rate_scores = wander(rng, self.rate_scores, correlations)

    def redraw_spread(self, rng: np.random.Generator, intercepts: Floats) -> None:
        """Given one draw of the arms' `intercepts` for each particle."""
        scores = self.spread_scores
        moved = redraw_spread(rng, scores, self.prior.arm_spread, intercepts, self.jump_variance)
        self.spread_scores = np.where(moved <= WIDEST_SCORE, moved, scores)
