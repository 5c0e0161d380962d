"""How far each arm's mean value lies above its typical one, which rare large orders decide."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from smcbandit.arrays import Floats, Ints, grown
from smcbandit.bandit.outcomes.profiles import Sampling

_MEMORY_EVENTS = 1000.0  # of each arm
_PRIOR_EVENTS = 4.0
_LONE_LEAD = 2.0  # an arm's largest ratio counts for at most this many times its next
_USUAL_GAP = 0.1  # between an arm's mean ratio and the campaign's
_CLEAR_GAP = 2.0  # standard errors, beyond which an arm's own mean is believed


@dataclass(eq=False)
class Tails:
    """Of the ratios between values and what the model takes to be typical."""

    sums: Floats  # (arms, 3): of their powers 0, 1 and 2, without the largest
    largest: Floats  # (arms, 2): the second largest, and the largest; they fade too

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros((0, 3)), np.zeros((0, 2)))

    def add_arm(self) -> None:
        self.sums, self.largest = grown(self.sums), grown(self.largest)

    def remove_arm(self, arm: int) -> None:
        self.sums, self.largest = np.delete(self.sums, arm, 0), np.delete(self.largest, arm, 0)

    def add(self, arms: Ints, ratios: Floats) -> None:
        kept = fading_for(self.sums[:, 0], arms)[:, None]
        self.sums, self.largest = self.sums * kept, self.largest * kept
        for arm in np.unique(arms).tolist():
            second, largest = self.largest[arm]
            own = np.sort(np.append(ratios[arms == arm], largest))
            self.sums[arm] += len(own) - 1, own[:-1].sum(), (own[:-1] ** 2).sum()
            self.largest[arm] = max(second, own[-2]), own[-1]

    def draw(self, sampling: Sampling, log_variance: float) -> Floats:
        """(arms, draws) of the mean ratio. Before there are events, it is a log-normal's."""
        lone = np.minimum(self.largest[:, 1], _LONE_LEAD * self.largest[:, 0].clip(min=1.0))
        counts, totals, squares = self.sums[:, 0], self.sums[:, 1] + lone, self.sums[:, 2] + lone**2
        means = totals / counts.clip(min=1.0)
        everyone = counts.sum() + _PRIOR_EVENTS
        usual = (totals.sum() + _PRIOR_EVENTS * math.exp(log_variance / 2)) / everyone

        # Variances here are of one ratio, as a share of its mean squared.
        own = (squares - counts * means**2).clip(min=0.0) / means.clip(min=1e-9) ** 2
        pooled = (own.sum() + _PRIOR_EVENTS * math.expm1(log_variance)) / everyone
        noise = np.maximum(own / counts.clip(min=1.0), pooled) / (counts + 1e-9)
        gaps = np.log(means.clip(min=1e-9) / usual)
        spread = _USUAL_GAP**2 + (gaps**2 - _CLEAR_GAP**2 * noise).clip(min=0.0)
        trust = spread / (spread + noise)
        shared, *apart = sampling.noise(1 + len(counts))
        logs = (trust * gaps)[:, None] + np.sqrt(trust * noise)[:, None] * apart
        draws: Floats = usual * np.exp(logs + math.sqrt(pooled / everyone / 2) * shared)
        return draws


def fading_for(counts: Floats, arms: Ints) -> Floats:
    """What to keep of each arm's sums, to make room for these new events."""
    new = np.bincount(arms, minlength=len(counts))
    return np.where(counts + new > _MEMORY_EVENTS, np.exp(-new / _MEMORY_EVENTS), 1.0)
