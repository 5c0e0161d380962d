"""Each arm's conversions a click, by a second instance of the model that learns its CTR."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.adaptive.model import AdaptiveModel
from smcbandit.bandit.adaptive.prior import DEFAULT_PRIOR
from smcbandit.bandit.links import logistic
from smcbandit.bandit.outcomes.delay_fit import USUAL_RATE
from smcbandit.bandit.outcomes.delays import ArmDelays
from smcbandit.bandit.outcomes.profiles import Profile, Sampling
from smcbandit.bandit.spreads import LogNormal
from smcbandit.serving.rows import Rows
from smcbandit.wire.priors import ArmPrior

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
        self.model.add_arm(ArmPrior())
        self.delays.add_arm()

    def remove_arm(self, arm: int) -> None:
        self.model.remove_arm(arm)
        self.delays.remove_arm(arm)

    def weigh(self, now_ms: int, ages_ms: Ints, arms: Ints, stages: Ints, counts: Floats) -> Floats:
        """By the curves that they lead to, or a slow arm's first sales would seem a jump."""
        if not np.array_equal(ages_ms, self.delays.ages_ms):
            self.model.shift(self.delays.restage(ages_ms))
        self.model.shift(self.delays.observe(now_ms, arms, stages, counts))
        return self.delays.weights(arms, stages, counts[:, 1])

    def update(self, now_ms: int, arms: Ints, rows: Rows, counts: Floats) -> None:
        """`counts` is (counts, 2): exposure in clicks, and conversions."""
        self.model.step(now_ms, arms, rows, counts * [_CHANCES, 1.0], SHORTEST_ROUND_MS)

    def draw(self, sampling: Sampling) -> tuple[Profile, Floats]:
        """The rates, once all conversions have come, and what may come in each stage."""
        by_stage, corrections = self.delays.draw(sampling)
        return draw_rates(self.model, sampling, per=1 / _CHANCES) * Profile.of_arms(
            corrections
        ), by_stage


def draw_rates(model: AdaptiveModel, sampling: Sampling, per: float) -> Profile:
    """The model's rates, in units of `per`."""
    noise = sampling.noise(model.noise_size(sampling.columns))
    return Profile.of_scores(
        model.draw(sampling.columns, noise, 0.5), model.means(), lambda own: logistic(own) / per
    )
