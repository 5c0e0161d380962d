"""The counts that a move aims at."""

from dataclasses import dataclass

import numpy as np

from smcbandit.arrays import Bools, Floats, Ints, grown

MAX_CELLS = 10_000


@dataclass
class History:
    """Pooled by arm and context, so that a move's work does not grow with the traffic."""

    arms: Ints  # (cells,)
    rows: Floats  # (cells, columns)
    counts: Floats  # (cells, 2): exposure, clicks

    def __post_init__(self) -> None:
        self._cells = {key: cell for cell, key in enumerate(_cell_keys(self.arms, self.rows))}

    @classmethod
    def empty(cls, num_columns: int) -> "History":
        return cls(np.zeros(0, np.int64), np.zeros((0, num_columns)), np.zeros((0, 2)))

    def outcomes(self, cells: Ints | slice = slice(None)) -> Floats:
        """Clicks and misses. Clicks that are ahead of their exposure cancel later misses."""
        exposure, clicks = self.counts[cells].T
        return np.column_stack([clicks, np.maximum(exposure - clicks, 0.0)])

    def cells_for(self, arms: Ints, rows: Floats) -> Ints:
        """Makes any that are new. Once there are too many, the arm's nearest context serves."""
        cells, new = [], []
        for index, key in enumerate(_cell_keys(arms, rows)):
            if key not in self._cells and len(self._cells) < MAX_CELLS:
                self._cells[key] = len(self._cells)
                new.append(index)
            cells.append(self._cells.get(key, -1))
        if new:
            self._append(arms[new], rows[new])
        return np.array(
            [self._nearest(arms[i], rows[i]) if cell < 0 else cell for i, cell in enumerate(cells)]
        )

    def with_column(self) -> "History":
        return History(self.arms, grown(self.rows, axis=1), self.counts)

    def without_column(self, column: int) -> "History":
        """The counts that used it go too, since nothing would be left to explain them."""
        arms, rows, counts = self._where(self.rows[:, column] == 0)
        return History(arms, np.delete(rows, column, 1), counts)

    def without_arm(self, arm: int) -> "History":
        arms, rows, counts = self._where(self.arms != arm)
        return History(arms - (arms > arm), rows, counts)

    def _where(self, kept: Bools) -> tuple[Ints, Floats, Floats]:
        return self.arms[kept], self.rows[kept], self.counts[kept]

    def _append(self, arms: Ints, rows: Floats) -> None:
        """With no counts yet. The caller has entered them in `_cells`."""
        self.arms, self.rows = np.concatenate([self.arms, arms]), np.concatenate([self.rows, rows])
        self.counts = grown(self.counts, by=len(arms))

    def _nearest(self, arm: int, row: Floats) -> int:
        own = np.flatnonzero(self.arms == arm)
        if len(own):
            return int(own[((self.rows[own] - row) ** 2).sum(axis=1).argmin()])
        self._cells[int(arm), row.tobytes()] = len(self.arms)  # every arm gets one cell at least
        self._append(np.array([arm]), row[None])
        return len(self.arms) - 1


def _cell_keys(arms: Ints, rows: Floats) -> list[tuple[int, bytes]]:
    """Each (arm, row) in a form that can key a dict."""
    return [(arm, row.tobytes()) for arm, row in zip(arms.tolist(), rows, strict=True)]
