"""The streams of events that a worker reads. To add one, see docs/architecture.md."""

from enum import StrEnum
from typing import Any, NamedTuple

from smcbandit.wire.events import Click, Conversion, Impression
from smcbandit.wire.rejections import Reason, Refusal


class Input(StrEnum):
    """Each value names the input's section of the settings, and in checkpoints and metrics."""

    IMPRESSIONS = "impressions"
    CLICKS = "clicks"
    CONVERSIONS = "conversions"

    @property
    def singular(self) -> str:
        return self.removesuffix("s")

    @property
    def trails(self) -> bool:
        """Such an input may be off, and never holds the others' time back."""
        return self is Input.CONVERSIONS


class InputKind(NamedTuple):
    message: type[Any]
    late: Reason
    duplicate: Reason


class OutcomeKind(NamedTuple):
    """An outcome answers a trial: a click its impression, and a conversion its click."""

    trial: Input
    orphan: Reason
    outside_window: Reason
    too_many_unmatched: Reason


INPUT_KINDS = {
    Input.IMPRESSIONS: InputKind(Impression, Reason.LATE_IMPRESSION, Reason.DUPLICATE_IMPRESSION),
    Input.CLICKS: InputKind(Click, Reason.LATE_CLICK, Reason.DUPLICATE_CLICK),
    Input.CONVERSIONS: InputKind(Conversion, Reason.LATE_CONVERSION, Reason.DUPLICATE_CONVERSION),
}
OUTCOME_KINDS = {
    Input.CLICKS: OutcomeKind(
        Input.IMPRESSIONS,
        Reason.ORPHAN_CLICK,
        Reason.CLICK_OUTSIDE_WINDOW,
        Reason.TOO_MANY_UNMATCHED,
    ),
    Input.CONVERSIONS: OutcomeKind(
        Input.CLICKS,
        Reason.ORPHAN_CONVERSION,
        Reason.CONVERSION_OUTSIDE_WINDOW,
        Reason.TOO_MANY_UNMATCHED_CONVERSIONS,
    ),
}

Offsets = dict[Input, int]  # of one partition


def input_of(message: type) -> Input:
    return next(source for source, kind in INPUT_KINDS.items() if kind.message is message)


def no_campaign_id(source: Input, problem: str = "it has no `campaign_id`") -> Refusal:
    """For an outcome."""
    cure = 'or, if impression ids are unique across campaigns, join.ids = "global"'
    return Refusal(Reason.INVALID, f"{problem}; set {source}.fields.campaign_id {cure}")


def unjoined_reasons(source: Input) -> list[Reason]:
    """Why an outcome finds no trial. A repeated one did, the first time."""
    _, *reasons = OUTCOME_KINDS[source]
    return [*reasons, INPUT_KINDS[source].late]
