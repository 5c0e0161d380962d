"""Why an event was not counted, and the sample of such events that goes to the rejected topic."""

from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

SAMPLE_BYTES = 1024


class Reason(StrEnum):
    UNDECODABLE = "undecodable"
    INVALID = "invalid"
    RECORD_TOO_LARGE = "record_too_large"
    TOO_MANY_EVENTS = "too_many_events"
    ID_TOO_LONG = "id_too_long"
    BAD_TIMESTAMP = "bad_timestamp"
    BAD_VALUE = "bad_value"
    FUTURE_TIMESTAMP = "future_timestamp"
    WRONG_PARTITION = "wrong_partition"
    DELETED_CAMPAIGN = "deleted_campaign"
    LATE_IMPRESSION = "late_impression"
    LATE_CLICK = "late_click"
    LATE_CONVERSION = "late_conversion"
    DUPLICATE_IMPRESSION = "duplicate_impression"
    DUPLICATE_CLICK = "duplicate_click"
    DUPLICATE_CONVERSION = "duplicate_conversion"
    ORPHAN_CLICK = "orphan_click"
    ORPHAN_CONVERSION = "orphan_conversion"
    CLICK_OUTSIDE_WINDOW = "click_outside_window"
    CONVERSION_OUTSIDE_WINDOW = "conversion_outside_window"
    TOO_MANY_ARMS = "too_many_arms"
    TOO_MANY_CAMPAIGNS = "too_many_campaigns"
    MODELS_TOO_LARGE = "models_too_large"
    TOO_MANY_PENDING = "too_many_pending"
    TOO_MANY_UNMATCHED = "too_many_unmatched"
    TOO_MANY_UNMATCHED_CONVERSIONS = "too_many_unmatched_conversions"
    OUT_OF_MEMORY = "out_of_memory"


class Refusal(NamedTuple):
    reason: Reason
    detail: str


class Rejection(Struct):
    """An event or record that was not counted, and where to find it."""

    reason: Reason
    detail: str
    topic: str
    partition: int
    offset: int
    sample: Annotated[
        bytes | None, Meta(description="The record's first bytes, if it could not be read.")
    ] = None
