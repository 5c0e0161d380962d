"""What the worker publishes for ad servers to follow."""

from base64 import b64decode
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

Probability = Annotated[float, Meta(ge=0, le=1)]
Allocation = dict[str, Probability]
ArmState = Literal["active", "pinned", "paused", "retired", "idle", "waiting"]
Status = Literal["active", "frozen", "paused", "scheduled", "ended"]
Hold = Literal["clicks_silent", "misplaced_keys"]
ConversionsHold = Literal["conversions_silent", "misplaced_conversions"]
Goal = Literal["clicks", "conversions", "value"]

HOLDS: dict[Hold | ConversionsHold, str] = {
    "clicks_silent": "impressions flow, but the clicks that they should bring have stopped",
    "misplaced_keys": "a producer is putting many events on the wrong partitions",
    "conversions_silent": "the conversions that recent clicks should bring have stopped",
    "misplaced_conversions": "a producer is putting many conversions on the wrong partitions",
}
SERVED_STATES = ("active", "pinned")
UNSERVED_STATUSES = ("paused", "scheduled")


class Worth(Struct, gc=False):
    """What one impression adds to the goal, once all its conversions have come."""

    estimate: float
    low: Annotated[float, Meta(description="Of its 90% interval.")]
    high: float


class Arm(Struct, gc=False):
    state: ArmState
    floor: Probability
    cap: Probability
    ctr: Annotated[Probability, Meta(description="The current rate, over the recent traffic.")]
    ctr_low: Annotated[Probability, Meta(description="The lower end of its 90% interval.")] = 0.0
    ctr_high: Annotated[Probability, Meta(description="The upper end of its 90% interval.")] = 1.0
    impressions: Annotated[int, Meta(description="All counted so far.")] = 0
    clicks: Annotated[int, Meta(description="All counted so far.")] = 0
    value: Annotated[float, Meta(description="Of one click.")] = 1.0
    probability_best: Annotated[Probability, Meta(description="Among the arms served.")] = 0.0
    shortfall: Annotated[
        Probability, Meta(description="The part of its published share that it has lately missed.")
    ] = 0.0
    conversions: Annotated[int, Meta(description="All counted so far.")] = 0
    total_value: Annotated[float, Meta(description="Of all its clicks and conversions.")] = 0.0
    worth: Annotated[Worth | None, Meta(description="Of an arm that the model has.")] = None
    # Most arms have neither, so they are left out, and are not null.
    text: Annotated[str, Meta(description="Shown in place of its id.")] | UnsetType = UNSET
    payload: Annotated[Any, Meta(description="For whoever shows the arm.")] = UNSET

    @property
    def content(self) -> tuple[str | None, Any]:
        """Its text and its payload, or None for each."""
        return self.text or None, None if self.payload is UNSET else self.payload


class SegmentAllocation(Struct):
    context: dict[str, str | float]
    allocation: Allocation


class Encoding(Struct, omit_defaults=True):
    """How one feature becomes columns of a row."""

    name: str
    kind: Literal["categorical", "numeric", "hour_of_day", "day_of_week"]
    columns: list[int]
    levels: Annotated[list[str], Meta(description="One for each column, if it has levels.")] = []
    centre: float = 0.0
    width: Annotated[float, Meta(gt=0)] = 1.0

    def __post_init__(self) -> None:
        widths = {"categorical": len(self.levels), "numeric": 1, "hour_of_day": 4, "day_of_week": 7}
        if len(self.columns) != widths[self.kind] or min(self.columns, default=1) < 1:
            raise ValueError(f"feature {self.name!r} has the wrong columns")


class Draws(Struct):
    """Scores to pick by: in each draw, the arm with the highest sum over a row's columns wins."""

    arms: list[str]
    count: Annotated[int, Meta(ge=1)]
    columns: Annotated[int, Meta(ge=1)]
    values: Annotated[str, Meta(description="Base64 of little-endian int16: column, draw, arm.")]

    def __post_init__(self) -> None:
        if len(b64decode(self.values)) != 2 * self.columns * self.count * len(self.arms):
            raise ValueError("`values` must hold one number for each column, draw and arm")


class LevelEffects(Struct):
    """What the levels of a feature that have no column add to the arms' scores, in every draw."""

    name: str
    levels: list[str]
    scale: Annotated[int, Meta(ge=1, description="Multiplies each of `values`.")]
    values: Annotated[str, Meta(description="Base64 of int8: level, then arm of `draws.arms`.")]


class Importance(Struct, frozen=True):
    """How much a feature moves CTR or worth, as a standard deviation in logs: 0.1 is about 10%."""

    shared: Annotated[float, Meta(description="Of what it does to all arms alike.")]
    arms: Annotated[float, Meta(description="Of what it does to one arm beside the others.")]


class Lift(Struct):
    """An impression's gain over the holdout, in the goal's terms: 0.1 is 10% more."""

    estimate: float | None
    low: Annotated[float, Meta(description="Of a 95% interval that holds at every look at once.")]
    high: float | None
    holdout_impressions: int
    holdout_clicks: int


class Shadow(Struct):
    """What following the decisions would have gained over the system that serves the campaign."""

    impressions: Annotated[int, Meta(description="Those with a propensity, which it rests on.")]
    coverage: Annotated[
        float | None,
        Meta(description="The impressions' mean weight, if that is too far from 1 for a gain."),
    ] = None
    gain: Annotated[float | None, Meta(description="0.1 is 10% more.")] = None
    low: Annotated[float | None, Meta(description="Of a 95% interval, as for a lift.")] = None
    high: float | None = None
    is_sticky: Annotated[
        bool, Meta(description="Whether visitors keep their arm, which rules a gain out.")
    ] = False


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
    status: Status
    holdout_share: Probability
    allocation: Annotated[
        Allocation, Meta(description="Over the recent traffic. It sums to 1, unless it is empty.")
    ]
    arms: dict[str, Arm]
    segments: Annotated[list[SegmentAllocation], Meta(description="The busiest contexts.")]
    features: list[Encoding] = []
    timezone: str = "UTC"
    draws: Draws | None = None
    effects: list[LevelEffects] = []
    importance: Annotated[dict[str, Importance], Meta(description="By feature.")] = {}
    winner: Annotated[str | None, Meta(description="Once the campaign has ended.")] = None
    expected_loss: Annotated[
        Probability, Meta(description="The share of value lost by serving only the leader.")
    ] = 0.0
    lift: Lift | None = None
    mismatch: Annotated[
        Probability, Meta(description="The share of recent traffic not served as published.")
    ] = 0.0
    spec_error: Annotated[str | None, Meta(description="Why its newest spec is not in use.")] = None
    hold: Annotated[Hold | None, Meta(description="Why the worker has stopped learning.")] = None
    goal: Goal = "clicks"
    conversions_hold: Annotated[
        ConversionsHold | None, Meta(description="Why it has stopped learning from conversions.")
    ] = None
    public: Annotated[bool, Meta(description="Whether browsers may serve it.")] = False
    shadow: Annotated[Shadow | None, Meta(description="While another system serves it.")] = None

    def __post_init__(self) -> None:
        num_arms = len(self.draws.arms) if self.draws else 0
        for each in self.effects:
            if not num_arms or len(b64decode(each.values)) != len(each.levels) * num_arms:
                raise ValueError(
                    f"the effects of {each.name!r} need a number for each level and arm"
                )

    @property
    def rank(self) -> tuple[int, int]:
        return self.epoch, self.sequence
