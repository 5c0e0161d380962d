"""The mean value of each arm's clicks, or of its conversions: "Values" in docs/goal-model.md.

It is the typical value, which no one event can move far, times what the tail adds to that.
"""

import math
from dataclasses import dataclass, field, replace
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
from smcbandit.wire.priors import ArmPrior

_RATE_OF_UNIT = 1e-6  # so far below 1 that the model's logits are the values' logs
_LEAST_VALUE = 1e-12  # any less counts as zero, so that no ratio overflows
_FURTHEST = 10.0  # times the expected value, either way, that one event counts for
_AMISS = 3.0  # times the expected value: the median of many events shows that to be out of date
_RUN_SDS = 2.5  # that each of three events in a row must be out, to be a change of scale
_FEW_EVENTS = 5
_LEAST_VARIANCE = 0.05  # of a value's log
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
    latest: Floats  # (arms, 2): the logs of the last positive ones, over what was expected
    unit: float = 1.0  # the median of the first positive ones
    # Those, with their arms, until there are enough: the very first may be a test, or a huge order.
    first: list[tuple[int, float]] | None = field(default_factory=list)

    @classmethod
    def empty(cls, rng: np.random.Generator) -> Self:
        return cls(
            AdaptiveModel.from_prior(rng, PRIOR), Tails.empty(), np.zeros((0, 3)), np.zeros((0, 2))
        )

    def add_arm(self) -> None:
        self.model.add_arm(ArmPrior())
        self.tails.add_arm()
        self.kinds, self.latest = grown(self.kinds), grown(self.latest)

    def remove_arm(self, arm: int) -> None:
        self.model.remove_arm(arm)
        self.tails.remove_arm(arm)
        self.kinds, self.latest = np.delete(self.kinds, arm, 0), np.delete(self.latest, arm, 0)
        self.first = self.first and [(k - (k > arm), own) for k, own in self.first if k != arm]

    def update(self, now_ms: int, arms: Ints, rows: Rows, values: Floats) -> None:
        """An event with no value has NaN."""
        values = np.where(values < _LEAST_VALUE, 0.0, values)
        self.kinds *= fading_for(self.kinds.sum(axis=1), arms)[:, None]
        np.add.at(self.kinds, (arms, (values >= 0).astype(np.int64) + (values > 0)), 1.0)
        if not len(values):
            self.model.step(now_ms, arms, rows, np.zeros((0, 2)), SHORTEST_ROUND_MS)
        elif (is_positive := values > 0).any():
            learn = self._learn if self.first is None else self._begin
            learn(now_ms, arms[is_positive], rows[is_positive], values[is_positive])

    def draw(self, sampling: Sampling, defaults: Floats) -> Profile:
        """`defaults` are what each arm's events count for when they have no value."""
        everyone = self.kinds.sum(axis=0)
        kinds = self.kinds + (_POOLED_EVENTS * everyone + 0.01) / (everyone.sum() + 0.03)
        # Gamma draws, by Wilson and Hilferty's approximation, make a Dirichlet's.
        scale = 1 / (9 * kinds[:, :, None])
        gammas = (1 - scale + sampling.noise(*kinds.shape) * np.sqrt(scale)).clip(min=0.01) ** 3
        gammas *= kinds[:, :, None]
        missing, _, positive = (gammas / gammas.sum(axis=1, keepdims=True)).transpose(1, 0, 2)
        positive *= self.tails.draw(sampling)
        stated = Profile.of_arms(positive * bool(everyone[2]) * self.unit)
        if self.first is None:
            stated *= draw_rates(self.model, sampling, per=_RATE_OF_UNIT)
        return stated + Profile.of_arms(missing * defaults[:, None])

    def _begin(self, now_ms: int, arms: Ints, rows: Rows, values: Floats) -> None:
        held = self.first or []
        self.first = held + list(zip(arms.tolist(), values.tolist(), strict=True))
        arms, values = (np.array(column) for column in zip(*self.first, strict=True))
        self.unit = float(np.quantile(values, 0.5, method="lower"))
        if len(values) >= _FEW_EVENTS:
            self.first = None
            self._learn(now_ms, arms, Rows.end_to_end([Rows.blank(len(held)), rows]), values)

    def _learn(self, now_ms: int, arms: Ints, rows: Rows, values: Floats) -> None:
        """As counts and exposures whose ratio is a log-normal's median."""
        rates = values / self.unit * _RATE_OF_UNIT
        self._catch_up(arms, np.log(rates) - self.model.scores(arms, rows))
        expected, sizes = logistic(self.model.scores(arms, rows)), np.bincount(arms)
        for arm in np.flatnonzero(sizes >= _FEW_EVENTS):  # they vouch for one another
            middle = float(np.median((rates / expected)[arms == arm]))
            expected[arms == arm] *= 1.0 if 1 / _AMISS < middle < _AMISS else middle
        expected = expected.clip(_RATE_OF_UNIT**2, 0.1)
        roots = np.sqrt((rates / expected).clip(1 / _FURTHEST, _FURTHEST))
        variances = self.tails.variances().pooled.clip(min=_LEAST_VARIANCE)
        weights = 0.5 / np.expm1(variances / 2)  # one over the variance of roots - 1 / roots
        counts = np.column_stack([1 / (roots * expected), roots]) * weights[arms, None]
        self.model.step(now_ms, arms, rows, counts, SHORTEST_ROUND_MS)
        # A fit leans towards its own events, so a forecast is fairer, where there could be one.
        is_new = self.tails.counts[arms] < 2 * _FEW_EVENTS
        expected[is_new] = logistic(self.model.scores(arms, rows))[is_new]
        self.tails.add(arms, rates / expected)

    def _catch_up(self, arms: Ints, gaps: Floats) -> None:
        """Through the clip, a large change of scale would take long to learn."""
        moves = np.zeros(len(self.latest))
        bars = (_RUN_SDS * np.sqrt(self.tails.variances().pooled)).clip(min=math.log(_FURTHEST))
        for arm in np.unique(arms).tolist():
            run = np.append(self.latest[arm], gaps[arms == arm])
            least = np.abs(run).min() * (np.ptp(np.sign(run)) == 0)
            moves[arm] = np.median(run) * (least > bars[arm])
            self.latest[arm] = run[-2:] - moves[arm]
        self.model.shift(moves)
