"""Updates the campaigns' models: as often as time allows, and at least once a minute.

An update costs about the same however many events it covers. So a busy worker makes fewer, and
loses no count by it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from smcbandit.bandit.state import SegmentCount
from smcbandit.checkpoint import format3
from smcbandit.checkpoint.envelope import as_live, as_stored
from smcbandit.stream.campaigns.campaign import VALUE_FACTORS
from smcbandit.stream.join.matches import Matches
from smcbandit.stream.outcomes.exposure import STRIDE_S
from smcbandit.stream.outcomes.outage_guard import Release
from smcbandit.stream.registry.registry import CampaignRegistry
from smcbandit.wire.inputs import Input

_MOST_CELLS = 10_000  # that wait for an update, which bounds its time
_CELL_WORK = 300  # the bytes of a model that cost an update as much as one cell does
_SLOWEST_CLICKS = 6  # times the last instalment's delay: all but one in 200, for a wide log-normal

_Counts = dict[int, tuple[float, int]]  # cell: exposure, outcomes


@dataclass
class PendingCounts:
    since_ms: int
    through_ms: int = 0
    counts: _Counts = field(default_factory=dict)
    pool_for_ms: int = 0
    conversions: _Counts = field(default_factory=dict)
    values: dict[Input, list[tuple[int, float | None]]] = field(default_factory=dict)  # with cells

    def __len__(self) -> int:
        return len(self.counts) + len(self.conversions) + sum(map(len, self.values.values()))

    def of(self, source: Input) -> _Counts:
        return self.conversions if source is Input.CONVERSIONS else self.counts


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

    def cells_in_use(self, source: Input) -> set[int]:
        pending = self._pending.values()
        valued = {cell for own in pending for cell, _ in own.values.get(source, ())}
        return valued.union(*(own.of(source) for own in pending))

    def stored(self) -> dict[str, format3.PendingCounts]:
        return as_stored(self._pending, dict[str, format3.PendingCounts])

    def accept_clicks(self, release: Release, instalments_take_ms: int) -> None:
        """The curve is never exact, so an impression's exposure and its click can come apart.

        The model would take that for a change in CTR. So it is told to pool counts for as long as
        the instalments take, and to keep the last instalments of a burst with the burst.
        """
        step, cells = release.step, self._cells[Input.CLICKS]
        flowing = {cells[cell].campaign_id for cell in step.fresh}
        for campaign_id in self._accept(Input.CLICKS, release, step.ts_ms, step.fresh):
            is_flowing = campaign_id in flowing
            self._pending[campaign_id].pool_for_ms = (
                instalments_take_ms if is_flowing else self._window_ms
            )

    def accept_conversions(self, release: Release, now_ms: int) -> None:
        """A campaign's models share the clicks' time, `now_ms`."""
        trials = {cell: exposure for cell, (exposure, _) in release.step.counts.items()}
        self._accept(Input.CONVERSIONS, release, now_ms, trials)

    def add_values(self, source: Input, matches: Matches, now_ms: int) -> None:
        """They need no exposure, so they wait for nothing but the next update."""
        matches, cells = matches.learnable(), self._cells[source]
        for (number, _, own_ms), value in zip(matches.times(), matches.values, strict=True):
            campaign_id, _, _, learns, *_ = cells[number]
            if learns and self._campaigns[campaign_id].has_factor(VALUE_FACTORS[source]):
                own = self._pending_of(campaign_id, now_ms or own_ms)
                own.values.setdefault(source, []).append((number, value))
                if len(own) > _MOST_CELLS:
                    self._update(campaign_id)

    def catch_up(self, through_ms: int) -> None:
        """Whatever the time, learns what has waited since then, or would take too long later."""
        for campaign_id, own in list(self._pending.items()):
            if own.since_ms <= through_ms or len(own) > _MOST_CELLS:
                self._update(campaign_id)

    def run(self, now_ms: int, has_time: Callable[[], bool]) -> None:
        """One update at least, and one each at most. A long wait and little work go first."""

        def urgency(campaign_id: str) -> float:
            campaign = self._campaigns[campaign_id]
            work = 1 + campaign.model_bytes + _CELL_WORK * len(self._pending[campaign_id])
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
                campaign.update_factors(now_ms, [], dict.fromkeys(VALUE_FACTORS, ()))
                campaign.summarise()

    def _accept(
        self, source: Input, release: Release, now_ms: int, trials: Mapping[int, float]
    ) -> set[str]:
        """Returns the campaigns that have more to learn. `trials` go to the arms' recent rates."""
        self.catch_up(now_ms if release.is_lost or release.broken else now_ms - 1000 * STRIDE_S)
        if release.is_lost:  # their outcomes, should they come after all, would have no exposure
            self._registry.disown_pending(source)
        # Left to itself, a model may take a leader's collapse for a fall in every arm's rate.
        for campaign_id, arm_id in release.broken:
            if campaign := self._campaigns.get(campaign_id):
                campaign.restart_arm(source, arm_id)
        released, learning = defaultdict(list), set()
        for cell, (exposure, outcomes) in release.step.counts.items():
            campaign_id, arm_id, _, learns, *_ = self._cells[source][cell]
            released[campaign_id].append((arm_id, trials.get(cell, 0), outcomes))
            if learns:
                counts = self._pending_of(campaign_id, now_ms).of(source)
                before = counts.get(cell, (0.0, 0))
                counts[cell] = before[0] + exposure, before[1] + outcomes
                learning.add(campaign_id)
        # Even lost counts lower the outcomes expected, or a real collapse would never be believed.
        for campaign_id in released.keys() & self._campaigns.keys():
            self._campaigns[campaign_id].note_released(source, released[campaign_id])
        return learning

    def _pending_of(self, campaign_id: str, now_ms: int) -> PendingCounts:
        if (own := self._pending.get(campaign_id)) is None:
            own = self._pending[campaign_id] = PendingCounts(since_ms=now_ms)
        own.through_ms = now_ms
        return own

    def _update(self, campaign_id: str) -> None:
        own = self._pending.pop(campaign_id)
        if not (campaign := self._campaigns.get(campaign_id)):
            return
        if counts := self._by_segment(Input.CLICKS, own.counts):
            campaign.update(own.through_ms, counts, own.pool_for_ms)
        conversions = self._by_segment(Input.CONVERSIONS, own.conversions)
        values = {
            source: [
                (c.arm_id, c.segment, value)
                for n, value in events
                if (c := self._cells[source][n]).learns
            ]
            for source, events in own.values.items()
        }
        if conversions or values:
            campaign.update_factors(own.through_ms, conversions or None, values)
        campaign.compare_delays(self._window_ms)

    def _by_segment(self, source: Input, counts: _Counts) -> list[SegmentCount]:
        cells = self._cells[source]
        return [
            (cell.arm_id, cell.segment, exposure, outcomes)
            for number, (exposure, outcomes) in counts.items()
            if (cell := cells[number]).learns
        ]
