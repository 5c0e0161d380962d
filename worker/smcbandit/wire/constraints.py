"""What an operator knows of a model's coefficients."""

from typing import Annotated

from msgspec import Meta, Struct

from smcbandit.wire.events import Id

Bound = Annotated[float, Meta(ge=-30, le=30)]


class Constraint(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Keeps a coefficient between `min` and `max`, or one arm's `above` another's."""

    arm: Annotated[Id | None, Meta(description="Without it, every arm.")] = None
    feature: Annotated[str | None, Meta(description="Without it, the intercept.")] = None
    level: Annotated[str | int | bool | None, Meta(description="Of a categorical feature.")] = None
    min: Bound | None = None
    max: Bound | None = None
    above: Id | None = None
    softness: Annotated[
        Annotated[float, Meta(ge=1e-4, le=100)] | None,
        Meta(description="How large a breach is plausible. Without it, none is."),
    ] = None

    def __post_init__(self) -> None:
        has_bounds = self.min is not None or self.max is not None
        if has_bounds == (self.above is not None):
            raise ValueError("a constraint takes `min` or `max` or both, or else `above`")
        if self.above is not None and (self.arm is None or str(self.arm) == str(self.above)):
            raise ValueError("`above` needs an `arm`, and must name a different one")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("a constraint's `min` must be below its `max`")
