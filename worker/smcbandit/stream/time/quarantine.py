"""Judges an event that is far ahead of both the stream and the wall clock, by what follows it.

It may have a wrong timestamp. Or it is the first after a real gap, and the wall clock is wrong.
"""

from dataclasses import dataclass, field
from statistics import median_high
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from smcbandit.stream.ingest.events import Event, EventBatch, flatten_context, key_seed

WITNESSES = 62


class Verdicts(NamedTuple):
    cleared: EventBatch
    refused: list[Event]


@dataclass
class Suspect:
    event: Event
    stamps: list[int]  # its own, then those of the events after it


@dataclass
class Quarantine:
    trusted_ms: int = 0  # the furthest time that the stream has vouched for
    suspects: list[Suspect] = field(default_factory=list)

    def rekey(self, has_global_ids: bool) -> None:
        """On a restore, since `join.ids` may have changed."""
        for event in (each.event for each in self.suspects):
            seed = key_seed(event.campaign_id, has_global_ids)
            event.key = xxh3_64_intdigest(event.impression_id.encode(), seed)

    def screen(self, events: EventBatch, wall_ms: int, skew_ms: int) -> Verdicts:
        """The events, of these and of earlier ones, whose fate is now settled."""
        trusted_ms = np.maximum.accumulate(np.concatenate([[self.trusted_ms], events.ts_ms]))
        if not self.suspects and (events.ts_ms <= trusted_ms[:-1].clip(wall_ms) + skew_ms).all():
            self.trusted_ms = int(trusted_ms[-1])
            return Verdicts(events, [])
        cleared: list[Event] = []
        refused: list[Event] = []
        for event in events:
            for suspect in self.suspects:
                suspect.stamps.append(event.ts_ms)
            self._judge(wall_ms, skew_ms, WITNESSES, cleared, refused)
            if event.ts_ms > max(self.trusted_ms, wall_ms) + skew_ms:
                flatten_context(event.context or {})
                self.suspects.append(Suspect(event, [event.ts_ms]))
            else:
                self._clear(event, cleared)
        return Verdicts(EventBatch.of(cleared), refused)

    def settle(self, wall_ms: int, skew_ms: int) -> Verdicts:
        """Judges every suspect, on the witnesses that it has."""
        cleared: list[Event] = []
        refused: list[Event] = []
        self._judge(wall_ms, skew_ms, 0, cleared, refused)
        return Verdicts(EventBatch.of(cleared), refused)

    def _judge(
        self, wall_ms: int, skew_ms: int, witnesses: int, cleared: list[Event], refused: list[Event]
    ) -> None:
        while self.suspects:
            event, stamps = self.suspects[0].event, self.suspects[0].stamps
            vouched_for = event.ts_ms <= max(self.trusted_ms, wall_ms) + skew_ms
            if not vouched_for and len(stamps) <= witnesses:
                return
            del self.suspects[0]
            if vouched_for or event.ts_ms <= median_high(stamps) + skew_ms:
                self._clear(event, cleared)
            else:
                refused.append(event)

    def _clear(self, event: Event, cleared: list[Event]) -> None:
        self.trusted_ms = max(self.trusted_ms, event.ts_ms)
        cleared.append(event)
