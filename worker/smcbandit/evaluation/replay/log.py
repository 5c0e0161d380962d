"""One campaign's impressions, in time order. There may be more than fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smcbandit.wire.limits import Limits

Records = NDArray[np.void]

NO_LEVEL = -1
MOST_ARMS = Limits().arms_per_campaign
_MOST_ROWS, _MOST_CELLS = 250_000, 4_000_000  # at once; a cell is one row's chance of one arm


class NotSupportedError(ValueError):
    """A campaign's log cannot support a verdict. The others may."""


def check_num_arms(count: int) -> None:
    if count < 2:
        raise NotSupportedError("it has only one arm, so there is no choice to evaluate")
    if count > MOST_ARMS:
        raise NotSupportedError(f"it has {count:,} arms, and the limit is {MOST_ARMS}")


def record_type(num_arms: int, num_levels: int, num_numbers: int) -> np.dtype[Any]:
    """`num_arms` is 0 for a log that does not say which were eligible."""
    return np.dtype(
        [
            ("time_ms", np.int64),
            ("arm", np.int32),
            ("is_clicked", np.bool_),
            ("reward", np.float64),
            ("propensity", np.float64),  # NaN where it is not stated
            ("eligible", np.uint8, (-(-num_arms // 8),)),  # a bit for each arm
            ("levels", np.int32, (num_levels,)),
            ("numbers", np.float64, (num_numbers,)),
        ]
    )


@dataclass(frozen=True)
class StoredRecords:
    """Part of a file, which is sliced as an array is. A memory map would count as memory used."""

    path: Path
    dtype: np.dtype[Any]
    start: int
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, part: slice) -> Records:
        start, stop, _ = part.indices(self.count)
        offset = (self.start + start) * self.dtype.itemsize
        return np.fromfile(self.path, self.dtype, stop - start, offset=offset)


class Delays(NamedTuple):
    """How long after its impression a policy may learn of each."""

    click_ms: int = 0
    value_ms: int = 0


@dataclass
class Log:
    name: str
    arm_names: list[str]
    records: Records | StoredRecords
    levels: dict[str, int] = field(default_factory=dict)  # how many each feature has, busiest first
    numerics: list[str] = field(default_factory=list)
    has_values: bool = False  # or else a reward is a click
    delays: Delays = Delays()  # noqa: RUF009

    def __len__(self) -> int:
        return len(self.records)

    def pieces(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, Records]]:
        """Each with its first row's number."""
        size = min(_MOST_ROWS, _MOST_CELLS // len(self.arm_names))
        stop = len(self) if stop is None else min(stop, len(self))
        for first in range(start, stop, size):
            yield first, self.records[first : min(first + size, stop)]

    def sample(self) -> Records:
        """From all through it."""
        step = max(len(self) // 16, 1024)
        return np.concatenate([self.records[n : n + 1024] for n in range(0, len(self), step)])
