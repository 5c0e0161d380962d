"""The clicks in the order that they came, cut into runs of equal length.

How much one run differs from the next shows how much clicks clump. The runs double as clicks come,
so that in the end a clump of any duration lies within one.
"""

from dataclasses import dataclass, field

import numpy as np

from smcbandit.arrays import Floats

_FIRST_BLOCK, _MOST_BLOCKS = 16, 64


@dataclass
class Blocks:
    values: list[tuple[float, float]] = field(default_factory=list)  # two sums for each run
    doublings: int = 0
    clicks_in_last: int = 0

    def add(self, first: float, second: float) -> None:
        if not self.clicks_in_last:
            self.values.append((0.0, 0.0))
        self.values[-1] = self.values[-1][0] + first, self.values[-1][1] + second
        self.clicks_in_last = (self.clicks_in_last + 1) % (_FIRST_BLOCK << self.doublings)
        if len(self.values) == _MOST_BLOCKS and not self.clicks_in_last:
            pairs = zip(self.values[::2], self.values[1::2], strict=True)
            self.values = [(a[0] + b[0], a[1] + b[1]) for a, b in pairs]
            self.doublings += 1

    def whole(self) -> Floats:
        """(runs, 2), without one that is still filling."""
        return np.reshape(self.values[: len(self.values) - bool(self.clicks_in_last)], (-1, 2))
