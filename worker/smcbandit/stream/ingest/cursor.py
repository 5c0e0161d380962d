"""How far one input has been read, beside how far it goes."""

from collections.abc import Sequence

from smcbandit.checkpoint import format3
from smcbandit.checkpoint.envelope import as_live, as_stored
from smcbandit.stream.ingest.events import EventBatch
from smcbandit.stream.ingest.misplacement import MisplacementRate
from smcbandit.stream.ingest.reader import EventReader
from smcbandit.wire.inputs import Input
from smcbandit.wire.records import Progress, Record


class Cursor:
    def __init__(self, source: Input, snapshot: format3.Snapshot, reader: EventReader) -> None:
        self.offset = snapshot.offsets.get(source, 0)  # the next to read
        self.lost = snapshot.lost.get(source, 0)  # records that retention took unread
        self._misplacement = as_live(snapshot.misplacement.get(source, {}), MisplacementRate)
        self._trails = source.trails
        self._reader, timed = reader, snapshot.time.inputs.get(source)
        self._last_stamp_ms = timed.clock.recent[-1] if timed and timed.clock.recent else None
        self.resume_at(self.offset)

    def stored_misplacement(self) -> format3.MisplacementRate:
        return as_stored(self._misplacement, format3.MisplacementRate)

    @property
    def has_many_misplaced(self) -> bool:
        return self._misplacement.is_high

    @property
    def lag(self) -> int | None:
        return None if self._seen is None else max(self._seen.end - self._seen.position, 0)

    @property
    def has_unread(self) -> bool:
        return not self.is_absent if self._seen is None else self.offset < self._seen.stable_end

    @property
    def is_blocked(self) -> bool:
        """Whether it has more behind an open transaction."""
        return self._seen is not None and self._seen.stable_end < self._seen.end

    @property
    def is_past_claim(self) -> bool:
        """By offset, since a wrong clock can carry event time past the claim."""
        return self._end_at_claim is not None and self.offset >= self._end_at_claim

    def resume_at(self, offset: int) -> None:
        """For a new claim. It differs from `offset` only if the log no longer has that."""
        self.offset, self.lost = offset, self.lost + abs(offset - self.offset)
        self.is_caught_up = self._has_read = False
        self.is_absent = False  # a trailing input that cannot be read now, and is not waited for
        self._seen: Progress | None = None  # at the last look, if the broker answered
        self._end_at_claim: int | None = None

    def read(self, records: Sequence[Record]) -> EventBatch:
        self.offset, self._has_read, before = records[-1].offset + 1, True, self._reader.misplaced
        if events := self._reader.read(records, self._last_stamp_ms):
            self._last_stamp_ms = int(events.ts_ms[-1])
        self._misplacement.add(self._reader.misplaced - before, len(events))
        return events

    def look(self, progress: Progress | None, wall_ms: int) -> None:
        self._misplacement.fade(wall_ms)
        self.is_caught_up, self.is_absent = False, self._trails and progress is None
        if progress is not None:
            # A busy input always has something unread: it is enough to have passed the last end.
            goal = self._seen if self._has_read and self._seen else progress
            self.is_caught_up = progress.position >= goal.stable_end
            self.offset = max(self.offset, progress.position)  # past any transaction markers
            if self._end_at_claim is None:
                self._end_at_claim = progress.stable_end
        self._seen, self._has_read = progress, False
