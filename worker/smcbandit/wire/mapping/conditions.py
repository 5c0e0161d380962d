"""What `where` asks of a value. Producers differ on whether they write 2 or "2", and 0 or false."""

import math
from collections.abc import Callable, Sequence

from msgspec import Struct, field

from smcbandit.wire.scalars import as_boolean, as_number

Scalar = str | int | float | bool
Condition = Callable[[object], bool]


class Comparison(Struct, frozen=True, forbid_unknown_fields=True):
    """The numbers from `min` to `max`, with both ends; or all but the `unwanted`."""

    min: float = -math.inf
    max: float = math.inf
    unwanted: Scalar | list[Scalar] | None = field(default=None, name="not")

    def __post_init__(self) -> None:
        if not self.min <= self.max:
            raise ValueError("`min` must not be above `max`")
        if self.unwanted is not None and (self.min, self.max) != (-math.inf, math.inf):
            raise ValueError("`not` does not go with `min` or `max`")


Wanted = Scalar | list[Scalar] | Comparison


def condition_of(wanted: Wanted) -> Condition:
    if not isinstance(wanted, Comparison):
        return equal_to(wanted if isinstance(wanted, list) else [wanted])
    if wanted.unwanted is not None:
        is_unwanted = condition_of(wanted.unwanted)
        return lambda given: not is_unwanted(given)
    return lambda given: (own := as_number(given)) is not None and wanted.min <= own <= wanted.max


def equal_to(wanted: Sequence[Scalar]) -> Condition:
    """Two strings must be the same, so "02" is not "2". Other pairs are compared by meaning."""
    texts = {own for own in wanted if isinstance(own, str)}
    numbers = {own for own in wanted if type(own) in (int, float)}
    truths = {own for own in wanted if isinstance(own, bool)}
    all_numbers = set(map(as_number, wanted)) - {None}
    all_truths = set(map(as_boolean, wanted))

    def is_wanted(given: object) -> bool:
        if isinstance(given, bool):
            return given in all_truths
        if truths and as_boolean(given) in truths:
            return True
        if isinstance(given, str):
            return given in texts or (bool(numbers) and as_number(given) in numbers)
        return as_number(given) in all_numbers

    return is_wanted
