"""Lets a few of each kind of thing through in a minute."""

from collections.abc import Hashable

_WINDOW_MS = 60_000


class Throttle:
    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._windows: dict[Hashable, tuple[int, int]] = {}  # kind: start, count

    def allows(self, kind: Hashable, wall_ms: int) -> bool:
        """The kinds must be few."""
        start_ms, count = self._windows.get(kind, (wall_ms, 0))
        if not 0 <= wall_ms - start_ms < _WINDOW_MS:
            start_ms, count = wall_ms, 0
        self._windows[kind] = start_ms, count + 1
        return count < self._per_minute
