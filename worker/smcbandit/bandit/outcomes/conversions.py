"""Each arm's conversions a click, by a second instance of the model that learns its CTR."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.adaptive.model import AdaptiveModel
from smcbandit.bandit.adaptive.prior import DEFAULT_PRIOR
from smcbandit.bandit.links import logistic
from smcbandit.bandit.outcomes.delays import USUAL_RATE, ArmDelays
from smcbandit.bandit.outcomes.profiles import Profile, Sampling
from smcbandit.bandit.spreads import LogNormal
from smcbandit.serving.rows import Rows

# A click may convert many times. As this many small chances, its count is about a Poisson's.
_CHANCES = 100.0
SHORTEST_ROUND_MS = 600_000

# Conversions that were uploaded late look like a surge, and must not be left out.
PRIOR = replace(
    DEFAULT_PRIOR,
    level_mean=math.log(USUAL_RATE / _CHANCES),
    cycle_sd=0.1,
    arm_spread=LogNormal(0.5, 0.5),
    arm_drift=LogNormal(0.035, 1.4),
    level_drift=LogNormal(0.02, 1.2),
    excess_dispersion=LogNormal(0.04, 1.8),
    wear_means=(0.0, 0.0),
    wear_sds=(0.03, 0.03),
    screens_surges=False,
)


@dataclass(eq=False)
class ConversionRates:
    model: AdaptiveModel
    delays: ArmDelays

    @classmethod
    def empty(cls, rng: np.random.Generator) -> Self:
        """With one stage, as though conversions came at once."""
        return cls(AdaptiveModel.from_prior(rng, PRIOR), ArmDelays.empty(np.ones(1, np.int64)))

    def add_arm(self) -> None:
        self.model.add_arm(None)
        self.delays.add_arm()

    def remove_arm(self, arm: int) -> None:
        self.model.remove_arm(arm)
        self.delays.remove_arm(arm)

    def weigh(self, ages_ms: Ints, arms: Ints, stages: Ints, counts: Floats) -> Floats:
        """See `ArmDelays.observe`."""
        if not np.array_equal(ages_ms, self.delays.ages_ms):
            has_counts, moves = self.delays.counts.any(), self.delays.restage(ages_ms)
            self._shift(moves * has_counts)
        return self.delays.observe(arms, stages, counts)

    def update(self, now_ms: int, arms: Ints, rows: Rows, counts: Floats) -> None:
        """`counts` is (counts, 2): exposure in clicks, and conversions."""
        self.model.step(now_ms, arms, rows, counts * [_CHANCES, 1.0], SHORTEST_ROUND_MS)
        if len(arms):
            self._shift(self.delays.refit(now_ms))

    def draw(self, sampling: Sampling) -> tuple[Profile, Floats]:
        """The rates, once all conversions have come, and the delay curves that go with them."""
        curves, corrections = self.delays.draw(sampling)
        return draw_rates(self.model, sampling) * Profile.of_arms(_CHANCES * corrections), curves

    def _shift(self, moves: Floats) -> None:
        if moves.any():
            self.model.filter.shift(float(moves.mean()), moves)


def draw_rates(model: AdaptiveModel, sampling: Sampling) -> Profile:
    noise = sampling.noise(model.noise_size(sampling.columns))
    return Profile.of_scores(model.draw(sampling.columns, noise, 0.5), model.means(), logistic)
