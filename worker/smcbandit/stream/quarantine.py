"""Tells an event stamped far ahead from the first event after a real gap, by what follows it."""

from dataclasses import dataclass, field
from statistics import median_high

from smcbandit.stream.event import Event

WITNESSES = 62


@dataclass
class Suspect:
    event: Event
    stamps: list[int]  # its own, then those of the events after it


@dataclass
class Quarantine:
    trusted_ms: int = 0  # the furthest time that the stream has vouched for
    suspects: list[Suspect] = field(default_factory=list)

    def screen(
        self, event: Event, skew_ms: int, cleared: list[Event], refused: list[Event]
    ) -> None:
        """Appends to `cleared` and `refused` the events whose fate this one settles."""
        if self.suspects:
            for suspect in self.suspects:
                suspect.stamps.append(event.ts_ms)
            self.settle(skew_ms, cleared, refused, witnesses=WITNESSES)
        if event.ts_ms > self.trusted_ms + skew_ms:
            event.flatten_context()
            self.suspects.append(Suspect(event, [event.ts_ms]))
        else:
            self._clear(event, cleared)

    def settle(
        self, skew_ms: int, cleared: list[Event], refused: list[Event], witnesses: int = 0
    ) -> None:
        """Judges the suspects that have enough witnesses: by default all, on those they have."""
        while self.suspects:
            event, stamps = self.suspects[0].event, self.suspects[0].stamps
            vouched_for = event.ts_ms <= self.trusted_ms + skew_ms
            if not vouched_for and len(stamps) <= witnesses:
                return
            del self.suspects[0]
            if vouched_for or event.ts_ms <= median_high(stamps) + skew_ms:
                self._clear(event, cleared)
            else:
                refused.append(event)

    def _clear(self, event: Event, cleared: list[Event]) -> None:
        if event.ts_ms > self.trusted_ms:
            self.trusted_ms = event.ts_ms
        cleared.append(event)
