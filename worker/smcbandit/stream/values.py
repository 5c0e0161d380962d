"""The plain values that pass between a `PartitionTask` and whoever runs it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from smcbandit.bandit.posterior import Diagnostics
from smcbandit.serving.features import Segment
from smcbandit.wire import decisions
from smcbandit.wire.decisions import ConversionsHold, Decision, Hold
from smcbandit.wire.inputs import Input
from smcbandit.wire.rejections import Reason

MissingCause = Literal["wrong_type", "too_long", "too_many_levels", "no_room"]


class Predecessor(NamedTuple):
    """What the decisions topic showed of this partition's campaigns, when it was claimed."""

    epoch: int = 0  # of the last claim before that
    decisions: Mapping[str, Decision] = {}
    overwritten: Sequence[str] = ()  # the campaigns whose tombstone a zombie wrote over
    is_whole: bool = True  # False if some of the topic could not be read


class RejectionSample(NamedTuple):
    reason: Reason
    detail: str
    source: Input
    offset: int
    value: bytes | None


class TickOutput(NamedTuple):
    decisions: Sequence[Decision] = ()
    tombstones: Sequence[str] = ()  # campaign ids
    rejections: Sequence[RejectionSample] = ()
    notices: Sequence[str] = ()  # of campaigns, for the log
    context_notices: Sequence[str] = ()  # of values that counted as missing
    mapping_notices: Sequence[str] = ()  # of settings that do not fit the events


class DecisionDraft(NamedTuple):
    """The fields of a decision that its campaign knows. The publisher adds the rest."""

    status: decisions.Status
    holdout_share: float
    allocation: decisions.Allocation
    arms: dict[str, decisions.Arm]
    segments: list[decisions.SegmentAllocation]
    features: list[decisions.Encoding]
    timezone: str
    draws: decisions.Draws | None
    effects: list[decisions.LevelEffects]
    importance: dict[str, decisions.Importance]
    winner: str | None
    expected_loss: float
    lift: decisions.Lift | None
    mismatch: float
    spec_error: str | None
    goal: decisions.Goal
    public: bool
    shadow: decisions.Shadow | None

    def as_decision(self, campaign_id: str, through_ms: int = 0) -> Decision:
        """Without its number and its times."""
        blanks: dict[str, Any] = dict.fromkeys(["epoch", "sequence", "ts_ms", "expires_ms"], 0)
        return Decision(1, campaign_id, "", data_through_ms=through_ms, **blanks, **self._asdict())


class CampaignStats(NamedTuple):
    draft: DecisionDraft
    diagnostics: Diagnostics
    errors: int  # in its model
    click_delays_s: dict[str, float]  # of the arms that have had a click
    valued: list[Input]  # those whose events have stated a value
    features: list[str]  # those of its spec
    traffic: Mapping[Segment, float]  # its recent impressions
    heat: float  # ranks campaigns by those


class Gap(NamedTuple):
    length_ms: int = 0
    after_ms: int = 0


class InputStats(NamedTuple):
    offset: int  # the next to read
    lag: int | None  # unread records, at the last tick; None if the broker gave no answer
    lost: int  # records that retention took unread
    counted: int  # events; this and the rest are since the task began
    longest_gap: Gap  # between two records' times
    passed_over: int  # events and records that its mapping left out
    unreadable: int  # optional fields


class JoinStats(NamedTuple):
    pending: int  # the ids of trials: impressions, or clicks
    unmatched: int  # outcomes that wait for theirs
    # The rest are of outcomes that went to every partition, since the task began.
    broadcast: int = 0  # all of them, on one partition only
    found: int = 0  # those whose trial is on this one
    evicted: int = 0  # those that had to stop waiting early


class Holds(NamedTuple):
    """Why nothing is being learned from each."""

    clicks: Hold | None = None
    conversions: ConversionsHold | None = None


class TaskStats(NamedTuple):
    inputs: dict[Input, InputStats]
    is_caught_up: bool
    latest_event_ms: int
    learned_through_ms: int
    joins: dict[Input, JoinStats]  # by the outcome
    untracked_clicks: int  # with no room to wait for their conversions, since the task began
    rejected: dict[str, int]
    missing_context: dict[MissingCause, int]  # values, since the task began
    holds: Holds
    campaigns: dict[str, CampaignStats]
    published: dict[str, Decision]
