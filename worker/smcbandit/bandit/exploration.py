"""The allocation policies, which turn a posterior into the draws that decide the shares.

They differ in how much of the posterior's doubt they explore: "Allocation" in docs/model.md.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.smc.compiled import indices, kernel
from smcbandit.wire.durations import DAY_MS

# A draw explores an arm by luck, and wastes half its luck on looking worse. So part of the noise is
# traded for a steady lift, which sends the exploring to the arms that are least known.
OPTIMISM = 1.35  # in standard deviations
NOISE = 0.07  # for each factor of e in the gain, beyond the next
_NOISELESS_GAIN = 0.05
TRIAL_SHARE = 0.5  # of the clicks to come, what the trial of one arm can have
_LEAST_CLICKS = 5.0  # a campaign that has only just begun still has some to come


@dataclass
class Horizon:
    """The clicks and the time that still bear on today's arms. Drift and jumps fade the rest."""

    clicks: float = 0.0
    days: float = 0.0
    fading: float = 0.0  # a day
    as_of_ms: int | None = None

    def add(self, now_ms: int, clicks: float, fading: float) -> None:
        self.fading = fading
        days = 0.0 if self.as_of_ms is None else max(now_ms - self.as_of_ms, 0) / DAY_MS
        kept = math.exp(-self.fading * days)
        self.clicks = kept * self.clicks + clicks
        self.days = kept * self.days + self._lasting(days)
        self.as_of_ms = now_ms

    def clicks_ahead(self, end_ms: int | None) -> float:
        """With no known end, a campaign is taken to be halfway through."""
        behind = self.clicks + _LEAST_CLICKS
        if end_ms is None or self.as_of_ms is None or not self.days:
            return behind
        return behind * self._lasting(max(end_ms - self.as_of_ms, 0) / DAY_MS) / self.days

    def _lasting(self, days: float) -> float:
        return -math.expm1(-self.fading * days) / self.fading if self.fading else days


class AllocationPolicy(Protocol):
    def merits(self, draws: Floats, typical_row: Floats, clicks_ahead: float) -> Floats:
        """The draws to act on. Both are (draws, 1 + arms, columns), shared first."""

    def one_merit(
        self, sample: Callable[[], Floats], merits: Callable[[], Floats], rng: np.random.Generator
    ) -> Floats:
        """(1 + arms, columns), for a single choice."""


class ThompsonSampling:
    """Explores all doubt, as though a campaign would run for ever."""

    def merits(self, draws: Floats, typical_row: Floats, clicks_ahead: float) -> Floats:
        return draws

    def one_merit(
        self, sample: Callable[[], Floats], merits: Callable[[], Floats], rng: np.random.Generator
    ) -> Floats:
        return sample()


class HorizonAware:
    """Pays only for the doubt that the coming traffic can resolve, in time to be used."""

    def merits(self, draws: Floats, typical_row: Floats, clicks_ahead: float) -> Floats:
        by_arm = np.ascontiguousarray(draws.transpose(1, 2, 0))
        doubts = _doubts(by_arm[1:], typical_row)
        # One click measures a logit with a precision of about one.
        gain = float(doubts.sum()) / max(len(doubts) - 1, 1) * TRIAL_SHARE * clicks_ahead
        lifts = OPTIMISM * np.sqrt(gain / (1 + gain) * doubts)
        # Luck alone revisits an arm that looks clearly worse, and only a long horizon repays that.
        noise = min(NOISE * math.log1p(gain / _NOISELESS_GAIN), 1.0)
        return _shrink(by_arm, noise, lifts).transpose(2, 0, 1)

    def one_merit(
        self, sample: Callable[[], Floats], merits: Callable[[], Floats], rng: np.random.Generator
    ) -> Floats:
        chosen: Floats = merits()[rng.integers(len(merits()))]
        return chosen


@kernel
def _shrink(draws: Floats, kept: float, lifts: Floats) -> Floats:
    """Towards their means, and with each arm's intercept lifted. Draws are the last axis here."""
    shrunk = np.empty_like(draws)
    for block in range(len(draws)):
        for column in range(draws.shape[1]):
            centre = (1 - kept) * _mean(draws[block, column])
            if block and not column:
                centre += lifts[block - 1]
            for draw in indices(draws.shape[2]):
                shrunk[block, column, draw] = centre + kept * draws[block, column, draw]
    return shrunk


@kernel
def _doubts(effects: Floats, row: Floats) -> Floats:
    """The variance of each arm's gap to the arms' mean. `effects` is (arms, columns, draws)."""
    num_arms, num_columns, num_draws = effects.shape
    logits, common = np.zeros((num_arms, num_draws)), np.zeros(num_draws)
    for arm in range(num_arms):
        for column in range(num_columns):
            value, share = row[column], row[column] / num_arms
            for draw in indices(num_draws):
                logits[arm, draw] += value * effects[arm, column, draw]
                common[draw] += share * effects[arm, column, draw]
    doubts, common_mean = np.zeros(num_arms), _mean(common)
    for arm in range(num_arms):
        centre, squares = _mean(logits[arm]) - common_mean, 0.0
        for draw in indices(num_draws):
            squares += (logits[arm, draw] - common[draw] - centre) ** 2
        doubts[arm] = squares / num_draws
    return doubts


@kernel
def _mean(values: Floats) -> float:
    total = 0.0
    for index in indices(len(values)):
        total += values[index]
    return total / len(values)
