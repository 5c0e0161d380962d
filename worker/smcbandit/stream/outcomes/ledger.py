"""Releases exposure and clicks to the models in event time.

No event says "not clicked". So an impression is released in equal instalments that follow the
delay curve, and a click releases what is left of its own. Either way it comes to exactly one.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from smcbandit.stream.outcomes.delays import INSTALMENTS
from smcbandit.stream.outcomes.exposure import STRIDE_S, TIMELY_S, Step


@dataclass
class ExposureLedger:
    """Times are whole seconds, and exposure is counted in instalments until it leaves."""

    time_s: int = 0
    # Instalment i has been released for the impressions of every second before cursors[i].
    cursors: list[int] = field(default_factory=lambda: [0] * INSTALMENTS)
    unclicked: dict[int, dict[int, int]] = field(default_factory=dict)  # second, cell: impressions
    seconds: list[int] = field(default_factory=list)  # the keys of `unclicked`, sorted
    overdue: dict[int, int] = field(default_factory=dict)  # cell: instalments, from stragglers
    clicks: list[tuple[int, int, int]] = field(default_factory=list)  # heap: due, second, cell

    def add_impressions(self, cell: int, second: int, count: int) -> None:
        if second < self.cursors[0]:
            self.overdue[cell] = self.overdue.get(cell, 0) + count * self._released(second)
            if second < self.cursors[-1]:
                return
        cells = self.unclicked.get(second)
        if cells is None:
            cells = self.unclicked[second] = {}
            insort(self.seconds, second)
        cells[cell] = cells.get(cell, 0) + count

    def add_click(self, cell: int, impression_ms: int, click_ms: int) -> None:
        due = max(click_ms, impression_ms) // 1000
        heapq.heappush(self.clicks, (due, impression_ms // 1000, cell))

    def advance(self, to_ms: int, delays_ms: list[int]) -> Iterator[Step]:
        delays_s = [round(delay / 1000) for delay in delays_ms]
        to_s = max(to_ms // 1000, self.time_s)
        while True:
            next_due_s = max(self._next_due(delays_s, default=to_s), self.time_s)
            self.time_s = min(next_due_s + STRIDE_S, to_s)
            if (step := self._release(delays_s)).counts:
                yield step
            if self.time_s == to_s:
                return

    def cells_in_use(self) -> set[int]:
        return set(self.overdue).union(*self.unclicked.values(), (due[2] for due in self.clicks))

    def count_entries(self) -> int:
        return sum(map(len, self.unclicked.values())) + len(self.clicks)

    def _released(self, second: int) -> int:
        return sum(second < cursor for cursor in self.cursors)

    def _next_due(self, delays_s: list[int], default: int) -> int:
        times = [self.time_s] if self.overdue else []
        times += [click[0] for click in self.clicks[:1]]
        for cursor, delay in zip(self.cursors, delays_s, strict=True):
            first = bisect_left(self.seconds, cursor)
            times += [second + delay for second in self.seconds[first : first + 1]]
        return min(times, default=default)

    def _release(self, delays_s: list[int]) -> Step:
        instalments: dict[int, int] = defaultdict(int, self.overdue)
        clicks: dict[int, int] = defaultdict(int)
        fresh = Counter({cell: -(-count // INSTALMENTS) for cell, count in self.overdue.items()})
        self.overdue, timely = {}, set()
        for index, delay in enumerate(delays_s):
            start = bisect_left(self.seconds, self.cursors[index])
            self.cursors[index] = max(self.cursors[index], self.time_s - delay)
            for second in self.seconds[start : bisect_left(self.seconds, self.cursors[index])]:
                for cell, impressions in self.unclicked[second].items():
                    instalments[cell] += impressions
                if index == 0:
                    fresh.update(self.unclicked[second])
        while self.clicks and self.clicks[0][0] <= self.time_s:
            due, second, cell = heapq.heappop(self.clicks)
            if second >= self.cursors[0]:
                # It waits for its second's first instalment, which has the other arms' exposure.
                # That may come sooner than the curve now says, so it asks again each time.
                heapq.heappush(self.clicks, (self.time_s + 1, second, cell))
                continue
            clicks[cell] += 1
            if due >= self.time_s - TIMELY_S:
                timely.add(cell)
            instalments[cell] += INSTALMENTS - self._released(second)
            if second >= self.cursors[-1]:
                self.unclicked[second][cell] -= 1
        spent = bisect_left(self.seconds, self.cursors[-1])
        for second in self.seconds[:spent]:
            del self.unclicked[second]
        del self.seconds[:spent]
        counts = {
            cell: (count / INSTALMENTS, clicks[cell])
            for cell, count in instalments.items()
            if count or clicks[cell]
        }
        return Step(1000 * self.time_s, counts, dict(fresh), timely, sum(clicks.values()))
