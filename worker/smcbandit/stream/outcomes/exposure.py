"""No event says "not clicked" or "not converted". So trials go to a model as they grow old."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from smcbandit.arrays import Int32s, Ints
from smcbandit.checkpoint import format3
from smcbandit.stream.join.matches import Matches

STRIDE_S = 60  # a backlog is learned in steps of this much event time
TIMELY_S = 2 * STRIDE_S  # an outcome that is read later than this is a straggler


class Step(NamedTuple):
    ts_ms: int
    counts: dict[int, tuple[float, int]]  # cell: exposure, outcomes
    fresh: dict[int, float]  # cell: the trials whose outcomes should have begun to come
    timely: set[int]  # the cells with a new outcome that is no straggler
    num_arrived: int = 0  # new outcomes


class Exposure(Protocol):
    """When one pipeline's trials and outcomes are released."""

    @property
    def through_ms(self) -> int:
        """The event time up to which it has released counts."""

    def add_trials(self, cells: Int32s, ts_ms: Ints) -> None: ...

    def add_outcomes(self, matches: Matches) -> None: ...

    def advance(self, to_ms: int) -> Iterator[Step]: ...

    def cells_in_use(self) -> set[int]: ...

    def count_entries(self) -> int: ...

    def stored(self) -> format3.Exposure: ...
