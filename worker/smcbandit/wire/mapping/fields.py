"""The settings that say where an input's events are in its records, and their fields in them."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from smcbandit.wire.inputs import Input
from smcbandit.wire.mapping.conditions import Wanted
from smcbandit.wire.mapping.times import TimeReader

PathText = Annotated[str, Meta(max_length=300)]
Paths = PathText | Annotated[list[PathText], Meta(min_length=1)]


class Fields(Struct, frozen=True, omit_defaults=True):
    """Each one's path. One left out goes by its own name, and an id may be made of several."""

    impression_id: Paths | None = None
    campaign_id: Paths | None = None
    arm_id: Paths | None = None
    ts_ms: PathText | None = None
    holdout: PathText | None = None
    propensity: PathText | None = None
    eligible: PathText | None = None
    user_id: PathText | None = None
    value: PathText | None = None
    conversion_id: Paths | None = None
    context: PathText | dict[str, PathText] | None = None  # a map's path, or a path for each name


class FieldMapping(Struct, frozen=True):
    source: Input
    wire_format: str | None  # None under a user's decoder
    fields: Fields
    where: Mapping[str, Wanted]
    batch: Paths  # to the list of a record's events, and within those to lists of their own
    times: TimeReader
    needs_campaign: bool


def listed(paths: Paths) -> list[str]:
    return paths if isinstance(paths, list) else [paths] * bool(paths)
