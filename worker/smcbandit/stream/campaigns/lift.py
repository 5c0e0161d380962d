"""The lift over a holdout, with an interval that may be watched: "Lift" in docs/campaigns.md."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaln, log_expit

from smcbandit.stream.campaigns.maturity import Maturity, Outlook
from smcbandit.wire.decisions import Lift

FALSE_ALARMS = 0.05
_PRIOR_CLICKS = 10.0  # makes the interval tightest for lifts of up to about 30%
_WIDEST_LOG_ODDS = 60.0
_FIRST_BLOCK, _MOST_BLOCKS = 16, 64
# Clumps of this many clicks are assumed, with the weight of this many in the smaller group.
_PRIOR_CLUMP, _CLUMP_CLICKS = 4.0, 20.0


@dataclass
class Group:
    impressions: int = 0
    clicks: int = 0
    value: float = 0.0
    squared_value: float = 0.0


@dataclass
class Blocks:
    """The clicks in the order that they came, cut into runs of equal length.

    How much the holdout's part differs from one run to the next shows how much clicks clump. The
    runs double as clicks come, so that in the end a clump of any duration lies within one.
    """

    values: list[tuple[float, float]] = field(default_factory=list)  # outside the holdout, inside
    doublings: int = 0
    clicks_in_last: int = 0

    def add(self, value: float, in_holdout: bool) -> None:
        if not self.clicks_in_last:
            self.values.append((0.0, 0.0))
        outside, inside = self.values[-1]
        self.values[-1] = (outside, inside + value) if in_holdout else (outside + value, inside)
        self.clicks_in_last = (self.clicks_in_last + 1) % (_FIRST_BLOCK << self.doublings)
        if len(self.values) == _MOST_BLOCKS and not self.clicks_in_last:
            pairs = zip(self.values[::2], self.values[1::2], strict=True)
            self.values = [(a[0] + b[0], a[1] + b[1]) for a, b in pairs]
            self.doublings += 1

    def clump(self, click: float) -> float:
        """The value that comes at once, where `click` would if every click were independent.

        Only successive runs are compared, so that a lift that changes is not taken for noise.
        """
        whole = np.reshape(self.values[: len(self.values) - bool(self.clicks_in_last)], (-1, 2))
        if len(whole) < 2 or not (rarer := whole.sum(axis=0).min()):
            return _PRIOR_CLUMP * click
        sizes, share = whole.sum(axis=1), rarer / whole.sum()
        steps = np.diff(whole[:, 1] / sizes) ** 2 / (1 / sizes[:-1] + 1 / sizes[1:])
        seen, trust = steps.mean() / (share * (1 - share)), rarer / (rarer + _CLUMP_CLICKS * click)
        return float(max(trust * seen + (1 - trust) * _PRIOR_CLUMP * click, click))


@dataclass
class Comparison:
    learned: Group = field(default_factory=Group)
    holdout: Group = field(default_factory=Group)
    blocks: Blocks = field(default_factory=Blocks)
    maturity: Maturity = field(default_factory=Maturity)

    def group(self, in_holdout: bool) -> Group:
        return self.holdout if in_holdout else self.learned

    def add_click(self, value: float, in_holdout: bool) -> None:
        self.group(in_holdout).clicks += 1
        self.add(value, in_holdout)

    def add(self, value: float, in_holdout: bool, ordinal: int = 1) -> None:
        """What an event adds to the goal. One click's conversions vary as their sum does."""
        if value:
            group = self.group(in_holdout)
            group.value += value
            group.squared_value += (2 * ordinal - 1) * value**2
            self.blocks.add(value, in_holdout)

    def lift(self, holdout_share: float, outlook: Outlook = Outlook()) -> Lift | None:  # noqa: B008
        """With no lift, each click falls in either group as the impressions do, whatever the CTR
        does over time. So the clicks' split is a coin's, and its odds measure the lift."""
        learned, holdout = self.learned, self.holdout
        if not (holdout_share and learned.impressions and holdout.impressions):
            return None
        value = learned.value + holdout.value
        # Clicks of unequal value, or in clumps, vary as much as fewer, larger clicks would.
        click = (learned.squared_value + holdout.squared_value) / value if value else 1.0
        unit = self.blocks.clump(click)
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
