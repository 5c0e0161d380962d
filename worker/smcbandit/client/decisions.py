"""Each campaign's ruling decision. One thread writes, and any may read."""

from collections.abc import Iterable

from smcbandit.client.chooser import Chooser
from smcbandit.wire.codec import Format, decode_decision
from smcbandit.wire.records import Record

_MOST_DEPARTED = 100_000


class Decisions:
    def __init__(self, wire_format: Format) -> None:
        self.choosers: dict[str, Chooser] = {}
        self.unreadable = 0
        self._format = wire_format
        # A zombie can write after a tombstone too, so the rank outlives the decision.
        self._departed: dict[str, tuple[int, int]] = {}

    def take(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.value is None:
                self._depart((record.key or b"").decode(errors="replace"))
            elif (decision := decode_decision(record.value, self._format)) is None:
                self.unreadable += 1
            elif decision.rank > self._rank(decision.campaign_id):
                self.choosers[decision.campaign_id] = Chooser(decision)
                self._departed.pop(decision.campaign_id, None)

    def _rank(self, campaign_id: str) -> tuple[int, int]:
        chooser = self.choosers.get(campaign_id)
        if chooser and chooser.decision:
            return chooser.decision.rank
        return self._departed.get(campaign_id, (-1, -1))

    def _depart(self, campaign_id: str) -> None:
        if campaign_id in self.choosers:
            self._departed[campaign_id] = self._rank(campaign_id)
            del self.choosers[campaign_id]
        if len(self._departed) > _MOST_DEPARTED:
            del self._departed[next(iter(self._departed))]
