"""What a spec says of each arm, and whether the shares that it asks for can all hold."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from smcbandit.wire.events import Id
from smcbandit.wire.nesting import nesting_of
from smcbandit.wire.priors import Prior
from smcbandit.wire.strict import listing

Share = Annotated[float, Meta(ge=0, le=1)]
ClickValue = Annotated[float, Meta(ge=0, le=1e9, description="Of a click that states none.")]

Text = Annotated[str, Meta(min_length=1, max_length=500)]

_ROUNDING = 1e-9
_PAYLOAD_BYTES, _PAYLOAD_NESTING = 4096, 8
_CONTENT_BYTES = 250_000  # of all the arms' text and payloads, which every decision carries


class ArmSpec(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    id: Id
    prior: Prior | None = None
    state: Literal["active", "pinned", "paused", "retired"] = "active"
    floor: Share | None = None
    cap: Share | None = None
    value: ClickValue | None = None
    text: Annotated[Text | None, Meta(description="Shown to people in place of its id.")] = None
    attributes: Annotated[dict[str, str], Meta(max_length=64)] = {}
    payload: Annotated[Any, Meta(description="Any small JSON. It comes back with a choice.")] = None


def check_content(arms: Sequence[ArmSpec]) -> None:
    total = sum(_payload_bytes(arm) + len((arm.text or "").encode()) for arm in arms)
    if total > _CONTENT_BYTES:
        raise ValueError(
            f"the arms' `text` and `payload` take {total:,} bytes in all, over {_CONTENT_BYTES:,}"
        )


def _payload_bytes(arm: ArmSpec) -> int:
    if arm.payload is None:
        return 0
    what = f"the `payload` of arm {arm.id!r}"
    try:
        text = json.dumps(arm.payload, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not JSON: {error}") from None
    if (size := len(encoded := text.encode())) > _PAYLOAD_BYTES:
        raise ValueError(f"{what} takes {size:,} bytes, over {_PAYLOAD_BYTES:,}")
    if nesting_of(encoded) > _PAYLOAD_NESTING:
        raise ValueError(f"{what} is nested more than {_PAYLOAD_NESTING} deep")
    if json.loads(text) != arm.payload:
        raise ValueError(f"{what} is not JSON: its keys must be strings, and its arrays lists")
    return size


def check_floors(arms: Sequence[ArmSpec]) -> None:
    """`arms` are those to be served, with the campaign's own floor and cap filled in."""
    floors = {str(arm.id): arm.floor for arm in arms if arm.floor}
    for arm in arms:
        if arm.cap == 0:  # caps give way when no other arm is eligible
            raise ValueError(f"arm {arm.id!r} cannot have a cap of 0: pause it")
        if arm.cap is not None and (arm.floor or 0.0) > arm.cap:
            raise ValueError(
                f"arm {arm.id!r} has a floor of {arm.floor} above its cap of {arm.cap}"
            )
    if (total := sum(floors.values())) <= 1 + _ROUNDING:
        return
    if len(distinct := set(floors.values())) == 1:
        raise ValueError(f"{len(floors)} arms cannot each have a floor of {distinct.pop()}")
    raise ValueError(f"the floors of arms {listing(list(floors))} add up to {total:.4g}, over 1")


def check_caps(arms: Sequence[ArmSpec]) -> None:
    """One arm listed alone may be capped, since the others are then sure to be discovered."""
    total = sum(1.0 if arm.cap is None else arm.cap for arm in arms)
    if len(arms) > 1 and total < 1 - _ROUNDING:
        names = listing([str(arm.id) for arm in arms])
        raise ValueError(f"the caps of arms {names} add up to {total:.4g}, under 1")
    if len(pinned := [str(arm.id) for arm in arms if arm.state == "pinned"]) > 1:
        raise ValueError(f"arms {listing(pinned)} are pinned, and only one can be")
