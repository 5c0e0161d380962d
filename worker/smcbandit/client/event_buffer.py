"""Events on their way to Kafka. An event takes up room until the broker has acknowledged it."""

import threading
from collections import deque
from itertools import islice

from smcbandit.serving.features import Context, native
from smcbandit.wire.batching import Entry

LARGEST_EVENT = 65_536
_EVENT_OVERHEAD = 200  # Python's own bytes for each
EVENTS_A_ROUND = 5000


class EventBuffer:
    def __init__(self, most_bytes: int) -> None:
        self.accepted = self.sent = self.dropped = 0
        self._room = most_bytes
        self._entries: deque[Entry] = deque()
        self._lock = threading.Lock()  # never held over I/O

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, entry: Entry) -> None:
        with self._lock:
            if len(entry.value) > LARGEST_EVENT or _size(entry) > self._room:
                self.dropped += 1
            else:
                self._room -= _size(entry)
                self._entries.append(entry)
                self.accepted += 1

    def count_drop(self) -> None:
        with self._lock:
            self.dropped += 1

    def oldest(self) -> list[Entry]:
        with self._lock:
            return list(islice(self._entries, EVENTS_A_ROUND))

    def acknowledge(self, entries: list[Entry]) -> None:
        """`entries` are what `oldest` last gave."""
        freed = sum(map(_size, entries))
        with self._lock:
            if self._entries:  # or they have been given up
                for _ in entries:
                    self._entries.popleft()
                self._room += freed
                self.sent += len(entries)

    def give_up(self) -> None:
        """Drops what is waiting, and all that comes later."""
        with self._lock:
            self.dropped += len(self._entries)
            self._entries, self._room = deque(), 0


def loggable(context: Context) -> dict[str, object]:
    """Whatever a context holds, it must not cost the impression. So all else becomes text."""
    return {_text(name): _scalar(native(value)) for name, value in context.items()}


def _scalar(value: object) -> object:
    is_plain = isinstance(value, float | None) or (isinstance(value, int) and abs(value) < 2**63)
    return value if is_plain else _text(value)


def _text(value: object) -> str:
    return str(value).encode(errors="replace").decode()


def _size(entry: Entry) -> int:
    return len(entry.key) + len(entry.value) + _EVENT_OVERHEAD
