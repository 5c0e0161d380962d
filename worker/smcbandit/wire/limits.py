"""Bounds on what the worker accepts. Passing one is a counted, named refusal."""

from typing import Annotated

from msgspec import Meta, Struct

from smcbandit.wire.durations import Duration

Positive = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True):
    record_bytes: Positive = 1_048_576
    events_per_record: Positive = 10_000
    id_length: Positive = 256
    arms_per_campaign: Positive = 500
    features: Positive = 64
    levels_per_feature: Annotated[int, Meta(ge=0)] = 0  # 0 is as many as the model can afford
    idle_time: Duration = Duration.parse("7d")
    memory_bytes: Annotated[int, Meta(ge=0)] = 0  # for the worker; 0 is what its container allows
    # The rest are for each partition.
    campaigns: Positive = 20_000
    model_bytes: Positive = 2_000_000_000
    pending_impressions: Positive = 50_000_000
    unmatched_clicks: Positive = 1_000_000
    pending_clicks: Positive = 20_000_000
    unmatched_conversions: Positive = 1_000_000
