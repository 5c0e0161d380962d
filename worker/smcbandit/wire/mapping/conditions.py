"""What `where` asks of a value. Producers differ on whether they write 2 or "2", and 0 or false."""

import math
from collections.abc import Callable, Sequence

from msgspec import Struct

from smcbandit.wire.scalars import as_boolean, as_number

Scalar = str | int | float | bool
Condition = Callable[[object], bool]


class Bounds(Struct, frozen=True, forbid_unknown_fields=True):
    """The numbers from `min` to `max`, with both ends."""

    min: float = -math.inf
    max: float = math.inf

    def __post_init__(self) -> None:
        if not self.min <= self.max:
            raise ValueError("`min` must not be above `max`")


Wanted = Scalar | list[Scalar] | Bounds


def condition_of(wanted: Wanted) -> Condition:
    if isinstance(wanted, Bounds):
        return lambda given: (
            (own := as_number(given)) is not None and wanted.min <= own <= wanted.max
        )
    return equal_to(wanted if isinstance(wanted, list) else [wanted])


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
