"""The lift over a holdout, with an interval that may be watched: "Lift" in docs/campaigns.md."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaln, log_expit

from smcbandit.arrays import Floats
from smcbandit.stream.campaigns.blocks import Blocks
from smcbandit.stream.campaigns.maturity import Maturity, Outlook
from smcbandit.stream.campaigns.shadow import ShadowGain
from smcbandit.wire.decisions import Lift

FALSE_ALARMS = 0.05
_PRIOR_CLICKS = 10.0  # makes the interval tightest for lifts of up to about 30%
_WIDEST_LOG_ODDS = 60.0
# Clumps of this many clicks are assumed, with the weight of this many in the smaller group.
_PRIOR_CLUMP, _CLUMP_CLICKS = 4.0, 20.0


class Part(NamedTuple):
    """Where an impression stands in the comparison."""

    in_holdout: bool | None = None
    weight: float | None = None  # in a shadow run


OUTSIDE = Part()


@dataclass
class Group:
    impressions: int = 0
    clicks: int = 0
    value: float = 0.0
    squared_value: float = 0.0


@dataclass
class Comparison:
    """With the holdout, or in a shadow run with the other system."""

    learned: Group = field(default_factory=Group)
    holdout: Group = field(default_factory=Group)
    blocks: Blocks = field(default_factory=Blocks)  # of values outside the holdout, and inside
    maturity: Maturity = field(default_factory=Maturity)
    shadow: ShadowGain = field(default_factory=ShadowGain)

    def group(self, in_holdout: bool) -> Group:
        return self.holdout if in_holdout else self.learned

    def add_click(self, value: float, part: Part) -> None:
        if part.in_holdout is not None:
            self.group(part.in_holdout).clicks += 1
        self.add(value, part)

    def add(self, value: float, part: Part, ordinal: int = 1) -> None:
        """What an event adds to the goal. One click's conversions vary as their sum does."""
        squared = (2 * ordinal - 1) * value**2  # 0 also for a value too small to divide by
        if squared and part.weight is not None:
            self.shadow.add(value, squared, part.weight)
        if squared and part.in_holdout is not None:
            group = self.group(part.in_holdout)
            group.value += value
            group.squared_value += squared
            self.blocks.add(*((0.0, value) if part.in_holdout else (value, 0.0)))

    def lift(self, holdout_share: float, outlook: Outlook = Outlook()) -> Lift | None:  # noqa: B008
        """With no lift, each click falls in either group as the impressions do, whatever the CTR
        does over time. So the clicks' split is a coin's, and its odds measure the lift."""
        learned, holdout = self.learned, self.holdout
        if not (holdout_share and learned.impressions and holdout.impressions):
            return None
        value = learned.value + holdout.value
        # Clicks of unequal value, or in clumps, vary as much as fewer, larger clicks would.
        click = (learned.squared_value + holdout.squared_value) / value if value else 1.0
        unit = _clump(self.blocks.whole(), click)
        low, high = odds_interval(learned.value / unit, holdout.value / unit, holdout_share)
        even = learned.impressions / holdout.impressions
        return Lift(
            estimate=learned.value / holdout.value * outlook.estimate / even - 1
            if holdout.value
            else None,
            low=low * outlook.low / even - 1,
            high=high * outlook.high / even - 1 if math.isfinite(high) else None,
            holdout_impressions=holdout.impressions,
            holdout_clicks=holdout.clicks,
        )


def _clump(runs: Floats, click: float) -> float:
    """The value that comes at once, where `click` would if every click were independent.

    Only successive runs are compared, so that a lift that changes is not taken for noise.
    """
    if len(runs) < 2 or not (rarer := runs.sum(axis=0).min()):
        return _PRIOR_CLUMP * click
    sizes, share = runs.sum(axis=1), rarer / runs.sum()
    steps = np.diff(runs[:, 1] / sizes) ** 2 / (1 / sizes[:-1] + 1 / sizes[1:])
    seen, trust = steps.mean() / (share * (1 - share)), rarer / (rarer + _CLUMP_CLICKS * click)
    return float(max(trust * seen + (1 - trust) * _PRIOR_CLUMP * click, click))


def odds_interval(heads: float, tails: float, tails_share: float) -> tuple[float, float]:
    """Robbins's confidence sequence: the odds that a Beta mixture has not outdone twenty to one."""
    prior = _PRIOR_CLICKS / tails_share, _PRIOR_CLICKS / (1 - tails_share)
    bar = betaln(prior[0] + heads, prior[1] + tails) - betaln(*prior) + math.log(FALSE_ALARMS)

    def margin(log_odds: float) -> float:
        return float(heads * log_expit(log_odds) + tails * log_expit(-log_odds) - bar)

    best = math.log((heads + 1e-9) / (tails + 1e-9))
    low, high = (
        brentq(margin, best, edge) if margin(edge) < 0 else edge * math.inf
        for edge in (-_WIDEST_LOG_ODDS, _WIDEST_LOG_ODDS)
    )
    return math.exp(low), math.exp(high)
