"""The mean value of each arm's clicks, or of its conversions: "Values" in docs/goal-model.md.

It is the typical value, which no one event can move far, times what the tail adds to that.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from smcbandit.arrays import Floats, Ints, grown
from smcbandit.bandit.adaptive.model import AdaptiveModel
from smcbandit.bandit.links import logistic
from smcbandit.bandit.outcomes import conversions
from smcbandit.bandit.outcomes.conversions import SHORTEST_ROUND_MS, draw_rates
from smcbandit.bandit.outcomes.profiles import Profile, Sampling
from smcbandit.bandit.outcomes.tails import Tails, fading_for
from smcbandit.bandit.spreads import LogNormal
from smcbandit.serving.rows import Rows

_RATE_OF_UNIT = 1e-6  # so far below 1 that the model's logits are the values' logs
_FURTHEST = 10.0  # times the expected value, either way, that one event counts for
_AMISS = 3.0  # times the expected value: the median of many events shows that to be out of date
_FEW_EVENTS, _FAR_FROM_UNIT = 5, 200.0
_LEAST_VARIANCE, _MOST_VARIANCE = 0.05, 3.0  # of a value's log
_POOLED_EVENTS = 2.0  # what the campaign's mix of kinds is worth, beside an arm's own

PRIOR = replace(
    conversions.PRIOR,
    level_mean=math.log(_RATE_OF_UNIT),
    level_sd=3.0,
    cycle_sd=0.05,
    arm_spread=LogNormal(0.3, 1.1),
    context_spread=LogNormal(0.06, 1.6),
)


@dataclass(eq=False)
class EventValues:
    model: AdaptiveModel  # of the positive ones
    tails: Tails
    kinds: Floats  # (arms, 3): the events with no value, with zero, and with more
    unit: float = 1.0
    num_positive: int = 0

    @classmethod
    def empty(cls, rng: np.random.Generator) -> Self:
        return cls(AdaptiveModel.from_prior(rng, PRIOR), Tails.empty(), np.zeros((0, 3)))

    def add_arm(self) -> None:
        self.model.add_arm(None)
        self.tails.add_arm()
        self.kinds = grown(self.kinds)

    def remove_arm(self, arm: int) -> None:
        self.model.remove_arm(arm)
        self.tails.remove_arm(arm)
        self.kinds = np.delete(self.kinds, arm, axis=0)

    def update(self, now_ms: int, arms: Ints, rows: Rows, values: Floats) -> None:
        """An event with no value has NaN."""
        self.kinds *= fading_for(self.kinds.sum(axis=1), arms)[:, None]
        np.add.at(self.kinds, (arms, (values >= 0).astype(np.int64) + (values > 0)), 1.0)
        if (is_positive := values > 0).any():
            self._learn(now_ms, arms[is_positive], rows[is_positive], values[is_positive])
        elif not len(values):
            self.model.step(now_ms, arms, rows, np.zeros((0, 2)), SHORTEST_ROUND_MS)

    def draw(self, sampling: Sampling, defaults: Floats) -> Profile:
        """`defaults` are what each arm's events count for when they have no value."""
        everyone = self.kinds.sum(axis=0)
        kinds = self.kinds + (_POOLED_EVENTS * everyone + 0.01) / (everyone.sum() + 0.03)
        # Gamma draws, by Wilson and Hilferty's approximation, make a Dirichlet's.
        scale = 1 / (9 * kinds[:, :, None])
        gammas = (1 - scale + sampling.noise(*kinds.shape) * np.sqrt(scale)).clip(min=0.01) ** 3
        gammas *= kinds[:, :, None]
        missing, _, positive = (gammas / gammas.sum(axis=1, keepdims=True)).transpose(1, 0, 2)
        positive *= self.tails.draw(sampling) * self.unit / _RATE_OF_UNIT
        stated = draw_rates(self.model, sampling) * Profile.of_arms(positive * bool(everyone[2]))
        return stated + Profile.of_arms(missing * defaults[:, None])

    def _learn(self, now_ms: int, arms: Ints, rows: Rows, values: Floats) -> None:
        """As counts and exposures whose ratio is a log-normal's median."""
        middle = float(np.median(values))
        # The first may have been a test order of a cent.
        is_off = self.num_positive < _FEW_EVENTS and middle > _FAR_FROM_UNIT * self.unit
        if is_off or not self.num_positive:
            self.unit = middle
        self.num_positive += len(values)
        rates = values / self.unit * _RATE_OF_UNIT
        expected, sizes = logistic(self.model.scores(arms, rows)), np.bincount(arms)
        for arm in np.flatnonzero(sizes >= _FEW_EVENTS):  # they vouch for one another
            middle = float(np.median((rates / expected)[arms == arm]))
            expected[arms == arm] *= 1.0 if 1 / _AMISS < middle < _AMISS else middle
        expected = expected.clip(_RATE_OF_UNIT**2, 0.1)
        roots = np.sqrt((rates / expected).clip(1 / _FURTHEST, _FURTHEST))
        variances = self.tails.variances().pooled.clip(_LEAST_VARIANCE, _MOST_VARIANCE)
        weights = 0.5 / np.expm1(variances / 2)  # one over the variance of roots - 1 / roots
        counts = np.column_stack([1 / (roots * expected), roots]) * weights[arms, None]
        self.model.step(now_ms, arms, rows, counts, SHORTEST_ROUND_MS)
        # A fit leans towards its own events, so a forecast is fairer, where there could be one.
        is_new = self.tails.counts[arms] < 2 * _FEW_EVENTS
        expected[is_new] = logistic(self.model.scores(arms, rows))[is_new]
        self.tails.add(arms, rates / expected)
