"""What ad servers send. Unknown fields are ignored."""

from decimal import Decimal
from numbers import Real
from typing import Annotated, Any

from msgspec import Meta, Struct

# Outside these bounds (the years 1973 and 5138) a timestamp is in some other unit.
MIN_TS_MS = 10**11
MAX_TS_MS = 10**14

MAX_VALUE = 1e15
BAD_VALUE = -1.0  # stands for a click's that cannot be used, which only some goals refuse
VALUE_RULE = f"a number from 0 to {MAX_VALUE:.0e}"

UNUSABLE: list[Any] = []  # stands for a context value that no feature could take
NOT_A_MAP: dict[str, Any] = {"": UNUSABLE}  # and this for a whole context

Id = Annotated[
    Annotated[str, Meta(min_length=1)] | int,
    Meta(description="An integer means its decimal string."),
]
OutcomeCampaign = Annotated[
    str | int | None, Meta(description='Required, unless `join.ids` is "global".')
]
Timestamp = Annotated[
    int | float | None,
    Meta(description="Milliseconds since 1970 UTC. Without it, the record's timestamp counts."),
]
Value = Annotated[float, Meta(ge=0, le=MAX_VALUE)]
ArmIds = Annotated[list[Annotated[str, Meta(max_length=256)] | int], Meta(max_length=500)]


class Impression(Struct, omit_defaults=True, gc=False):
    """One showing of an arm. Its id is unique within its campaign, or as `join.ids` says."""

    impression_id: Id
    campaign_id: Id
    arm_id: Id
    ts_ms: Timestamp = None
    context: Annotated[
        dict[str, Any] | None, Meta(description="Only the campaign's features are read.")
    ] = None
    propensity: Annotated[float, Meta(ge=0, le=1)] | None = None
    decision_id: str | int | None = None
    holdout: bool | None = None
    eligible: Annotated[
        ArmIds | None, Meta(description="The arms that could have been shown, if not all.")
    ] = None
    user_id: Annotated[
        Annotated[str, Meta(max_length=256)] | int | None,
        Meta(description="It shows a replay or a shadow run whether visitors keep their arm."),
    ] = None


class Click(Struct, omit_defaults=True, gc=False):
    """A click on an impression."""

    impression_id: Id
    campaign_id: OutcomeCampaign = None
    ts_ms: Timestamp = None
    value: Annotated[Value | None, Meta(description="Without it, its arm's `value`.")] = None


class Conversion(Struct, omit_defaults=True, gc=False):
    """What a click led to, such as a sale. It names the impression that was clicked."""

    impression_id: Id
    campaign_id: OutcomeCampaign = None
    ts_ms: Timestamp = None
    value: Annotated[Value | None, Meta(description="Without it, 1.")] = None
    conversion_id: Annotated[
        Id | None, Meta(description="Each distinct one counts. Without it, one counts for a click.")
    ] = None


# Few workers use these, and a team's own fields may have their names. So a bad one is not reported.
QUIET_FIELDS = "eligible", "user_id"

Message = Impression | Click | Conversion


def checked_value(given: object) -> float | None:
    """Raises ValueError."""
    if given is None:
        return None
    is_number = isinstance(given, Real | Decimal) and not isinstance(given, bool)
    if not (is_number and given == given and 0 <= given <= MAX_VALUE):  # type: ignore[operator]
        shown = "" if given is UNUSABLE or given == [] else f", not {given!r:.40}"
        raise ValueError(f"`value` must be {VALUE_RULE}{shown}")
    return float(given)  # type: ignore[arg-type]


def as_context(value: object) -> dict[str, Any]:
    """Of whatever an event has in that place."""
    if isinstance(value, dict):
        return {name: own for name, own in value.items() if isinstance(name, str)}
    return {} if value == [] else NOT_A_MAP  # PHP, for one, writes an empty map as an empty array
