"""One source partition's records, between being read and being routed."""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from statistics import median_low

from msgspec import Struct

from smcbandit.wire.batching import EncodedEvent

LOOKAHEAD = 63
_MOST_RECORDS, _MOST_BYTES = 20_000, 8_000_000


class Parcel(Struct, gc=False):
    offset: int
    ts_ms: int  # 0 if it has no event, so that it never waits
    events: list[EncodedEvent]
    size: int


@dataclass
class Lane:
    next_offset: int  # to read
    time_ms: int  # no event still to be routed is before this, but for disorder
    parcels: deque[Parcel] = field(default_factory=deque)
    size: int = 0
    last_end: int | None = None

    @property
    def is_full(self) -> bool:
        return len(self.parcels) >= _MOST_RECORDS or self.size >= _MOST_BYTES

    @property
    def last_read_ms(self) -> int:
        timed = (each.ts_ms for each in islice(reversed(self.parcels), LOOKAHEAD) if each.ts_ms)
        return next(timed, self.time_ms)

    @property
    def unrouted_offset(self) -> int:
        return self.parcels[0].offset if self.parcels else self.next_offset

    def add(self, parcels: list[Parcel]) -> None:
        self.parcels.extend(parcels)
        self.size += sum(parcel.size for parcel in parcels)
        self.next_offset = parcels[-1].offset + 1 if parcels else self.next_offset

    def take(self, horizon_ms: int, disorder_ms: int, has_more: bool) -> list[Parcel]:
        """Those up to the horizon. One stamped far ahead of those after it goes with them, or it
        would hold them back until they were late."""
        taken = []
        while self.parcels:
            ts_ms = self.parcels[0].ts_ms
            if ts_ms > horizon_ms:
                ahead = [each.ts_ms for each in islice(self.parcels, LOOKAHEAD) if each.ts_ms]
                if len(self.parcels) < LOOKAHEAD and has_more and not self.is_full:
                    break  # its time is not known until more are read
                if ts_ms > (typical_ms := median_low(ahead)) + disorder_ms:
                    ts_ms = typical_ms
                if ts_ms > horizon_ms:
                    self.time_ms = ts_ms
                    break
            taken.append(self.parcels.popleft())
            if ts_ms > self.time_ms:
                self.time_ms = ts_ms
        self.size -= sum(parcel.size for parcel in taken)
        return taken

    def keep_up(self, others_ms: int, end: int) -> None:
        """A lane with nothing to route must not hold the rest back, though records that hold no
        event may keep it busy. So it is enough to have passed the last round's end."""
        if not self.parcels and self.next_offset >= (
            end if self.last_end is None else self.last_end
        ):
            self.time_ms = max(self.time_ms, others_ms)
        self.last_end = end
