"""Hashed ids with a time and a value each, in flat arrays, because there are millions of them.

Rows are written in blocks. A full block never changes, so a checkpoint writes it once, and it is
used again when its last row has expired. A row takes 20 bytes, and up to 9 more in the index.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smcbandit.arrays import Int32s, Ints, Keys
from smcbandit.smc.compiled import inlined, kernel

Slots = NDArray[np.uint32]

_ROW_BYTES = 20
BLOCK_ROWS = 24_576  # fits one chunk of the state topic
_SLOTS_PER_ROW = 2.25
_FULLEST = 0.8  # of the slots
_SPARSEST = 0.25  # of the rows that have been written


class Rows(NamedTuple):
    keys: Keys
    times: Ints
    values: Int32s


@dataclass(eq=False)
class Block:
    """Its rows change only when `stop` does. A block that is used again is a new object."""

    start: int
    stop: int
    newest_ms: int = 0


class IdTable:
    """Rows expire as the horizon passes their time."""

    def __init__(self, horizon_ms: int = 0, rows: Sequence[Rows] = ()) -> None:
        self.expire(horizon_ms)
        self._fill(rows)

    @property
    def num_bytes(self) -> int:
        return _ROW_BYTES * self._end + self._slots.nbytes

    def count_live(self) -> int:
        return int(np.count_nonzero(self.times[: self._end] >= self.horizon_ms))

    def count_by_value(self) -> Counter[int]:
        """Of the live rows."""
        counts = _count_by_value(self.values[: self._end], self.times, self.horizon_ms)
        found = np.flatnonzero(counts)
        return Counter(dict(zip(found.tolist(), counts[found].tolist(), strict=True)))

    def expire(self, horizon_ms: int) -> None:
        self.horizon_ms = max(horizon_ms, 1)  # so that an unwritten row has expired

    def shrink(self) -> None:
        """After a peak in traffic, or when stragglers hold many blocks, it gives memory back."""
        if self._end > 2 * BLOCK_ROWS and self.count_live() < _SPARSEST * self._end:
            self._fill([self.live_rows()])

    def find(self, keys: Keys) -> Ints:
        """Each key's row, or -1. Row numbers hold until the next `add`."""
        return _find(self._slots, self._row_mask, self.keys, self.times, self.horizon_ms, keys)

    def add(self, rows: Rows) -> None:
        """Of a key that is live in several rows, `find` gives one."""
        if self._slots_used + len(rows.keys) > _FULLEST * len(self._slots):
            self._reindex(room=len(rows.keys))
        done = 0
        columns: list[NDArray[Any]] = [*rows]
        while done < len(rows.keys):
            block = self._open_block()
            count = min(len(rows.keys) - done, block.start + BLOCK_ROWS - block.stop)
            start, block.stop = block.stop, block.stop + count
            for column, new in zip(self._columns(), columns, strict=True):
                column[start : block.stop] = new[done : done + count]
            block.newest_ms = max(block.newest_ms, int(self.times[start : block.stop].max()))
            self._index(start, block.stop)
            self._slots_used += count
            done += count

    def forget(self, rows: Ints) -> None:
        """Not for a table that is checkpointed, whose blocks must never change."""
        self.times[rows] = 0

    def live_blocks(self) -> list[Block]:
        return [block for block in self._blocks if block.newest_ms >= self.horizon_ms]

    def live_rows(self, block: Block | None = None) -> Rows:
        """A copy of one block's, or of all."""
        span = slice(block.start, block.stop) if block else slice(self._end)
        live = self.times[span] >= self.horizon_ms
        return Rows(*(column[span][live] for column in self._columns()))

    def rows_at(self, rows: Ints) -> Rows:
        return Rows(*(column[rows] for column in self._columns()))

    def _fill(self, parts: Sequence[Rows]) -> None:
        """In place of all that it has. It is sized once, so a restore never copies or reindexes."""
        size = sum(len(rows.keys) for rows in parts)
        size += -size % BLOCK_ROWS
        self.keys: Keys = np.zeros(size, np.uint64)
        self.times: Ints = np.zeros(size, np.int64)
        self.values: Int32s = np.zeros(size, np.int32)
        self._blocks: list[Block] = []  # the last is open
        self._end = 0  # of the blocks; memory beyond it is untouched, and costs nothing
        self._reindex(room=size)
        for rows in parts:
            self.add(rows)

    def _columns(self) -> list[NDArray[Any]]:
        return [self.keys, self.times, self.values]

    def _open_block(self) -> Block:
        if self._blocks and self._blocks[-1].stop - self._blocks[-1].start < BLOCK_ROWS:
            return self._blocks[-1]
        spent = (n for n, block in enumerate(self._blocks) if block.newest_ms < self.horizon_ms)
        if (position := next(spent, None)) is not None:
            start = self._blocks.pop(position).start
        else:
            start, self._end = self._end, self._end + BLOCK_ROWS
            if self._end > len(self.keys):
                self._grow()
        self._blocks.append(Block(start, start))
        return self._blocks[-1]

    def _grow(self) -> None:
        # One column at a time, so that the table is never held twice.
        for name in ("keys", "times", "values"):
            old = getattr(self, name)
            setattr(self, name, np.zeros(2 * self._end, old.dtype))
            getattr(self, name)[: len(old)] = old

    def _reindex(self, room: int) -> None:
        """Slots are never freed singly: one whose row has expired or is reused matches nothing."""
        self._slots_used = self.count_live()
        rows = self._slots_used + max(room, BLOCK_ROWS // 4)
        self._slots: Slots = np.zeros(int(_SLOTS_PER_ROW * rows), np.uint32)
        highest_row = self._end + len(self._slots) + BLOCK_ROWS  # until the next time
        self._row_mask = (1 << highest_row.bit_length()) - 1
        self._index(0, self._end)

    def _index(self, start: int, stop: int) -> None:
        columns = self.keys[start:stop], self.times[start:stop]
        _index(self._slots, self._row_mask, *columns, self.horizon_ms, start)


@kernel
def _count_by_value(values: Int32s, times: Ints, horizon_ms: int) -> Ints:
    counts = np.zeros(values.max() + 1 if len(values) else 0, np.int64)
    for row in range(len(values)):
        counts[values[row]] += times[row] >= horizon_ms
    return counts


# The index is open-addressed. A slot holds a row number, counted from 1 so that 0 marks a free one.
# Its spare high bits hold some of the key, which saves fetching most rows that would not match.


@kernel
def _index(
    slots: Slots, row_mask: int, keys: Keys, times: Ints, horizon_ms: int, first_row: int
) -> None:
    for index in range(len(keys)):
        if times[index] >= horizon_ms:
            slot, tag = _home(keys[index], len(slots), row_mask)
            while slots[slot]:
                slot = slot + 1 if slot + 1 < len(slots) else 0
            slots[slot] = tag | (first_row + index + 1)


@kernel
def _find(
    slots: Slots, row_mask: int, keys: Keys, times: Ints, horizon_ms: int, wanted: Keys
) -> Ints:
    rows = np.full(len(wanted), -1, np.int64)
    for index in range(len(wanted)):
        slot, tag = _home(wanted[index], len(slots), row_mask)
        while slots[slot]:
            entry = int(np.int64(slots[slot]))
            row = (entry & row_mask) - 1
            if entry & ~row_mask == tag and keys[row] == wanted[index] and times[row] >= horizon_ms:
                rows[index] = row
                break
            slot = slot + 1 if slot + 1 < len(slots) else 0
    return rows


@inlined
def _home(key: np.uint64, num_slots: int, row_mask: int) -> tuple[int, int]:
    """A key's first slot, from its high half, and its tag, from its low half."""
    high, low = int(np.int64(key >> np.uint64(32))), int(np.int64(key & np.uint64(2**32 - 1)))
    return (high * num_slots) >> 32, low & ~row_mask
