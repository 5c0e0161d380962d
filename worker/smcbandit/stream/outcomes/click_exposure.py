"""Releases impressions along the partition's delay curve: "Late clicks" in docs/counting.md."""

from collections.abc import Iterator, Mapping

import numpy as np

from smcbandit.arrays import Int32s, Ints
from smcbandit.checkpoint import format3
from smcbandit.checkpoint.envelope import as_live, as_stored
from smcbandit.stream.join.matches import Matches
from smcbandit.stream.outcomes.delays import DelayCurve
from smcbandit.stream.outcomes.exposure import Step
from smcbandit.stream.outcomes.ledger import ExposureLedger
from smcbandit.stream.registry.cells import Cell


class ClickExposure:
    def __init__(
        self, stored: format3.Exposure | None, cells: Mapping[int, Cell], window_ms: int
    ) -> None:
        self.instalments_take_ms = 0  # by the delay curve, at the last `advance`
        self._cells, self._window_ms = cells, window_ms
        self._delays, self._ledger = DelayCurve(), ExposureLedger()
        if isinstance(stored, format3.ClickExposure):
            self._delays = as_live(stored.delays, DelayCurve)
            self._ledger = as_live(stored.ledger, ExposureLedger)

    @property
    def through_ms(self) -> int:
        return 1000 * self._ledger.time_s

    def add_trials(self, cells: Int32s, ts_ms: Ints) -> None:
        numbers, which = np.unique(cells, return_inverse=True)
        listed = numbers.tolist()
        waits_ms = np.array([self._cells[number].wait_ms for number in listed], np.int64)
        seconds = (ts_ms + waits_ms[which]) // 1000
        pairs, counts = np.unique(seconds * len(listed) + which, return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            second, index = divmod(pair, len(listed))
            self._ledger.add_impressions(listed[index], second, count)

    def add_outcomes(self, matches: Matches) -> None:
        for cell, impression_ms, click_ms in matches.times():
            self._ledger.add_click(cell, impression_ms + self._cells[cell].wait_ms, click_ms)
            self._delays.observe(impression_ms, click_ms)

    def advance(self, to_ms: int) -> Iterator[Step]:
        delays_ms = self._delays.instalment_delays(to_ms, self._window_ms)
        self.instalments_take_ms = delays_ms[-1]
        return self._ledger.advance(to_ms, delays_ms)

    def close_windows(self, before_ms: int) -> None:
        self._delays.close(before_ms)

    def cells_in_use(self) -> set[int]:
        return self._ledger.cells_in_use()

    def count_entries(self) -> int:
        return self._ledger.count_entries()

    def stored(self) -> format3.ClickExposure:
        return format3.ClickExposure(
            as_stored(self._delays, format3.DelayCurve), as_stored(self._ledger, format3.Ledger)
        )
