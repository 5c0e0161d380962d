"""Numbers each kind of impression in use, so that a pending one stores a single integer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from smcbandit.serving.features import Segment

CellKey = tuple[str, str, Segment, bool, bool | None, int]


class Cell(NamedTuple):
    campaign_id: str  # empty once its campaign or arm has gone
    arm_id: str
    segment: Segment
    learns: bool  # whether the model is to have these counts
    in_holdout: bool | None  # None when outside the comparison
    wait_ms: int


@dataclass
class Cells:
    by_number: dict[int, Cell] = field(default_factory=dict)
    last_used_ms: dict[int, int] = field(default_factory=dict)
    free: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._index()

    def use(self, cell: CellKey, ts_ms: int) -> int:
        number = self._numbers.get(cell)
        if number is None:
            number = self._numbers[cell] = self.free.pop() if self.free else len(self.by_number)
            self.by_number[number] = Cell(*cell)
        if ts_ms > self.last_used_ms.get(number, 0):
            self.last_used_ms[number] = ts_ms
        return number

    def retag(self, matches: Callable[[Cell], bool], **changes: Any) -> None:
        """Changes what the impressions already pending will mean. Two cells may then be equal."""
        for number, cell in self.by_number.items():
            if matches(cell):
                self.by_number[number] = cell._replace(**changes)
        self._index()

    def orphan(self, matches: Callable[[Cell], bool]) -> None:
        self.retag(matches, campaign_id="", learns=False)

    def release(self, unused_since_ms: int, keep: set[int]) -> None:
        unused = [n for n, used_ms in self.last_used_ms.items() if used_ms < unused_since_ms]
        for number in sorted(set(unused) - keep):
            del self.by_number[number], self.last_used_ms[number]
            self.free.append(number)
        self._index()

    def _index(self) -> None:
        self._numbers: dict[CellKey, int] = {cell: n for n, cell in self.by_number.items()}
