"""When each arm was in use, from the rows that show it.

An arm is live strictly between its first row and its last. Those two are its own by definition,
so counting them would overstate how often it was shown.
"""

from typing import Self

import numpy as np

from smcbandit.arrays import Bools, Ints
from smcbandit.evaluation.replay.log import Log

_RECENT_GAPS = 64
# A gap is a pause when chance would give it once in e to this, after those recent gaps. That is so
# rare because real logs repeat arms in runs.
_SURPRISE = 40.0


class Lifetimes:
    def __init__(self, edges: list[Ints]) -> None:
        self._edges = edges  # by arm: the rows at which it becomes live, then not, and so on

    @classmethod
    def of(cls, log: Log) -> Self:
        edges: list[list[int]] = [[] for _ in log.arm_names]
        recent = [np.zeros(0, np.int64) for _ in log.arm_names]  # the last rows of each arm
        for start, records in log.pieces():
            order = np.argsort(records["arm"].astype(np.int16), kind="stable")
            present, firsts = np.unique(records["arm"][order], return_index=True)
            for arm, new in zip(present, np.split(start + order, firsts[1:]), strict=True):
                rows = np.concatenate([recent[arm], new])
                edges[arm] += [] if len(recent[arm]) else [new[0] + 1]
                edges[arm] += _pauses(rows, len(recent[arm]))
                recent[arm] = rows[-_RECENT_GAPS - 1 :]
        whole = (np.array([*own, *last[-1:]]) for own, last in zip(edges, recent, strict=True))
        return cls([np.maximum.accumulate(each) for each in whole])

    def live(self, start: int, stop: int) -> Bools:
        """(rows, arms)."""
        live = np.empty((stop - start, len(self._edges)), bool)
        for arm, edges in enumerate(self._edges):
            before, after = edges.searchsorted([start, stop - 1], side="right")
            is_steady = before == after
            passed = before if is_steady else edges.searchsorted(np.arange(start, stop), "right")
            live[:, arm] = passed % 2
        return live

    def changes(self, num_rows: int) -> list[int]:
        """The arms that came late, left early or paused, by more than a twentieth of the log."""
        spans = (int(np.diff(each)[::2].sum()) for each in self._edges)
        return [arm for arm, span in enumerate(spans) if span < 0.95 * num_rows]


def _pauses(rows: Ints, num_known: int) -> list[int]:
    """The edges of those among an arm's rows, but for the gaps between the first `num_known`."""
    lasts = np.arange(max(num_known - 1, 1), len(rows) - 1)
    firsts = np.maximum(lasts - _RECENT_GAPS, 0)
    gaps, spans = rows[lasts + 1] - rows[lasts], rows[lasts] - rows[firsts]
    paused = lasts[(lasts - firsts) * np.log1p(gaps / spans) > _SURPRISE]
    edges: list[int] = np.column_stack([rows[paused], rows[paused + 1] + 1]).ravel().tolist()
    return edges
