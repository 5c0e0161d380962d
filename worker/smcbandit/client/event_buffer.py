"""Events on their way to Kafka. An event takes up room until the broker has acknowledged it."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import chain, count, islice
from operator import attrgetter
from typing import Self

from smcbandit.serving.features import Context, native
from smcbandit.wire.batching import EncodedEvent, encode_within
from smcbandit.wire.codec import Format
from smcbandit.wire.events import Message

LARGEST_EVENT = 65_536
_EVENT_OVERHEAD = 200  # Python's own bytes for each
EVENTS_A_ROUND = 5000
_TRIED_AT_ONCE = 32
_KEPT_FOR_THE_REST = 0.05  # of the room, from events that cannot be written


class Logged(EncodedEvent, gc=False):
    number: int = 0  # in the order of logging
    flush_number: int = 0  # of the first flush that waits for it

    @classmethod
    def of(cls, event: Message, topic: str, wire_format: Format) -> Self:
        value = encode_within(event, wire_format, LARGEST_EVENT)
        return cls(topic, str(event.campaign_id or "").encode(), value)


class EventBuffer:
    """A campaign whose events have failed is parked on that topic, so that it holds back no other.
    A few parked events are tried now and then, and when one arrives, the rest follow in order."""

    def __init__(self, most_bytes: int) -> None:
        self.sent = self.dropped = 0
        self.most_bytes = most_bytes
        self._room = most_bytes
        self._queued: dict[str, deque[Logged]] = defaultdict(deque)  # by topic
        self._parked: dict[str, dict[bytes, list[Logged]]] = defaultdict(dict)  # then by key
        self._unsent: Counter[int] = Counter()  # by flush number
        self._numbers, self._flush_number = count(), 0
        self._has_given_up = False
        self._lock = threading.Lock()  # never held over I/O

    def __len__(self) -> int:
        with self._lock:
            return self._unsent.total()

    @property
    def used_bytes(self) -> int:
        return self.most_bytes - self._room

    def add(self, events: Sequence[Logged], part: float = 1.0) -> bool:
        """All of them or none. They may fill the buffer up to that `part` of it."""
        with self._lock:
            queues = [self._parked[event.topic].get(event.key) for event in events]
            if queues.count(None) < len(queues):
                part = min(part, 1 - _KEPT_FOR_THE_REST)
            if self.used_bytes + (size := size_of(events)) > part * self.most_bytes:
                return False
            self._room -= size
            for event, parked in zip(events, queues, strict=True):
                event.number, event.flush_number = next(self._numbers), self._flush_number
                self._unsent[self._flush_number] += 1
                (self._queued[event.topic] if parked is None else parked).append(event)
            return True

    def add_or_drop(self, event: Logged) -> None:
        if len(event.value) > LARGEST_EVENT or not self.add([event]):
            self.count_drop()

    def count_drop(self) -> None:
        with self._lock:
            self.dropped += 1

    def take(self, topic: str) -> list[Logged]:
        """The oldest. Each must come back, to `acknowledge` or to `park`."""
        with self._lock:
            queued = self._queued[topic]
            return [queued.popleft() for _ in range(min(len(queued), EVENTS_A_ROUND))]

    def take_parked(self, topic: str) -> list[Logged]:
        """One event each of a few campaigns, which take turns."""
        with self._lock:
            parked = self._parked[topic]
            for key in (keys := list(islice(parked, _TRIED_AT_ONCE))):
                parked[key] = parked.pop(key)
            return [parked[key].pop(0) for key in keys if parked[key]]

    def has_parked(self, topic: str) -> bool:
        return bool(self._parked.get(topic))

    def park(self, events: Iterable[Logged]) -> None:
        with self._lock:
            for event in () if self._has_given_up else events:
                self._parked[event.topic].setdefault(event.key, []).append(event)

    def acknowledge(self, events: list[Logged]) -> None:
        """They are of one topic and one campaign."""
        with self._lock:
            if self._has_given_up:
                return
            self._room += size_of(events)
            self.sent += len(events)
            self._unsent -= Counter([event.flush_number for event in events])
            if events[0].key in self._parked[topic := events[0].topic]:
                waiting = chain(self._queued[topic], *self._parked.pop(topic).values())
                self._queued[topic] = deque(sorted(waiting, key=attrgetter("number")))

    def begin_flush(self) -> int:
        with self._lock:
            self._flush_number += 1
            return self._flush_number - 1

    def has_flushed(self, number: int) -> bool:
        with self._lock:
            return min(self._unsent, default=number + 1) > number

    def give_up(self) -> None:
        """Drops what is waiting, and all that comes later."""
        with self._lock:
            self.dropped += self._unsent.total()
            self._room, self._has_given_up = 0, True
            for store in (self._queued, self._parked, self._unsent):
                store.clear()


def loggable(context: Context) -> dict[str, object]:
    """Whatever a context holds, it must not cost the impression. So all else becomes text."""
    return {_text(name): _scalar(native(value)) for name, value in context.items()}


def _scalar(value: object) -> object:
    is_plain = isinstance(value, float | None) or (isinstance(value, int) and abs(value) < 2**63)
    return value if is_plain else _text(value)


def _text(value: object) -> str:
    return str(value).encode(errors="replace").decode()


def size_of(events: Sequence[EncodedEvent]) -> int:
    return sum([len(event.key) + len(event.value) + _EVENT_OVERHEAD for event in events])
