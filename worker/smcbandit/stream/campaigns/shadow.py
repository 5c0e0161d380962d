"""What following the decisions would have gained, on traffic that another system serves:
"The gain in a shadow run" in docs/switching.md."""

import math
from dataclasses import dataclass, field

import numpy as np

from smcbandit.results.support import FEWEST_RETURNS, LEAST_CLICKS, is_covered
from smcbandit.stream.campaigns.blocks import Blocks
from smcbandit.wire.decisions import Shadow

_FALSE_ALARMS = 0.05
_PRIOR_CLICKS = 100.0  # makes the interval tightest at about a thousand effective clicks


def _zeros() -> list[float]:
    return [0.0, 0.0, 0.0]


@dataclass
class ShadowGain:
    """An impression's weight is its arm's published share, over its propensity. The first three
    lists have sums times the weight to the power of 0, 1 and 2."""

    impressions: list[float] = field(default_factory=_zeros)
    values: list[float] = field(default_factory=_zeros)
    squared_values: list[float] = field(default_factory=_zeros)
    blocks: Blocks = field(default_factory=Blocks)  # of values, and of weighted ones
    # Visitors' second impressions: all, those with the same arm, and those that chance explains.
    returns: list[float] = field(default_factory=_zeros)

    def add_impressions(self, count: int, weight: float) -> None:
        _add(self.impressions, count, weight)

    def add(self, value: float, squared: float, weight: float) -> None:
        _add(self.values, value, weight)
        _add(self.squared_values, squared, weight)
        self.blocks.add(value, value * weight)

    def add_return(self, is_same_arm: bool, propensity: float) -> None:
        count, same, by_chance = self.returns
        self.returns = [count + 1, same + is_same_arm, by_chance + propensity]

    def describe(self) -> Shadow:
        """By plain inverse propensity scoring, which a choice that the other system never makes
        can lower, and never raise."""
        (count, weight, squares), (logged, weighted, _) = self.impressions, self.values
        if not count:
            return Shadow(0)
        returns, same, by_chance = self.returns
        if returns >= FEWEST_RETURNS and 2 * same > returns + by_chance:
            return Shadow(int(count), is_sticky=True)
        if not is_covered(count, weight, squares - weight**2 / count):
            return Shadow(int(count), coverage=round(weight / count, 3))
        clicks = logged**2 / self.squared_values[0] * weight**2 / squares / count if weighted else 0
        if clicks < LEAST_CLICKS:
            return Shadow(int(count))
        ratio = weighted / logged
        reach = math.sqrt(_boundary(clicks) * self._variance(ratio)) / logged
        return Shadow(int(count), None, ratio - 1, max(ratio - reach, 0.0) - 1, ratio + reach - 1)

    def _variance(self, ratio: float) -> float:
        """Of the weighted total, less `ratio` times the logged one. The largest of three estimates:
        by each click, as if all impressions were alike, and by runs of clicks, for clumps."""
        square = np.array([ratio**2, -2 * ratio, 1.0])
        alike = square @ self.impressions * self.squared_values[0] / self.impressions[0]
        runs = self.blocks.whole() @ [-ratio, 1.0]
        by_run = (np.diff(runs) ** 2).mean() / 2 * len(self.blocks.values) if len(runs) > 1 else 0.0
        return float(max(square @ self.squared_values, alike, by_run, 0.0))


def _add(sums: list[float], amount: float, weight: float) -> None:
    sums[:] = (own + amount * weight**power for power, own in enumerate(sums))


def _boundary(clicks: float) -> float:
    """Robbins's normal mixture, in squared standard deviations. It holds at every look at once."""
    return (1 + _PRIOR_CLICKS / clicks) * math.log((1 + clicks / _PRIOR_CLICKS) / _FALSE_ALARMS**2)
