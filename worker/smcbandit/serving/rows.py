"""Encoded contexts. Each has few of a campaign's columns, so only those are listed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from smcbandit.arrays import Bools, Floats, Ints

Entries = Sequence[tuple[int, float]]  # one row's columns, each with its value


@dataclass
class Rows:
    """The intercept, column 0, is 1 in every row and is not listed. So zeros pad a short row."""

    columns: Ints  # (rows, width)
    values: Floats  # (rows, width)

    @classmethod
    def blank(cls, count: int) -> Self:
        """Of visitors with no context."""
        return cls(np.zeros((count, 0), np.int64), np.zeros((count, 0)))

    @classmethod
    def of_entries(cls, rows: Sequence[Entries]) -> Self:
        width = max(map(len, rows), default=0)
        padding = [[(0, 0.0)] * (width - length) for length in range(width + 1)]
        flat = [number for row in rows for entry in (*row, *padding[len(row)]) for number in entry]
        pairs = np.array(flat, np.float64).reshape(len(rows), width, 2)
        return cls(pairs[:, :, 0].astype(np.int64), pairs[:, :, 1].copy())

    @classmethod
    def of_dense(cls, rows: Floats) -> Self:
        values = np.ascontiguousarray(rows[:, 1:], np.float64)
        return cls(np.where(values != 0, np.arange(1, rows.shape[1]), 0), values)

    @classmethod
    def side_by_side(cls, parts: Sequence["Rows"]) -> Self:
        return cls(np.hstack([p.columns for p in parts]), np.hstack([p.values for p in parts]))

    @classmethod
    def end_to_end(cls, parts: Sequence["Rows"]) -> Self:
        shape = sum(map(len, parts)), max(part.columns.shape[1] for part in parts)
        self, start = cls(np.zeros(shape, np.int64), np.zeros(shape)), 0
        for part in parts:
            place = slice(start, start := start + len(part)), slice(part.columns.shape[1])
            self.columns[place], self.values[place] = part.columns, part.values
        return self

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, rows: Ints | Bools) -> "Rows":
        return Rows(self.columns[rows], self.values[rows])

    def dense(self, num_columns: int) -> Floats:
        """(rows, columns)."""
        rows = np.zeros((len(self), num_columns))
        rows[np.arange(len(self))[:, None], self.columns] = self.values
        rows[:, 0] = 1.0
        return rows
