"""A campaign's one line, in `status` and in the page's list."""

from typing import Self

from msgspec import Struct

from smcbandit.results.remarks import overrides, troubles
from smcbandit.results.verdict import Verdict, verdict_on
from smcbandit.wire.decisions import Decision


class Row(Struct, gc=False):
    id: str
    verdict: Verdict
    overrides: list[str]
    troubles: list[str]
    impressions: int
    clicks: int

    @classmethod
    def of(cls, decision: Decision, now_ms: int) -> Self:
        return cls(
            decision.campaign_id,
            verdict_on(decision),
            overrides(decision),
            [each.label for each in troubles(decision, now_ms)],
            sum(arm.impressions for arm in decision.arms.values()),
            sum(arm.clicks for arm in decision.arms.values()),
        )
