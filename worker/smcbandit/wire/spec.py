"""What an operator says about a campaign."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

from smcbandit.wire import strict
from smcbandit.wire.events import Id


class Range(Struct, frozen=True, forbid_unknown_fields=True):
    """A numeric feature whose usual range is known. Values outside it are still used."""

    min: float
    max: float

    def __post_init__(self) -> None:
        if not 0 < self.max - self.min < math.inf:
            raise ValueError("a range needs a finite `min` below a finite `max`")


Feature = list[str | int | bool] | Literal["categorical", "numeric"] | Range


class Spec(Struct, frozen=True, forbid_unknown_fields=True):
    """A campaign's arms, features and model. Every key has a default."""

    arms: Annotated[list[Id], Meta(description="The arms to start with.")] = []
    features: Annotated[
        dict[str, Feature],
        Meta(
            description="For each context field to learn from: its levels, `categorical` to "
            "discover them, `numeric`, or a numeric range."
        ),
    ] = {}
    model: Literal["adaptive"] = "adaptive"
    floor: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        Meta(description="Each arm's least share. By default, 1% of traffic is spread evenly."),
    ] = None
    particles: Annotated[int, Meta(ge=16, le=4096)] = 64

    def __post_init__(self) -> None:
        _refuse_repeats("arm", map(str, self.arms))
        for name, feature in self.features.items():
            if isinstance(feature, list):
                _refuse_repeats(f"feature {name!r}: level", map(level_name, feature))
        self.check_floor(len(self.arms))

    def check_floor(self, num_arms: int) -> None:
        if self.floor is not None and self.floor * num_arms > 1 + 1e-9:
            raise ValueError(f"{num_arms} arms cannot each have a floor of {self.floor}")


def parse_spec(data: Mapping[str, object]) -> Spec:
    return strict.convert(data, Spec)


def level_name(value: str | float) -> str:
    """One spelling for a categorical value, so that 3, 3.0 and "3" are the same level."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _refuse_repeats(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{what} {name!r} is listed {count} times")
