"""What the page's script is sent. It is no contract, and changes with the script."""

from typing import Self

from msgspec import Struct

from smcbandit.results.remarks import lift_of, remarks, troubles
from smcbandit.results.row import Row
from smcbandit.results.verdict import worth_of
from smcbandit.wire.decisions import Arm, ArmState, Decision, Goal, Lift


class Listing(Struct):
    rows: list[Row]
    counts: dict[str, int]  # of the campaigns that the search finds, by each filter
    notice: str | None = None


class ArmView(Struct):
    id: str
    text: str | None
    state: ArmState
    share: float
    chance: float
    impressions: int
    clicks: int
    conversions: int
    value: float
    interval: tuple[float, float, float] | None  # the estimate, and its low and high ends


class Detail(Struct):
    row: Row
    goal: Goal
    winner: str | None
    is_ctr: bool  # whether the intervals are of CTR, or else of an impression's worth
    arms: list[ArmView]
    lift: Lift | None
    lift_text: str | None
    troubles: list[str]
    remarks: list[str]
    age_ms: int
    times_ms: list[int]
    shares: list[tuple[str, list[float]]]

    @classmethod
    def of(
        cls, decision: Decision, now_ms: int, times_ms: list[int], shares: dict[str, list[float]]
    ) -> Self:
        served = decision.allocation
        is_ctr = decision.goal == "clicks" and len({a.value for a in decision.arms.values()}) < 2
        best_first = sorted(
            decision.arms.items(), key=lambda each: (each[0] not in served, -worth_of(each[1]))
        )
        return cls(
            Row.of(decision, now_ms),
            decision.goal,
            decision.winner,
            is_ctr,
            [_view(name, arm, served.get(name, 0.0), is_ctr) for name, arm in best_first],
            decision.lift,
            lift_of(decision),
            [each.detail for each in troubles(decision, now_ms)],
            list(remarks(decision)),
            max(now_ms - decision.ts_ms, 0),
            times_ms,
            list(shares.items()),
        )


def _view(name: str, arm: Arm, share: float, is_ctr: bool) -> ArmView:
    interval = (arm.worth.estimate, arm.worth.low, arm.worth.high) if arm.worth else None
    if is_ctr and arm.ctr_high - arm.ctr_low < 1:  # an arm that the model lacks has 0 to 1
        interval = arm.ctr, arm.ctr_low, arm.ctr_high
    if not arm.impressions:  # it has only its prior
        interval = None
    totals = arm.impressions, arm.clicks, arm.conversions, arm.total_value
    return ArmView(
        name, arm.text or None, arm.state, share, arm.probability_best, *totals, interval
    )
