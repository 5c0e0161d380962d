"""What a spec says of each arm, and whether the shares that it asks for can all hold."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from smcbandit.wire.events import Id
from smcbandit.wire.priors import Prior
from smcbandit.wire.strict import listing

Share = Annotated[float, Meta(ge=0, le=1)]
ClickValue = Annotated[float, Meta(ge=0, le=1e9, description="Of a click that states none.")]

_ROUNDING = 1e-9


class ArmSpec(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    id: Id
    prior: Prior | None = None
    state: Literal["active", "pinned", "paused", "retired"] = "active"
    floor: Share | None = None
    cap: Share | None = None
    value: ClickValue | None = None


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
