"""Counts by arm and context, so that a move costs the same however much traffic there was."""

from dataclasses import dataclass

import numpy as np

from smcbandit.arrays import Floats, Ints, cell_keys

MAX_CELLS = 10_000


@dataclass
class History:
    arms: Ints  # (cells,)
    rows: Floats  # (cells, columns)
    counts: Floats  # (cells, 2): exposure, clicks

    @classmethod
    def empty(cls, num_columns: int) -> "History":
        return cls(np.zeros(0, np.int64), np.zeros((0, num_columns)), np.zeros((0, 2)))

    def __post_init__(self) -> None:
        self._cells = {key: cell for cell, key in enumerate(cell_keys(self.arms, self.rows))}

    def outcomes(self, cells: Ints | slice = slice(None)) -> Floats:
        """Clicks and misses. Clicks that are ahead of their exposure cancel later misses."""
        exposure, clicks = self.counts[cells].T
        return np.column_stack([clicks, np.maximum(exposure - clicks, 0.0)])

    def cells_for(self, arms: Ints, rows: Floats) -> Ints:
        """Makes any that are new. Once there are too many, the arm's nearest context serves."""
        cells, new = [], []
        for index, key in enumerate(cell_keys(arms, rows)):
            if key not in self._cells and len(self._cells) < MAX_CELLS:
                self._cells[key] = len(self._cells)
                new.append(index)
            cells.append(self._cells.get(key, -1))
        self._append(arms[new], rows[new])
        return np.array(
            [self._nearest(arms[i], rows[i]) if cell < 0 else cell for i, cell in enumerate(cells)]
        )

    def with_column(self) -> "History":
        return History(self.arms, np.pad(self.rows, ((0, 0), (0, 1))), self.counts)

    def without_column(self, column: int) -> "History":
        """The counts that used it go too, since nothing would be left to explain them."""
        kept = self.rows[:, column] == 0
        return History(self.arms[kept], np.delete(self.rows[kept], column, 1), self.counts[kept])

    def without_arm(self, arm: int) -> "History":
        kept = self.arms != arm
        arms = self.arms[kept]
        return History(arms - (arms > arm), self.rows[kept], self.counts[kept])

    def _nearest(self, arm: int, row: Floats) -> int:
        own = np.flatnonzero(self.arms == arm)
        if len(own):
            return int(own[((self.rows[own] - row) ** 2).sum(axis=1).argmin()])
        self._cells[int(arm), row.tobytes()] = len(self.arms)  # every arm gets one cell at least
        self._append(np.array([arm]), row[None])
        return len(self.arms) - 1

    def _append(self, arms: Ints, rows: Floats) -> None:
        if len(arms):
            self.arms = np.concatenate([self.arms, arms])
            self.rows = np.concatenate([self.rows, rows])
            self.counts = np.concatenate([self.counts, np.zeros((len(arms), 2))])
