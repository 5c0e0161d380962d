"""Numbers each kind of trial in use, its cell, so that a pending one stores one integer."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, cast

from smcbandit.checkpoint import format3
from smcbandit.serving.features import Segment


class Cell(NamedTuple):
    campaign_id: str  # empty once its campaign or arm has gone
    arm_id: str
    segment: Segment
    learns: bool  # whether the model is to have these counts
    in_holdout: bool | None  # None when outside the comparison
    wait_ms: int
    weight: float | None  # in a shadow run; None when outside its estimate


# A cell's fields. The hot path leaves them as a plain tuple, which is quicker to make.
CellKey = tuple[str, str, Segment, bool, bool | None, int, float | None]


class Cells:
    def __init__(self, stored: format3.Cells) -> None:
        self.by_number: dict[int, Cell] = {}
        self._last_used_ms, self._free = stored.last_used_ms.copy(), stored.free.copy()
        self._numbers: dict[CellKey, int] = {}
        self._by_campaign: dict[str, set[int]] = defaultdict(set)
        for number, cell in stored.by_number.items():
            self._put(number, Cell(*cell))

    def stored(self) -> format3.Cells:
        return format3.Cells(
            cast(Mapping[int, format3.Cell], self.by_number), self._last_used_ms, self._free
        )

    def __contains__(self, cell: CellKey) -> bool:
        return cell in self._numbers

    def count_of(self, campaign_id: str) -> int:
        return len(self._by_campaign.get(campaign_id, ()))

    def use(self, cell: CellKey, ts_ms: int) -> int:
        number = self._numbers.get(cell)
        if number is None:
            number = self._free.pop() if self._free else len(self.by_number)
            self._put(number, Cell(*cell))
        if ts_ms > self._last_used_ms.get(number, 0):
            self._last_used_ms[number] = ts_ms
        return number

    def retag(
        self, campaign_id: str, arms: Collection[str] | None = None, /, **changes: Any
    ) -> None:
        """Changes what the pending trials of some arms, or of all, will mean.

        Two cells may then be equal.
        """
        for number in sorted(self._by_campaign.get(campaign_id, ())):
            if arms is None or self.by_number[number].arm_id in arms:
                self._put(number, self._take(number)._replace(**changes))

    def orphan(self, campaign_id: str, arms: Collection[str] | None = None) -> None:
        self.retag(campaign_id, arms, campaign_id="", learns=False)

    def release(self, unused_since_ms: int, keep: set[int]) -> None:
        unused = [n for n, used_ms in self._last_used_ms.items() if used_ms < unused_since_ms]
        for number in sorted(set(unused) - keep):
            self._take(number)
            del self._last_used_ms[number]
            self._free.append(number)

    def _put(self, number: int, cell: Cell) -> None:
        self.by_number[number], self._numbers[cell] = cell, number
        self._by_campaign[cell.campaign_id].add(number)

    def _take(self, number: int) -> Cell:
        cell = self.by_number.pop(number)
        if self._numbers.get(cell) == number:
            del self._numbers[cell]
        self._by_campaign[cell.campaign_id].remove(number)
        if not self._by_campaign[cell.campaign_id]:
            del self._by_campaign[cell.campaign_id]
        return cell
