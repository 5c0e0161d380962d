"""A chooser for each campaign's ruling decision. One thread writes, and any may read."""

from collections.abc import Callable, Iterable, Iterator

from smcbandit.serving.chooser import Chooser
from smcbandit.serving.decision_table import DecisionTable
from smcbandit.wire.codec import Format
from smcbandit.wire.decisions import Decision
from smcbandit.wire.records import Record

OnChange = Callable[[str, Decision | None], None]  # None when the campaign has gone

_NO_DECISION = Chooser(None)


class Choosers:
    def __init__(self, wire_format: Format, on_change: OnChange = lambda *_: None) -> None:
        self.wire_format = wire_format
        self._table, self._on_change = DecisionTable(wire_format), on_change
        self._choosers: dict[str, Chooser] = {}

    def __getitem__(self, campaign_id: str) -> Chooser:
        """Every campaign has one, with a decision or without."""
        return self._choosers.get(campaign_id, _NO_DECISION)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._choosers))

    def __len__(self) -> int:
        return len(self._choosers)

    @property
    def unreadable(self) -> int:
        return self._table.unreadable

    def take(self, records: Iterable[Record]) -> None:
        for record in records:
            for campaign_id in self._table.take([record]):
                if decision := self._table.decisions.get(campaign_id):
                    self._choosers[campaign_id] = Chooser(decision)
                else:
                    self._choosers.pop(campaign_id, None)
                self._on_change(campaign_id, decision)
