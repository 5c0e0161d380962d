"""What the worker publishes for ad servers to follow."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Probability = Annotated[float, Meta(ge=0, le=1)]
Allocation = dict[str, Probability]


class Arm(Struct):
    state: Literal["active", "paused"]
    floor: Probability
    cap: Probability
    ctr: Annotated[Probability, Meta(description="The current rate, over the recent traffic.")]
    ctr_low: Annotated[Probability, Meta(description="The lower end of its 90% interval.")]
    ctr_high: Annotated[Probability, Meta(description="The upper end of its 90% interval.")]
    impressions: Annotated[int, Meta(description="All counted so far.")]
    clicks: Annotated[int, Meta(description="All counted so far.")]


class SegmentAllocation(Struct):
    context: dict[str, str | float]
    allocation: Allocation


class Decision(Struct):
    """A whole snapshot of one campaign. Keep the one with the highest (epoch, sequence)."""

    version: Literal[1]
    campaign_id: str
    decision_id: str
    epoch: int
    sequence: int
    ts_ms: Annotated[int, Meta(description="When it was published.")]
    data_through_ms: Annotated[int, Meta(description="The event time that it has learned up to.")]
    expires_ms: Annotated[int, Meta(description="After this it is stale, but still usable.")]
    status: Literal["active"]
    holdout_share: Probability
    allocation: Annotated[Allocation, Meta(description="Over the recent traffic; sums to 1.")]
    arms: dict[str, Arm]
    segments: Annotated[list[SegmentAllocation], Meta(description="The busiest contexts.")]

    @property
    def rank(self) -> tuple[int, int]:
        return self.epoch, self.sequence
