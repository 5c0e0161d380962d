"""How a report writes what an impression earned."""

import math
from typing import NamedTuple

from smcbandit.evaluation.replay.estimates import Interval


class Measure(NamedTuple):
    name: str
    pattern: str

    def show(self, rate: float) -> str:
        return format(rate, self.pattern) if math.isfinite(rate) else ""


CTR, VALUE = Measure("CTR", ".2%"), Measure("value an impression", ",.4g")
CONVERSIONS = Measure("conversions an impression", ".3%")


def gain_cells(gain: Interval) -> list[str]:
    """The estimate, and its interval."""
    value, low, high = gain
    return [
        f"{value:+.1%}" * math.isfinite(value),
        f"{low:+.1%} to {high:+.1%}" * (high < math.inf),
    ]
