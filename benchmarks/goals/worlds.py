"""Campaigns whose best arms by clicks, by conversions and by value all differ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from smcbandit.arrays import Bools, Floats, Ints
from smcbandit.wire.durations import DAY_MS

Kind = Literal["real delays", "delays by arm", "drift"]
KINDS: list[Kind] = ["real delays", "delays by arm", "drift"]
GOALS = ["conversions", "value"]

NUM_ARMS, STEP_MS, NUM_STEPS, STEP_IMPRESSIONS = 5, DAY_MS // 24, 14 * 24, 1000
WINDOW_MS = 7 * DAY_MS
ORDER_LOG_SD = 1.0
_MEDIANS, _ARM_LOG_SDS = (0.06, 0.08, 50.0), (0.3, 0.4, 0.4)  # CTR, conversions a click, order
_DRIFT_DAYS = 14.0  # in which an arm's gap to the others forgets its value
# The Criteo Sponsored Search Conversion Log (Tallis and Yadav, 2018) has 41% by 30 minutes, 65% by
# a day and 83% by a week, of those within 30 days. The first point is assumed.
_REAL_SHARES = 0.0, 0.41, 0.65, 0.83, 1.0
_REAL_DELAYS_MS = 30_000, 1_800_000, DAY_MS, 7 * DAY_MS, 30 * DAY_MS
_ARM_MEDIANS_MS, _ARM_DELAY_LOG_SD = (300_000, 2 * DAY_MS), 1.5


class Visits(NamedTuple):
    """One step's. They all come in the middle of it."""

    arms: Ints
    is_clicked: Bools
    buyers: Ints  # their positions
    delays_ms: Ints  # of those, from the click
    values: Floats


class Policy(Protocol):
    def shares(self) -> Floats: ...

    def observe(self, step: int, visits: Visits) -> None:
        """It may use only what has come by the step's end."""


@dataclass
class World:
    kind: Kind
    goal: str
    seed: int

    def __post_init__(self) -> None:
        self._rng = rng = np.random.default_rng([KINDS.index(self.kind), self.seed])
        scores = np.zeros((NUM_STEPS, 3, NUM_ARMS))
        while len(set(self._levels(scores)[0].cumprod(axis=0).argmax(axis=1))) < 3:
            scores[:] = rng.standard_normal((3, NUM_ARMS))
        kept = np.exp(-STEP_MS / DAY_MS / _DRIFT_DAYS)
        for step in range(1, NUM_STEPS if self.kind == "drift" else 0):
            scores[step] = kept * scores[step - 1] + np.sqrt(1 - kept**2) * rng.normal(
                size=(3, NUM_ARMS)
            )
        self._factors = self._levels(scores)
        self._medians_ms = rng.permutation(np.geomspace(*_ARM_MEDIANS_MS, NUM_ARMS))
        # (steps, arms): what an impression is worth
        self.worths: Floats = self._factors[:, : 2 + (self.goal == "value")].prod(axis=1)

    def play(self, policy: Policy, after_step: Callable[[int], None] = lambda _: None) -> Floats:
        """Returns what it lost to the best arm, and what an even split would have."""
        losses = np.zeros(2)
        for step, worths in enumerate(self.worths):
            shares = policy.shares()
            losses += worths.max() - np.array([shares @ worths, worths.mean()])
            policy.observe(step, self._visit(step, shares))
            after_step(step)
        return losses / float(self.worths.mean())

    def _visit(self, step: int, shares: Floats) -> Visits:
        rng, (ctrs, rates, orders) = self._rng, self._factors[step]
        arms = np.repeat(np.arange(NUM_ARMS), rng.multinomial(STEP_IMPRESSIONS, shares))
        is_clicked = rng.random(len(arms)) < ctrs[arms]
        buyers = np.flatnonzero(is_clicked & (rng.random(len(arms)) < rates[arms]))
        values = orders[arms[buyers]] * rng.lognormal(
            -(ORDER_LOG_SD**2) / 2, ORDER_LOG_SD, len(buyers)
        )
        return Visits(arms, is_clicked, buyers, self._delays_ms(arms[buyers]), values)

    def _delays_ms(self, arms: Ints) -> Ints:
        """Within the window, since a later conversion counts for nothing."""
        uniforms = self._rng.random(len(arms))
        if self.kind == "delays by arm":
            middles = np.log(self._medians_ms[arms])
            within = ndtr((np.log(WINDOW_MS) - middles) / _ARM_DELAY_LOG_SD)
            logs = middles + _ARM_DELAY_LOG_SD * ndtri(uniforms * within)
        else:
            logs = np.interp(uniforms * _REAL_SHARES[3], _REAL_SHARES, np.log(_REAL_DELAYS_MS))
        delays_ms: Ints = np.exp(logs).astype(np.int64)
        return delays_ms

    @staticmethod
    def _levels(scores: Floats) -> Floats:
        levels: Floats = np.array(_MEDIANS)[:, None] * np.exp(
            np.array(_ARM_LOG_SDS)[:, None] * scores
        )
        return levels
