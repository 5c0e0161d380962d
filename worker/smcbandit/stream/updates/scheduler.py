"""Updates the campaigns' models: as often as time allows, and at least once a minute.

An update costs about the same however many events it covers. So a busy worker makes fewer, and
loses no count by it.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from smcbandit.bandit.state import SegmentCount
from smcbandit.checkpoint import format3
from smcbandit.checkpoint.envelope import as_live, as_stored
from smcbandit.stream.outcomes.ledger import STRIDE_S, Step
from smcbandit.stream.outcomes.outage_guard import Release
from smcbandit.stream.registry.registry import CampaignRegistry

_MOST_CELLS = 10_000  # that wait for an update, which bounds its time
_CELL_WORK = 300  # the bytes of a model that cost an update as much as one cell does
_SLOWEST_CLICKS = 6  # times the last instalment's delay: all but one in 200, for a wide log-normal


@dataclass
class PendingCounts:
    since_ms: int
    through_ms: int = 0
    counts: dict[int, tuple[float, int]] = field(default_factory=dict)  # cell: exposure, clicks
    pool_for_ms: int = 0


class UpdateScheduler:
    def __init__(
        self, snapshot: format3.Snapshot, registry: CampaignRegistry, window_ms: int
    ) -> None:
        self._pending = as_live(snapshot.updates, dict[str, PendingCounts])  # by campaign
        self._registry, self._campaigns, self._cells = registry, registry.campaigns, registry.cells
        self._window_ms = window_ms

    def pending_since_ms(self) -> dict[str, int]:
        """How far each model has come, of those that are behind."""
        return {campaign_id: own.since_ms for campaign_id, own in self._pending.items()}

    def cells_in_use(self) -> set[int]:
        return set().union(*(own.counts for own in self._pending.values()))

    def stored(self) -> dict[str, format3.PendingCounts]:
        return as_stored(self._pending, dict[str, format3.PendingCounts])

    def accept(self, release: Release, instalments_take_ms: int) -> None:
        if release.is_lost or release.broken:
            self.catch_up(release.step.ts_ms)
        if release.is_lost:  # their clicks, should they come after all, would have no exposure
            self._registry.disown_pending()
        # Left to itself, a model may take a leader's collapse for a fall in every arm's rate.
        for campaign_id, arm_id in release.broken:
            if campaign := self._campaigns.get(campaign_id):
                campaign.restart_arm(arm_id)
        # Even lost counts lower the clicks expected, or a real collapse would never be believed.
        self._add(release.step, instalments_take_ms)

    def catch_up(self, through_ms: int) -> None:
        """Whatever the time, learns what has waited since then, or would take too long later."""
        for campaign_id, own in list(self._pending.items()):
            if own.since_ms <= through_ms or len(own.counts) > _MOST_CELLS:
                self._update(campaign_id)

    def run(self, now_ms: int, has_time: Callable[[], bool]) -> None:
        """One update at least, and one each at most. A long wait and little work go first."""

        def urgency(campaign_id: str) -> float:
            campaign = self._campaigns[campaign_id]
            work = 1 + campaign.model_bytes + _CELL_WORK * len(self._pending[campaign_id].counts)
            return (now_ms + 1000 - campaign.learned_ms) / work

        waiting = filter(self._campaigns.__contains__, self._pending)
        for campaign_id in sorted(waiting, key=urgency, reverse=True):
            self._update(campaign_id)
            self._campaigns[campaign_id].summarise()  # now, so that it counts against the time
            if not has_time():
                return

    def age(self, now_ms: int, instalments_take_ms: int, has_time: Callable[[], bool]) -> None:
        """The slowest clicks come with no exposure, so the last round stays open for them."""
        pool_for_ms = min(_SLOWEST_CLICKS * instalments_take_ms, self._window_ms)
        for campaign_id, campaign in self._campaigns.items():
            if campaign.ages_at_ms <= now_ms and campaign_id not in self._pending and has_time():
                campaign.update(now_ms, [], pool_for_ms)
                campaign.summarise()

    def _add(self, step: Step, instalments_take_ms: int) -> None:
        """The curve is never exact, so an impression's exposure and its click can come apart.

        The model would take that for a change in CTR. So it is told to pool counts for as long as
        the instalments take, and to keep the last instalments of a burst with the burst.
        """
        self.catch_up(step.ts_ms - 1000 * STRIDE_S)
        flowing = {self._cells[cell].campaign_id for cell in step.fresh}
        released = defaultdict(list)
        for cell, (exposure, clicks) in step.counts.items():
            campaign_id, arm_id, _, learns, _, _ = self._cells[cell]
            released[campaign_id].append((arm_id, step.fresh.get(cell, 0), clicks))
            if learns:
                if not (own := self._pending.get(campaign_id)):
                    own = self._pending[campaign_id] = PendingCounts(since_ms=step.ts_ms)
                before = own.counts.get(cell, (0.0, 0))
                own.counts[cell] = before[0] + exposure, before[1] + clicks
                own.through_ms = step.ts_ms
                own.pool_for_ms = instalments_take_ms if campaign_id in flowing else self._window_ms
        for campaign_id in released.keys() & self._campaigns.keys():
            self._campaigns[campaign_id].note_released(released[campaign_id])

    def _update(self, campaign_id: str) -> None:
        own = self._pending.pop(campaign_id)
        if not (campaign := self._campaigns.get(campaign_id)):
            return
        counts: list[SegmentCount] = [
            (cell.arm_id, cell.segment, exposure, clicks)
            for number, (exposure, clicks) in own.counts.items()
            if (cell := self._cells[number]).learns
        ]
        if counts:
            campaign.update(own.through_ms, counts, own.pool_for_ms)
        campaign.compare_delays(self._window_ms)
