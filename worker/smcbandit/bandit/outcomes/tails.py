"""How far each arm's mean value lies above its typical one, which rare large orders decide."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from smcbandit.arrays import Floats, Ints, grown
from smcbandit.bandit.outcomes.profiles import Sampling

_MEMORY_EVENTS = 1000.0  # of each arm
_PRIOR_EVENTS = 4.0  # whose logs have a variance of 1
_LONE_LEAD = 1.5  # an arm's largest ratio counts for at most this many times its next
_FURTHEST = 50.0  # either way, that a ratio counts for in the variance of their logs
_LEAST_VARIANCE, _MOST_VARIANCE = 0.01, 4.0
# How far arms usually lie from the campaign: in the log of that variance, and in the log of their
# mean beside a log-normal's.
_VARIANCE_GAP, _EXCESS_GAP = 0.3, 0.08
_CLEAR_GAP = 2.0  # standard errors, beyond which an arm's own figure is believed


class Variances(NamedTuple):
    """Of the ratios' logs."""

    overall: float
    seen: Floats  # this and the rest, by arm
    pooled: Floats
    doubts: Floats  # in the logs of those


@dataclass(eq=False)
class Tails:
    """Of the ratios between values and what the model takes to be typical."""

    sums: Floats  # (arms, 5): of `_terms`, without each arm's largest
    largest: Floats  # (arms, 2): the second largest, and the largest; they fade too

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros((0, 5)), np.zeros((0, 2)))

    @property
    def counts(self) -> Floats:
        counts: Floats = self.sums[:, 0] + (self.largest[:, 1] > 0)
        return counts

    def add_arm(self) -> None:
        self.sums, self.largest = grown(self.sums), grown(self.largest)

    def remove_arm(self, arm: int) -> None:
        self.sums, self.largest = np.delete(self.sums, arm, 0), np.delete(self.largest, arm, 0)

    def add(self, arms: Ints, ratios: Floats) -> None:
        kept = fading_for(self.counts, arms)[:, None]
        self.sums, self.largest = self.sums * kept, self.largest * kept
        for arm in np.unique(arms).tolist():
            second, largest = self.largest[arm]
            own = np.sort(np.append(ratios[arms == arm], largest))
            self.sums[arm] += _terms(own[:-1]).sum(axis=0)
            self.largest[arm] = max(second, own[-2]), own[-1]

    def variances(self) -> Variances:
        counts, _, _, logs, log_squares = self._trimmed().T
        # About their own mean, which is not 0 while the model is catching up with a change.
        log_squares = np.minimum(log_squares - logs**2 / (counts + 1), _MOST_VARIANCE * counts)
        overall = float((log_squares.sum() + _PRIOR_EVENTS) / (counts.sum() + _PRIOR_EVENTS))
        seen = (log_squares + overall) / (counts + 1) + _LEAST_VARIANCE
        gaps = np.log(seen / (overall + _LEAST_VARIANCE))
        gaps, doubts = _shrunk(gaps, 2 / (counts + 1e-9), _VARIANCE_GAP)
        return Variances(overall, seen, overall * np.exp(gaps), doubts)

    def draw(self, sampling: Sampling) -> Floats:
        """(arms, draws) of the mean ratio: a log-normal's, unless the ratios show otherwise."""
        (counts, totals, squares, *_), (_, seen, pooled, doubts) = (
            self._trimmed().T,
            self.variances(),
        )
        noise = sampling.noise(2, len(counts))
        halves = pooled[:, None] / 2 * (1 + doubts[:, None] * noise[0])
        means = (totals + np.exp(seen / 2)) / (counts + 1)
        spreads = np.maximum(
            squares / (counts + 1) / means**2 - 1, np.expm1(np.maximum(pooled, seen))
        )
        excess, doubts = _shrunk(np.log(means) - seen / 2, spreads / (counts + 1e-9), _EXCESS_GAP)
        draws: Floats = np.exp(halves + excess[:, None] + doubts[:, None] * noise[1])
        return draws

    def _trimmed(self) -> Floats:
        """The sums, with each arm's largest cut down to what its next makes credible."""
        second, largest = self.largest.T
        return self.sums + _terms(np.minimum(largest, _LONE_LEAD * second.clip(min=1.0)))


def fading_for(counts: Floats, arms: Ints) -> Floats:
    """What to keep of each arm's sums, to make room for these new events."""
    new = np.bincount(arms, minlength=len(counts))
    return np.where(counts + new > _MEMORY_EVENTS, np.exp(-new / _MEMORY_EVENTS), 1.0)


def _terms(ratios: Floats) -> Floats:
    """What each adds to the sums. A ratio of 0 stands for none."""
    logs = np.log(ratios.clip(1 / _FURTHEST, _FURTHEST))
    terms: Floats = np.column_stack([np.ones(len(ratios)), ratios, ratios**2, logs, logs**2])
    return terms * (ratios > 0)[:, None]


def _shrunk(gaps: Floats, errors: Floats, usual_gap: float) -> tuple[Floats, Floats]:
    """Towards 0, given the variances of their `errors`. Returns them, and the doubt left."""
    spread = usual_gap**2 + (gaps**2 - _CLEAR_GAP**2 * errors).clip(min=0.0)
    trust = spread / (spread + errors)
    return trust * gaps, np.sqrt(trust * errors)
