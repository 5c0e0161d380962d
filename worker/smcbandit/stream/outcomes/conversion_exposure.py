"""Releases clicks as they pass through stages of age: "Late conversions" in docs/counting.md.

When some clicks leave a stage, they are released together with the conversions that they had in it.
So the two never come apart, whatever the delays are. Each arm's own curve says how much exposure a
stage is worth.
"""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from smcbandit.arrays import Floats, Int32s, Ints
from smcbandit.checkpoint import format3
from smcbandit.stream.campaigns.maturity import MOST_STAGES, Passage
from smcbandit.stream.join.matches import Matches
from smcbandit.stream.outcomes.exposure import TIMELY_S, Step

# Each stage ends at 6 s times the fourth power of its number: 96 s, 8 min, 26 min, and so on.
_AGES_MS = [6000 * number**4 for number in range(1, MOST_STAGES)]
_SLICES = 16  # at least, in the age at which a stage ends
_LEAST_PART = 0.02

Weigh = Callable[[int, Ints, Sequence[Passage]], Floats]  # see `ArmDelays.weights`
_Counts = dict[int, tuple[int, int]]  # cell: clicks, conversions


class ConversionExposure:
    """Clicks move in slices of time, which widen from stage to stage, so that there are few."""

    def __init__(self, stored: format3.Exposure | None, weigh: Weigh, window_ms: int) -> None:
        if not isinstance(stored, format3.ConversionExposure):
            stored = format3.ConversionExposure(0, 0, [], [], {})
        self.through_ms, self._heard_ms = stored.through_ms, stored.heard_ms
        self._arrivals = stored.arrivals.copy()  # heap: time, cell
        self._delays_ms = stored.delays_ms.copy()  # by stage: the shortest and longest in it
        self._weigh = weigh
        self._ages_ms = [*(age for age in _AGES_MS if 1.1 * age < window_ms), int(window_ms)]
        # Powers of two, so that each slice lies within one of the next stage.
        self._widths_ms = [1 << max(age // _SLICES, 2048).bit_length() - 1 for age in self._ages_ms]
        self._stages: list[dict[int, _Counts]] = [{} for _ in self._ages_ms]  # by a slice's start
        for stage, slices in enumerate(stored.stages[: len(self._stages)]):
            for start_ms, counts in slices.items():
                for cell, own in counts.items():
                    self._add(stage, start_ms, cell, *own)

    def add_trials(self, cells: Int32s, ts_ms: Ints) -> None:
        for cell, click_ms in zip(cells.tolist(), ts_ms.tolist(), strict=True):
            self._add(0, click_ms, cell, 1, 0)

    def add_outcomes(self, matches: Matches) -> None:
        for cell, click_ms, own_ms in matches.times():
            stage = bisect_left(self._ages_ms, delay_ms := own_ms - click_ms)
            self._add(stage, click_ms, cell, 0, 1)
            shortest_ms, longest_ms = self._delays_ms.get(stage, (delay_ms, delay_ms))
            self._delays_ms[stage] = min(shortest_ms, delay_ms), max(longest_ms, delay_ms)
            heapq.heappush(self._arrivals, (own_ms, cell))

    def advance(self, to_ms: int) -> Iterator[Step]:
        def part_passed(stage: int, start_ms: int) -> float:
            return start_ms + self._widths_ms[stage] + self._ages_ms[stage] <= to_ms

        to_ms = max(to_ms, self.through_ms)
        if (step := self._release(to_ms, part_passed)).counts or step.num_arrived:
            yield step

    def flush(self, not_before_ms: int) -> Step:
        """At the inputs' end. Clicks count for as much of their stage's delays as they are past."""
        to_ms = max([not_before_ms, self.through_ms, *(own_ms for own_ms, _ in self._arrivals)])

        def part_passed(stage: int, start_ms: int) -> float:
            ages_ms = to_ms - start_ms - np.linspace(0, self._widths_ms[stage], 9)
            shortest_ms, longest_ms = self._delays_ms.get(stage, self._span(stage))
            part = np.interp(ages_ms, [shortest_ms - 1, longest_ms], [0, 1]).mean()
            return float(max(part, _LEAST_PART) if ages_ms[0] >= self._span(stage)[0] else 0)

        step = self._release(to_ms, part_passed)
        self._stages = [{} for _ in self._ages_ms]
        return step

    def cells_in_use(self) -> set[int]:
        waiting = (counts for slices in self._stages for counts in slices.values())
        return {cell for _, cell in self._arrivals}.union(*waiting)

    def count_entries(self) -> int:
        return len(self._arrivals) + sum(sum(map(len, own.values())) for own in self._stages if own)

    def stored(self) -> format3.ConversionExposure:
        times = self.through_ms, self._heard_ms
        return format3.ConversionExposure(*times, self._arrivals, self._stages, self._delays_ms)

    def _span(self, stage: int) -> tuple[int, int]:
        return self._ages_ms[stage - 1] if stage else 0, self._ages_ms[stage]

    def _add(self, stage: int, click_ms: int, cell: int, clicks: int, conversions: int) -> None:
        start_ms = click_ms - click_ms % self._widths_ms[stage]
        counts = self._stages[stage].setdefault(start_ms, {})
        before = counts.get(cell, (0, 0))
        counts[cell] = before[0] + clicks, before[1] + conversions

    def _release(self, to_ms: int, part_passed: Callable[[int, int], float]) -> Step:
        timely, num_arrived = set(), 0
        while self._arrivals and self._arrivals[0][0] <= to_ms:
            own_ms, cell = heapq.heappop(self._arrivals)
            self._heard_ms, num_arrived = to_ms, num_arrived + 1
            if own_ms >= self.through_ms - 1000 * TIMELY_S:
                timely.add(cell)
        self.through_ms = to_ms

        counts: dict[int, tuple[float, int]] = {}
        fresh: dict[int, float] = defaultdict(float)
        passages = list(self._move_on(part_passed))
        weights = self._weigh(to_ms, np.array(self._ages_ms), passages).tolist() if passages else ()
        for (cell, stage, clicks, conversions), (weight, known) in zip(
            passages, weights, strict=True
        ):
            if weight:
                before, (young_ms, old_ms) = counts.get(cell, (0.0, 0)), self._span(stage)
                counts[cell] = before[0] + weight * clicks, before[1] + conversions
                # Of a long stage, only the part since the last conversion came can be silent.
                silent = min((to_ms - self._heard_ms) / (old_ms - young_ms), 1)
                fresh[cell] += known * clicks * silent
        return Step(to_ms, counts, fresh, timely, num_arrived)

    def _move_on(self, part_passed: Callable[[int, int], float]) -> Iterator[Passage]:
        for stage, slices in enumerate(self._stages):
            passed: dict[int, tuple[float, int]] = {}
            for start_ms in sorted(slices):
                if not (part := part_passed(stage, start_ms)):
                    break
                for cell, (clicks, conversions) in slices.pop(start_ms).items():
                    before = passed.get(cell, (0.0, 0))
                    passed[cell] = before[0] + part * clicks, before[1] + conversions
                    if clicks and stage + 1 < len(self._stages):
                        self._add(stage + 1, start_ms, cell, clicks, 0)
            yield from (Passage(cell, stage, *own) for cell, own in passed.items())
