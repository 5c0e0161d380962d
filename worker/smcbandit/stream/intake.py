"""One input's way in: decode, screen for wild timestamps, move the clock, and drop what is late."""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from smcbandit.stream.config import TaskConfig
from smcbandit.stream.event import Event
from smcbandit.stream.reader import Reader
from smcbandit.stream.state import TaskState
from smcbandit.wire.records import Input, Record
from smcbandit.wire.rejections import Reason

_PATIENCE_MS = 2000


class Intake:
    def __init__(self, source: Input, state: TaskState, config: TaskConfig) -> None:
        self._source = source
        self._state = state
        self._settings = config.join
        self._reader = Reader(source, config, state.rejects)
        self._clock = state.clock.inputs[source]
        self._quarantine = state.quarantines[source]
        self._late = Reason.LATE_CLICK if source is Input.CLICKS else Reason.LATE_IMPRESSION
        self._previous_ms = self._clock.latest_ms
        self._waiting_since_ms: int | None = None

    def read(self, records: Iterable[Record]) -> list[Event]:
        """The events that are fit to join. Records before the next offset are passed over."""
        in_time: list[Event] = []
        offsets, skew_ms = self._state.offsets, self._settings.clock_skew
        counts = self._state.rejects.counts
        strays_before = counts.get(Reason.WRONG_PARTITION, 0)
        for record in records:
            if record.offset < offsets[self._source]:
                continue
            offsets[self._source] = record.offset + 1
            self._clock.heard()
            cleared: list[Event] = []
            refused: list[Event] = []
            for event in self._reader.read(record, self._previous_ms):
                self._previous_ms = event.ts_ms
                self._quarantine.screen(event, skew_ms, cleared, refused)
            in_time += self._keep_time(cleared, refused)
        strays = counts.get(Reason.WRONG_PARTITION, 0) - strays_before
        self._state.strays[self._source].add(strays, len(in_time))
        return in_time

    def has_waited_enough(self, wall_ms: int) -> bool:
        """For witnesses to its suspect events. On a backlog they are sure to come."""
        if not (self._quarantine.suspects and self._clock.caught_up):
            self._waiting_since_ms = None
            return False
        if self._waiting_since_ms is None:
            self._waiting_since_ms = wall_ms
        return self._clock.idle or wall_ms - self._waiting_since_ms >= _PATIENCE_MS

    def settle(self) -> list[Event]:
        """Judges the suspect events now, because no more witnesses are on their way."""
        cleared: list[Event] = []
        refused: list[Event] = []
        self._waiting_since_ms = None
        self._quarantine.settle(self._settings.clock_skew, cleared, refused)
        return self._keep_time(cleared, refused)

    def _keep_time(self, cleared: list[Event], refused: list[Event]) -> list[Event]:
        for event in refused:
            self._refuse(event, Reason.FUTURE_TIMESTAMP, "join.clock_skew ahead of those after it")
        if not cleared:
            return cleared
        # The horizon binds only after a restart with a longer lateness.
        oldest_ms = max(
            self._state.clock.watermark_ms - self._settings.lateness,
            self._state.join.impressions.horizon_ms,
        )
        # One vote for each record, so that one large batch from a wrong clock cannot move time.
        for _, events in groupby(cleared, key=attrgetter("offset")):
            self._clock.observe(next(events).ts_ms)
        self._state.clock.advance_watermark()
        in_time = []
        for event in cleared:
            if event.ts_ms >= oldest_ms:
                in_time.append(event)
            else:
                self._refuse(event, self._late, "join.lateness behind the other events")
        return in_time

    def _refuse(self, event: Event, reason: Reason, how_far: str) -> None:
        detail = f"{event}: its time, {event.ts_ms}, is more than {how_far}"
        self._state.rejects.add(reason, detail, self._source, event.offset)
