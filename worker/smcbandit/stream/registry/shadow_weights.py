"""Weighs the impressions of campaigns in shadow, by the decisions that they would have had."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from smcbandit.serving.features import Segment
from smcbandit.serving.rule import Rule
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.ingest.events import Event, EventBatch
from smcbandit.stream.values import DecisionDraft

_STEPS = 2  # of the grid of weights, in each doubling
_LEAST, _MOST = 2.0**-4, 2.0**20
_MOST_REMEMBERED = 20_000  # shares, and visitors


class _Followed(NamedTuple):
    draft: DecisionDraft  # from before any impression that is still to be read
    rule: Rule
    arms: tuple[str, ...]  # those that the other system is serving


class ShadowWeights:
    def __init__(self, campaigns: Mapping[str, Campaign]) -> None:
        self._campaigns = campaigns
        self._first_arms: dict[tuple[str, int], str | None] = {}  # None once they have come back
        self._followed: dict[str, _Followed] = {}
        self._shares: dict[tuple[str, Segment | None, tuple[str, ...]], dict[str, float]] = {}
        self._remembered = 0

    def __bool__(self) -> bool:
        return bool(self._followed)

    def follow(self) -> None:
        self._shares, self._remembered = {}, 0
        before, self._followed = self._followed, {}
        for name, campaign in self._campaigns.items():
            if campaign.spec.shadow:
                own, draft = before.get(name), campaign.stats().draft
                if own is None or own.draft is not draft:
                    own = _Followed(draft, Rule(draft.as_decision(name)), campaign.arms_in_traffic)
                self._followed[name] = own

    def weigh(self, impressions: EventBatch) -> list[float | None]:
        """None for one that stays outside the estimate."""
        return list(map(self._weight, impressions))

    def _weight(self, event: Event) -> float | None:
        if not (event.served and event.served.propensity and event.campaign_id in self._followed):
            return None
        if event.served.propensity == 1:  # there was no other arm to show
            return 1.0
        if event.served.visitor:
            self._meet(event, event.served.visitor, event.served.propensity)
        if not (shares := self._shares_for(event, event.served.eligible)):
            return None
        weight = shares.get(event.arm_id, 0.0) / event.served.propensity
        return on_grid(weight, uniform=(event.key >> 11) / 2**53)

    def _meet(self, event: Event, visitor: int, propensity: float) -> None:
        """Each visitor counts once, since one id may stand for all who have none."""
        if (key := (event.campaign_id, visitor)) not in self._first_arms:
            if len(self._first_arms) >= _MOST_REMEMBERED:
                self._first_arms = {}
            self._first_arms[key] = event.arm_id
        elif (first := self._first_arms[key]) and event.campaign_id in self._campaigns:
            self._first_arms[key] = None
            self._campaigns[event.campaign_id].count_return(first == event.arm_id, propensity)

    def _shares_for(self, event: Event, eligible: list[str] | None) -> dict[str, float]:
        _, rule, arms = self._followed[event.campaign_id]
        arms = arms if eligible is None else tuple(filter(set(eligible).__contains__, arms))
        key = event.campaign_id, rule.segment(event.context, event.ts_ms), arms
        if key not in self._shares:
            if self._remembered >= _MOST_REMEMBERED:
                self._shares, self._remembered = {}, 0
            found = rule.shares(key[1], arms)
            self._shares[key] = dict(zip(found.arms, found.learned, strict=True))
            self._remembered += 1 + len(arms)
        return self._shares[key]


def on_grid(weight: float, uniform: float) -> float:
    """Rounded up or down, so that its mean is kept. Impressions then share a few cells."""
    step = math.floor(_STEPS * math.log2(min(max(weight, _LEAST), _MOST)))
    low, high = (2 ** (n / _STEPS) for n in (step, step + 1)) if weight >= _LEAST else (0.0, _LEAST)
    return float(high if uniform * (high - low) < weight - low else low)
