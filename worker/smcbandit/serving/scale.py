"""Puts a numeric feature on a bounded grid, so that impressions share a few contexts."""

import math
import statistics
from collections.abc import Collection
from typing import Self

from msgspec import Struct

GRID_STEP = 0.25
GRID_LIMIT = 8.0


class Scale(Struct, frozen=True):
    centre: float
    width: float

    @classmethod
    def of_range(cls, low: float, high: float) -> Self:
        return cls((low + high) / 2, (high - low) / 4)

    @classmethod
    def of_sample(cls, distinct: Collection[float]) -> Self:
        """By quartiles, which a stray huge value does not move. Needs two distinct values."""
        low, middle, high = statistics.quantiles(distinct, n=4, method="inclusive")
        return cls(middle, max(high - low, math.ulp(middle), 1e-300))

    def position(self, value: float) -> float:
        """Nearly linear within two widths of the centre, and logarithmic beyond."""
        squeezed = 2 * math.asinh((value - self.centre) / self.width / 2)
        return round(max(-GRID_LIMIT, min(GRID_LIMIT, squeezed)) / GRID_STEP) * GRID_STEP

    def snap(self, value: float) -> float:
        """The nearest grid point, in the feature's own units."""
        return self.centre + 2 * self.width * math.sinh(self.position(value) / 2)
