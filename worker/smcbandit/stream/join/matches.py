"""Outcomes that have found their trials."""

from collections.abc import Iterator
from typing import NamedTuple

from smcbandit.arrays import Int32s, Ints, Keys, Objects

# The models learn from this many of a click's conversions, so that one visitor cannot sway them.
MOST_ORDINAL = 16


class Matches(NamedTuple):
    keys: Keys
    cells: Int32s
    trial_ms: Ints
    outcome_ms: Ints
    values: Objects  # floats, or None
    ordinals: Ints  # 1 for a trial's first outcome; they stop at one past MOST_ORDINAL

    def learnable(self) -> "Matches":
        rows = self.ordinals <= MOST_ORDINAL
        return self if rows.all() else Matches(*(column[rows] for column in self))  # type: ignore[arg-type]

    def times(self) -> Iterator[tuple[int, int, int]]:
        """Each one's cell, and the times of its trial and of itself."""
        columns = self.cells.tolist(), self.trial_ms.tolist(), self.outcome_ms.tolist()
        return zip(*columns, strict=True)
