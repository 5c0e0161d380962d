"""Numbers each (campaign, arm, segment) in use, so that a pending impression stores one integer."""

from dataclasses import dataclass, field
from typing import NamedTuple

from smcbandit.serving.features import Segment


class Cell(NamedTuple):
    campaign_id: str
    arm_id: str
    segment: Segment


@dataclass
class Cells:
    by_number: dict[int, Cell] = field(default_factory=dict)
    last_used_ms: dict[int, int] = field(default_factory=dict)
    free: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._numbers: dict[tuple[str, str, Segment], int] = {
            cell: number for number, cell in self.by_number.items()
        }

    def use(self, cell: tuple[str, str, Segment], ts_ms: int) -> int:
        number = self._numbers.get(cell)
        if number is None:
            number = self._numbers[cell] = self.free.pop() if self.free else len(self.by_number)
            self.by_number[number] = Cell(*cell)
        if ts_ms > self.last_used_ms.get(number, 0):
            self.last_used_ms[number] = ts_ms
        return number

    def release(self, unused_since_ms: int, keep: set[int]) -> None:
        unused = [n for n, used_ms in self.last_used_ms.items() if used_ms < unused_since_ms]
        for number in sorted(set(unused) - keep):
            del self._numbers[self.by_number.pop(number)], self.last_used_ms[number]
            self.free.append(number)
