"""A partition's event time, from two inputs that are read at different speeds.

There are two times. The watermark evicts ids and makes events late, so it is cautious. The learning
time only matures exposure, so it is prompt, and runs on with the wall clock when all is read.
"""

from dataclasses import dataclass, field
from statistics import median_low

from smcbandit.wire.records import Input

RECENT_RECORDS = 63
CONFIRMING_RECORDS = 1023  # a leap in time needs half of this many
LEAD_MS = 60_000  # how far one input may be read ahead of the other


@dataclass
class InputClock:
    recent: list[int] = field(default_factory=list)  # one timestamp for each recent record
    time_ms: int = 0  # the running maximum of their median

    def __post_init__(self) -> None:
        # Wall-clock facts, which a restored clock must find out anew.
        self.caught_up = False
        self.idle = False
        self.quiet_since_ms: int | None = None

    @property
    def latest_ms(self) -> int | None:
        return self.recent[-1] if self.recent else None

    def observe(self, ts_ms: int) -> None:
        self.recent.append(ts_ms)
        del self.recent[:-CONFIRMING_RECORDS]
        if ts_ms <= self.time_ms:
            return
        median_ms = median_low(self.recent[-RECENT_RECORDS:])
        if median_ms > self.time_ms + LEAD_MS:
            # Thin traffic always leaps. A leap beyond the stream's own pace may be a wrong clock.
            ordered = sorted(self.recent)
            middle_ms, early_ms = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 5]
            median_ms = min(median_ms, middle_ms + 4 * (middle_ms - early_ms))
        self.time_ms = max(self.time_ms, median_ms)

    def heard(self) -> None:
        self.idle = False
        self.quiet_since_ms = None

    def look(self, wall_ms: int, caught_up: bool, idle_after_ms: int) -> None:
        self.caught_up = caught_up
        if not caught_up:
            self.heard()
            return
        if self.quiet_since_ms is None:
            self.quiet_since_ms = wall_ms
        self.idle = wall_ms - self.quiet_since_ms >= idle_after_ms


@dataclass
class PartitionClock:
    inputs: tuple[InputClock, InputClock] = field(
        default_factory=lambda: (InputClock(), InputClock())
    )
    watermark_ms: int = 0

    def __post_init__(self) -> None:
        self._standstill = (0, 0)  # the latest event time, and the wall time when it was first so
        self._times_at_last_look = [0, 0]

    @property
    def caught_up(self) -> bool:
        return all(clock.caught_up for clock in self.inputs)

    def advance_watermark(self) -> None:
        first, second = self.inputs
        self.watermark_ms = max(self.watermark_ms, min(first.time_ms, second.time_ms))

    def pass_idle_inputs(self, grace_ms: tuple[int, int]) -> None:
        """Call after each look. An idle input vouches only for what was read before that look.

        Time passes an idle input only to within its `grace_ms` of the other.
        """
        others_ms = self._times_at_last_look[::-1]
        for clock, other_ms, own_grace_ms in zip(self.inputs, others_ms, grace_ms, strict=True):
            if clock.idle:
                self.watermark_ms = max(self.watermark_ms, other_ms - own_grace_ms)
        self._times_at_last_look = [clock.time_ms for clock in self.inputs]

    def learning_time(self, wall_ms: int) -> int:
        if behind := [clock.time_ms for clock in self.inputs if not clock.caught_up]:
            return max(min(behind), self.watermark_ms)
        latest_ms = max(self.watermark_ms, *(clock.latest_ms or 0 for clock in self.inputs))
        if latest_ms != self._standstill[0]:
            self._standstill = latest_ms, wall_ms
        return latest_ms and latest_ms + wall_ms - self._standstill[1]

    def runs_ahead(self, source: Input) -> bool:
        return self.inputs[source].time_ms > self.inputs[1 - source].time_ms + LEAD_MS
