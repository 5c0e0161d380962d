"""What a policy would have earned on a log, beside what the log did: "Estimates" in docs/replay.md.

A row's weight depends only on earlier rows, so the errors form a martingale, and the usual
variance holds even though the policy learns.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from smcbandit.arrays import Floats
from smcbandit.results.support import LEAST_CLICKS, is_covered

Verdict = Literal["better", "worse", "cannot tell", "too few clicks", "not supported"]

# Each row's terms: its reward, its doubly robust and its weighted reward, and its weight.
LOGGED, ROBUST, WEIGHTED, WEIGHT = range(4)
BLOCKS = 40  # runs of rows, whose totals show how much clicks clump
_FREEDOM = 2 * BLOCKS // 3  # of a variance from successive differences


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def terms_of(rewards: Floats, weights: Floats, forecasts: Floats, expected: Floats) -> Floats:
    """(rows, 4). `forecasts` are of the logged arms' rewards, and `expected` of the policy's."""
    robust = expected + weights * (rewards - forecasts)
    return np.column_stack([rewards, robust, weights * rewards, weights])


@dataclass
class Evidence:
    """Sums over rows, so that campaigns add up."""

    rows: float
    totals: Floats  # (4,)
    # (kinds, 4, 4). Each kind of estimate is too small on some logs, so the widest interval counts.
    covariances: Floats
    squared_weights: float
    effective_clicks: float  # by the log's own rate, so that a policy's luck cannot raise it
    learned: float  # the rows that the policy learned from

    @classmethod
    def of_rows(cls, count: int, products: Floats, blocks: Floats, learned: float) -> Self:
        """`products` sums each row's outer product of terms. `blocks` is (BLOCKS, 4)."""
        totals, steps = blocks.sum(axis=0), np.diff(blocks, axis=0)
        by_row = products - np.outer(totals, totals) / count
        by_block = steps.T @ steps * BLOCKS / (2 * (BLOCKS - 1))
        # As if every row's reward varied alike: a few heavy rows may happen to have no click.
        weight, squares = totals[WEIGHT], products[WEIGHT, WEIGHT]
        pooled = np.zeros((4, 4))
        pooled[:WEIGHT, :WEIGHT] = squares
        pooled[LOGGED, :WEIGHT] = pooled[:WEIGHT, LOGGED] = count, weight, weight
        pooled *= by_row[LOGGED, LOGGED] / count
        clicks = totals[LOGGED] ** 2 / products[LOGGED, LOGGED] if totals[LOGGED] else 0.0
        share = weight**2 / squares / count if squares else 0.0
        covariances = np.array([by_row, by_block, pooled])
        return cls(count, totals, covariances, squares, share * clicks, learned)

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(*(own + vars(other)[name] for name, own in vars(self).items()))

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size."""
        return self.totals[WEIGHT] ** 2 / self.squared_weights if self.squared_weights else 0.0

    @property
    def coverage(self) -> float:
        """The share of the policy's choices that the log has rows for. It should be near 1."""
        return float(self.totals[WEIGHT] / self.rows)

    def mean(self, term: int) -> float:
        """With few clicks, the robust total may be below 0."""
        return max(float(self.totals[term] / self.rows), 0.0)

    def self_normalised(self) -> Interval:
        return self._ratio(WEIGHTED, WEIGHT, tail=0.025)

    def gain(self, tail: float = 0.025) -> Interval:
        """Over the log, as a share of what it earned. An arm that was not always eligible can raise
        the robust estimate, but only lowers the weighted one. So that bounds the gain too."""
        robust, weighted = (self._ratio(term, LOGGED, tail) for term in (ROBUST, WEIGHTED))
        return Interval(
            max(robust.value, 0.0) - 1, min(robust.low, weighted.low) - 1, robust.high - 1
        )

    def verdict(self, comparisons: int = 1) -> Verdict:
        """Of several comparisons, one would pass at a plain 95% by chance."""
        if self.effective_clicks < LEAST_CLICKS:
            return "too few clicks"
        variance = self.covariances[:, WEIGHT, WEIGHT].max()
        if not is_covered(self.rows, self.coverage * self.rows, variance):
            return "not supported"
        _, low, high = self.gain(0.025 / comparisons)
        return "better" if low > 0 else "worse" if high < 0 else "cannot tell"

    def _ratio(self, over: int, under: int, tail: float) -> Interval:
        """Fieller's interval: each ratio that leaves a difference within chance."""
        top, bottom = self.totals[over], self.totals[under]
        reach = stdtrit(_FREEDOM, tail) ** 2 * self.covariances
        square = bottom**2 - reach[:, under, under]
        if square.min() <= 0:
            return Interval(float(top / bottom) if bottom else math.nan, 0.0, math.inf)
        centre = (top * bottom - reach[:, over, under]) / square
        half = np.sqrt(np.maximum(centre**2 - (top**2 - reach[:, over, over]) / square, 0.0))
        low, high = max((centre - half).min(), 0.0), (centre + half).max()
        return Interval(float(top / bottom), float(low), float(high))
