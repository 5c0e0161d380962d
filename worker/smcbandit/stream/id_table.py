"""Hashed ids with a time and a value each, in flat arrays, because there are millions of them."""

from dataclasses import dataclass, field

import numpy as np
from numba import njit
from numpy.typing import NDArray

from smcbandit.arrays import Ints

Keys = NDArray[np.uint64]
Values = NDArray[np.int32]

_LEAST_CAPACITY = 1024
_HEADROOM = 1.25
_SLOTS_PER_ROW = 1.4


@dataclass
class IdTable:
    """Rows expire as the horizon passes their time. Their space is taken back when it is needed."""

    keys: Keys = field(default_factory=lambda: np.zeros(0, np.uint64))
    times: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    values: Values = field(default_factory=lambda: np.zeros(0, np.int32))
    size: int = 0
    horizon_ms: int = 0

    def __post_init__(self) -> None:
        # An open-addressed index of row numbers, counted from 1 so that 0 marks a free slot.
        self._slots = np.zeros(int(_SLOTS_PER_ROW * len(self.keys)) + 1, np.int32)
        _index(self._slots, self.keys, 0, self.size)

    def count_live(self) -> int:
        return int(np.count_nonzero(self.times[: self.size] >= self.horizon_ms))

    def find(self, keys: list[int]) -> list[int]:
        """Each key's row, or -1. Row numbers hold until the next `add`."""
        wanted = np.array(keys, np.uint64)
        rows: list[int] = _find(
            self._slots, self.keys, self.times, self.horizon_ms, wanted
        ).tolist()
        return rows

    def add(self, rows: dict[int, tuple[int, int]]) -> None:
        """Adds a (time, value) for each key. No key may be live already."""
        if not rows:
            return
        if self.size + len(rows) > len(self.keys):
            self._repack(room=len(rows))
        added = slice(self.size, self.size + len(rows))
        self.keys[added] = np.array(list(rows), np.uint64)
        self.times[added], self.values[added] = zip(*rows.values(), strict=True)
        _index(self._slots, self.keys, added.start, added.stop)
        self.size = added.stop

    def _repack(self, room: int) -> None:
        live = self.times[: self.size] >= self.horizon_ms
        size = int(live.sum())
        spare = max(_LEAST_CAPACITY, int(_HEADROOM * (size + room))) - size
        self.keys = np.pad(self.keys[: self.size][live], (0, spare))
        self.times = np.pad(self.times[: self.size][live], (0, spare))
        self.values = np.pad(self.values[: self.size][live], (0, spare))
        self.size = size
        self.__post_init__()


@njit(cache=True)
def _index(slots: Values, keys: Keys, start: int, stop: int) -> None:
    for row in range(start, stop):
        slot = int(np.int64(keys[row] % np.uint64(len(slots))))
        while slots[slot]:
            slot = slot + 1 if slot + 1 < len(slots) else 0
        slots[slot] = row + 1


@njit(cache=True)
def _find(slots: Values, keys: Keys, times: Ints, horizon_ms: int, wanted: Keys) -> Ints:
    rows = np.full(len(wanted), -1, np.int64)
    for index in range(len(wanted)):
        slot = int(np.int64(wanted[index] % np.uint64(len(slots))))
        while slots[slot]:
            row = slots[slot] - 1
            if keys[row] == wanted[index] and times[row] >= horizon_ms:
                rows[index] = row
                break
            slot = slot + 1 if slot + 1 < len(slots) else 0
    return rows
