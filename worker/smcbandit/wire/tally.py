"""What a decoder leaves out without rejecting anything, so that none of it goes in silence."""

from collections import Counter
from collections.abc import Callable, Container


class Tally:
    """Each note is filed under the setting that would mend it."""

    def __init__(self) -> None:
        self.passed_over = 0  # events that `where` does not want, and records with none
        self.unreadable: Counter[str] = Counter()  # optional fields
        self.matched: set[str] = set()  # the settings that some event has fitted
        self._faults: dict[str, str] = {}
        self._expected_always: set[str] = set()
        self._misses: Counter[str] = Counter()
        self._descriptions: dict[str, Callable[[], str]] = {}

    def note_unreadable(self, setting: str, fault: str) -> None:
        self.unreadable[setting] += 1
        self._faults.setdefault(setting, fault)

    def note_miss(self, setting: str, describe: Callable[[], str], matters: bool = False) -> None:
        """Unless each miss `matters`, they are of note only while no event has matched."""
        self._misses[setting] += 1
        self._descriptions[setting] = describe
        if matters:
            self._expected_always.add(setting)

    def remarks(self, fewest: int = 1, but: Container[str] = ()) -> dict[str, str]:
        """A setting that no event has matched is doubted only after `fewest` of them."""
        problems = {}
        for setting, count in self._misses.items():
            if setting in but:
                continue
            if setting not in self.matched and count >= fewest:
                problems[setting] = f"no {self._descriptions[setting]()}"
            elif setting in self.matched and setting in self._expected_always:
                problems[setting] = (
                    f"not every {self._descriptions[setting]()}: {count:,} so far lack it"
                )
        problems |= {
            setting: f"{self._faults[setting]}; {count:,} so far could not be used"
            for setting, count in self.unreadable.items()
            if setting not in but
        }
        return {setting: f"{problem}; see {setting}" for setting, problem in problems.items()}
