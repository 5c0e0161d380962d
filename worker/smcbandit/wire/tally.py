"""What a decoder leaves out without rejecting anything, so that none of it goes in silence."""

from collections import Counter
from collections.abc import Callable, Container


class Tally:
    """Each note is filed under the setting that would mend it."""

    def __init__(self) -> None:
        self.passed_over = 0  # events, by `where`
        self.unreadable: Counter[str] = Counter()  # optional fields
        self.matched: set[str] = set()  # the settings that some event has fitted
        self._faults: dict[str, str] = {}
        self._misses: Counter[str] = Counter()
        self._descriptions: dict[str, Callable[[], str]] = {}

    def note_unreadable(self, setting: str, fault: str) -> None:
        self.unreadable[setting] += 1
        self._faults.setdefault(setting, fault)

    def note_miss(self, setting: str, describe: Callable[[], str]) -> None:
        if setting not in self.matched:
            self._misses[setting] += 1
            self._descriptions[setting] = describe

    def remarks(self, fewest: int = 1, but: Container[str] = ()) -> dict[str, str]:
        """On unreadable fields, and on the settings that fit none of at least `fewest` events."""
        problems = {
            setting: self._descriptions[setting]()
            for setting, count in self._misses.items()
            if count >= fewest and setting not in self.matched and setting not in but
        }
        problems |= {
            setting: f"{self._faults[setting]}; {count:,} so far could not be used"
            for setting, count in self.unreadable.items()
            if setting not in but
        }
        return {setting: f"{problem}; see {setting}" for setting, problem in problems.items()}
