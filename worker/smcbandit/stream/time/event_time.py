"""A partition's event time, from inputs that are read at different speeds.

"Event time" in docs/counting.md explains the watermark, the horizon and the learning time.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from smcbandit.checkpoint import format3
from smcbandit.checkpoint.envelope import as_live, as_stored
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.ingest.cursor import Cursor
from smcbandit.stream.ingest.events import Event, EventBatch
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.stream.time.clock import InputClock
from smcbandit.stream.time.quarantine import Quarantine, Verdicts
from smcbandit.stream.values import Gap
from smcbandit.wire.events import MAX_TS_MS
from smcbandit.wire.inputs import INPUT_KINDS, Input
from smcbandit.wire.rejections import Reason

LEAD_MS = 60_000  # how far one input may be read ahead of another
_PATIENCE_MS = 2000  # for witnesses to a suspect event, once all is read
_SAMPLES = 32  # of the watermark, in each `lateness` of wall time


@dataclass
class _InputTime:
    clock: InputClock = field(default_factory=InputClock)
    quarantine: Quarantine = field(default_factory=Quarantine)
    # What the broker last showed, which a restored task must find out anew.
    quiet_since_ms: int | None = None
    waiting_since_ms: int | None = None
    time_at_last_look_ms: int = 0


class EventTime:
    """The watermark is the time of the slowest input that paces it. One that trails has no say."""

    def __init__(
        self,
        cursors: Mapping[Input, Cursor],
        stored: format3.EventTime,
        config: TaskConfig,
        rejections: Rejections,
    ) -> None:
        self.watermark_ms = stored.watermark_ms
        self._horizon_ms = stored.horizon_ms  # ids before it are forgotten
        self._by_input = {k: as_live(stored.inputs.get(k, {}), _InputTime) for k in cursors}
        for own in self._by_input.values():
            own.quarantine.rekey(config.join.has_global_ids)
        self._pacing = {source: own for source, own in self._by_input.items() if not source.trails}
        self._inputs, self._cursors = self._pacing.values(), cursors
        self._settings, self._rejections = config.join, rejections
        self._reports_copies = config.reports_copies
        self._wall_ms: int | None = None  # at the last look; files are read without one
        self._history: deque[tuple[int, int]] = deque()  # wall time, and the watermark then
        self._settled_ms = 0  # a watermark that has stood for `lateness` of wall time
        self._standstill = (0, 0)  # the latest event time, and the wall time when it was first so

    def stored(self) -> format3.EventTime:
        inputs = {str(k): as_stored(own, format3.InputTime) for k, own in self._by_input.items()}
        return format3.EventTime(inputs, self.watermark_ms, self._horizon_ms)

    @property
    def window_start_ms(self) -> int:
        """The horizon, as event time alone would set it."""
        return self.watermark_ms - self._settings.lateness - self._settings.window

    @property
    def latest_ms(self) -> int:
        """Of any impression or click that has been admitted."""
        return max(each.quarantine.trusted_ms for each in self._inputs)

    @property
    def has_suspects(self) -> bool:
        return any(each.quarantine.suspects for each in self._inputs)

    def time_of(self, source: Input) -> int:
        return self._by_input[source].clock.time_ms

    def gap_in(self, source: Input) -> Gap:
        return self._by_input[source].clock.longest_gap

    def runs_ahead(self, source: Input, other: Input) -> bool:
        """A trailing input is waited for only if the ids that it needs would be forgotten."""
        lead_ms = self._settings.conversion_outage if other.trails else LEAD_MS
        return self.time_of(source) > self.time_of(other) + lead_ms

    def admit(self, source: Input, events: EventBatch, has_room: bool) -> EventBatch:
        """The events, of these and of earlier ones, that are now fit to join."""
        own, skew_ms = self._by_input[source], self._settings.clock_skew
        own.quiet_since_ms = None
        if source.trails:  # a wrong stamp moves nothing, and misses its window
            return self._keep_time(source, Verdicts(events, []), has_room)
        verdicts = own.quarantine.screen(events, self._wall_ms or 0, skew_ms)
        return self._keep_time(source, verdicts, has_room)

    def release(self, source: Input) -> EventBatch:
        """Judges the suspect events now, because no more witnesses are on their way."""
        own = self._by_input[source]
        own.waiting_since_ms = None
        verdicts = own.quarantine.settle(self._wall_ms or 0, self._settings.clock_skew)
        return self._keep_time(source, verdicts, has_room=True)

    def end(self, source: Input) -> None:
        """Nothing more will come, so it holds nothing back."""
        self._by_input[source].clock.time_ms = MAX_TS_MS

    def look(self, wall_ms: int) -> list[Input]:
        """Call once the cursors have fresh end offsets. Returns the inputs due a `release`."""
        for source, own in self._by_input.items():
            cursor = self._cursors[source]
            is_quiet = cursor.is_caught_up and not cursor.is_blocked
            own.quiet_since_ms = _since(own.quiet_since_ms, wall_ms, is_quiet)
            is_waiting = cursor.is_caught_up and bool(own.quarantine.suspects)
            own.waiting_since_ms = _since(own.waiting_since_ms, wall_ms, is_waiting)
            own.clock.time_ms = min(own.clock.time_ms, wall_ms)
        self.watermark_ms = min(self.watermark_ms, wall_ms)
        self._settle_watermarks(wall_ms)
        self._wall_ms = wall_ms
        return [
            source
            for source, own in self._by_input.items()
            if _has_lasted(own.waiting_since_ms, wall_ms, _PATIENCE_MS)
        ]

    def learning_time(self, wall_ms: int) -> int:
        """Prompt, unlike the watermark. Events that are still unread hold it back."""
        clocks = [(self._cursors[source], own.clock) for source, own in self._pacing.items()]
        unread = [clock.time_ms for cursor, clock in clocks if not cursor.is_caught_up]
        unread += [clock.latest_ms or 0 for cursor, clock in clocks if cursor.is_blocked]
        suspects = [each.event.ts_ms for own in self._inputs for each in own.quarantine.suspects]
        time_ms = max(min(unread), self.watermark_ms) if unread else self._run_on(wall_ms)
        return min(time_ms, wall_ms, *suspects)

    def trailing_time(self, source: Input, learning_ms: int) -> int:
        """Its own learning time, which is all that its unread records hold back."""
        if not (cursor := self._cursors.get(source)):
            return learning_ms
        clock = self._by_input[source].clock
        if cursor.is_blocked or not cursor.is_caught_up:
            return max(
                min(clock.time_ms, learning_ms), learning_ms - self._settings.conversion_outage
            )
        # Conversions go on for days after the last impression.
        is_all_read = all(own.is_caught_up for own in self._cursors.values())
        return max(learning_ms, min(clock.latest_ms or 0, self._wall_ms or 0) * is_all_read)

    def pass_idle_inputs(self, wall_ms: int, has_room: bool) -> None:
        """Call after each look. An idle input vouches only for what was read before that look.

        A feed that has stalled may yet flush, so the others' events are kept while they fit.
        """
        read_ms = max(each.time_at_last_look_ms for each in self._inputs)
        grace_ms, limits_ms = self._settings.click_outage * has_room, []
        for own in self._inputs:
            is_idle = _has_lasted(own.quiet_since_ms, wall_ms, self._settings.idle_after)
            limits_ms.append(max(own.clock.time_ms, (read_ms - grace_ms) * is_idle))
            own.time_at_last_look_ms = own.clock.time_ms
        self.watermark_ms = max(self.watermark_ms, min(limits_ms))

    def advance_horizon(self, has_room: bool) -> int:
        """One server's flush after an outage moves the watermark, and must not make the next
        server's late. So while there is room, the horizon follows only a settled watermark."""
        settled_ms = self._settled_ms - self._settings.window if has_room else MAX_TS_MS
        self._horizon_ms = max(self._horizon_ms, min(self.window_start_ms, settled_ms))
        return self._horizon_ms

    def _settle_watermarks(self, wall_ms: int) -> None:
        history, lateness_ms = self._history, self._settings.lateness
        if not history or abs(wall_ms - history[-1][0]) >= lateness_ms / _SAMPLES:
            history.append((wall_ms, self._credible_watermark(wall_ms)))
        if len(history) > 2 * _SAMPLES:  # an input is behind; the older ones would go first
            history.popleft()
        # To have caught up is to have read all that had come by the last look.
        if (
            all(self._cursors[each].is_caught_up for each in self._pacing)
            and self._wall_ms is not None
        ):
            while history and history[0][0] <= self._wall_ms - lateness_ms:
                self._settled_ms = history.popleft()[1]

    def _credible_watermark(self, wall_ms: int) -> int:
        """Stamps from the future carry the watermark to the wall clock, even in an old backlog."""
        stamps = (ts for each in self._inputs for ts in each.clock.recent if ts < wall_ms + LEAD_MS)
        least_ms = self.watermark_ms - self._settings.clock_skew
        return min(self.watermark_ms, max([least_ms, *stamps]))

    def _run_on(self, wall_ms: int) -> int:
        """From the newest event with the wall clock, so that exposure settles with no traffic."""
        latest_ms = max(self.watermark_ms, *(each.clock.latest_ms or 0 for each in self._inputs))
        if latest_ms != self._standstill[0]:
            self._standstill = latest_ms, wall_ms
        return latest_ms and latest_ms + wall_ms - self._standstill[1]

    def _keep_time(self, source: Input, verdicts: Verdicts, has_room: bool) -> EventBatch:
        events, own, wall_ms = verdicts.cleared, self._by_input[source], self._wall_ms or MAX_TS_MS
        for event in verdicts.refused:
            self._refuse(source, event, Reason.FUTURE_TIMESTAMP, "ahead of those after it")
        if not events:
            return events
        # One vote for each record, so that one large batch from a wrong clock cannot move time.
        own.clock.observe(events.ts_ms[events.opens_record()], wall_ms)
        if not source.trails:
            self.watermark_ms = max(self.watermark_ms, min(map(self.time_of, self._pacing)))
        is_late = events.ts_ms < (horizon_ms := self._settings.horizon_of(source, self._horizon_ms))
        # An id stays until its time comes, so those from far ahead could fill the memory for good.
        is_early = events.ts_ms > (MAX_TS_MS if has_room else wall_ms + self._settings.clock_skew)
        late = INPUT_KINDS[source].late
        for event in events[is_late]:
            self._refuse(source, event, late, f"before the oldest id kept, {horizon_ms}")
        for event in events[is_early]:
            self._refuse(source, event, Reason.FUTURE_TIMESTAMP, "ahead of the worker's clock")
        return events[~(is_late | is_early)]

    def _refuse(self, source: Input, event: Event, reason: Reason, where: str) -> None:
        if not (event.campaign_id or self._reports_copies):
            return
        how_far = "more than join.clock_skew " * (reason is Reason.FUTURE_TIMESTAMP)
        detail = f"{event.describe(source)}: its time, {event.ts_ms}, is {how_far}{where}"
        self._rejections.add(reason, detail, source, event.offset)


def _since(since_ms: int | None, wall_ms: int, holds: bool) -> int | None:
    return (wall_ms if since_ms is None else since_ms) if holds else None


def _has_lasted(since_ms: int | None, wall_ms: int, span_ms: int) -> bool:
    return since_ms is not None and wall_ms - since_ms >= span_ms
