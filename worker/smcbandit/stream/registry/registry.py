"""Holds a partition's campaigns, discovers new ones from impressions, and counts their events."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from smcbandit.arrays import Int32s, Ints
from smcbandit.checkpoint import format3
from smcbandit.checkpoint.writing import Piece
from smcbandit.serving.features import Encoder, Segment
from smcbandit.stream.campaigns.arms import ArmKey, RecentRate
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.ingest.events import Event, EventBatch, campaign_hash
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.stream.memory import ID_BYTES, OUT_OF_MEMORY, Footprint, cell_bytes
from smcbandit.stream.registry.capacity import Capacity
from smcbandit.stream.registry.cells import Cell, Cells
from smcbandit.stream.registry.grouping import first_alike
from smcbandit.stream.registry.missing_context import WHOLE_CONTEXT, MissingContext
from smcbandit.wire.events import NOT_A_MAP
from smcbandit.wire.inputs import Input
from smcbandit.wire.rejections import Reason, Refusal
from smcbandit.wire.spec import Spec

NO_CELL = -1
_STORED_BESIDE_THE_MODEL = 10_000  # bytes


class CampaignRegistry:
    def __init__(
        self,
        snapshot: format3.Snapshot,
        config: TaskConfig,
        footprint: Footprint,
        rejections: Rejections,
    ) -> None:
        self._campaigns = {name: Campaign.restore(own) for name, own in snapshot.campaigns.items()}
        self._cells, self._capacity = Cells(snapshot.cells), Capacity(config.limits, footprint)
        self._config, self._footprint, self._rejections = config, footprint, rejections
        self.campaigns: Mapping[str, Campaign] = self._campaigns
        self.cells: Mapping[int, Cell] = self._cells.by_number
        self.missing_context = MissingContext()
        for campaign_id, campaign in self._campaigns.items():
            self._capacity.measure(campaign_id, campaign)

    def count_impressions(self, impressions: EventBatch) -> Int32s:
        """Returns each one's cell, or NO_CELL if it is rejected."""
        firsts = first_alike(impressions, self._campaigns, self._config.catalogue.deleted_ms)
        sizes, latest_ms = np.bincount(firsts), np.zeros(len(firsts), np.int64)
        np.maximum.at(latest_ms, firsts, impressions.ts_ms)
        leaders = np.flatnonzero(sizes)
        groups = impressions[leaders], sizes[leaders].tolist(), latest_ms[leaders].tolist()
        results = dict(zip(leaders.tolist(), map(self._count, *groups), strict=True))
        cells = np.zeros(len(firsts), np.int32)
        cells[leaders] = [own if isinstance(own, int) else NO_CELL for own in results.values()]
        cells = cells[firsts]
        for event, row in zip(impressions[cells < 0], firsts[cells < 0].tolist(), strict=True):
            if isinstance(refusal := results[row], Refusal):
                self._rejections.add_events(Input.IMPRESSIONS, [event], *refusal)
        return cells

    def count_clicks(self, cells: Int32s, delays_ms: Ints) -> None:
        for number, delay_ms in zip(cells.tolist(), delays_ms.tolist(), strict=True):
            if campaign := self._campaigns.get((cell := self.cells[number]).campaign_id):
                campaign.count_click(cell.arm_id, delay_ms, cell.in_holdout)
                self._footprint.add_events(cell.campaign_id, ID_BYTES)

    def recent_rate(self, arm: ArmKey) -> RecentRate:
        return self._campaigns[arm[0]].recent_rate(arm[1])

    def open(self, campaign_id: str, *arm_ids: str) -> Refusal | None:
        """With its spec's arms, if there is room for those and for `arm_ids` too."""
        catalogue = self._config.catalogue
        spec, error, _ = catalogue.resolve(campaign_id)
        size = len({*arm_ids, *spec.arm_ids}), Encoder.of(spec.features).num_columns
        if refusal := self._capacity.check(campaign_id, spec, *size):
            return refusal
        seed, deleted_ms = self._seed_of(campaign_id), catalogue.deleted_ms.get(campaign_id, 0)
        self._campaigns[campaign_id] = campaign = Campaign.open(spec, seed, deleted_ms)
        campaign.set_spec_error(error)
        self._capacity.measure(campaign_id, campaign)
        return None

    def remove(self, campaign_id: str) -> None:
        del self._campaigns[campaign_id]
        self._cells.orphan(campaign_id)
        self._capacity.measure(campaign_id, None)

    def respecify(self, campaign_id: str, spec: Spec) -> None:
        """Raises ValueError, and changes nothing, if the spec does not fit the campaign."""
        campaign = self._campaigns[campaign_id]
        # Stopping a campaign must work even past a limit that has since been lowered.
        if replace(spec, controls=campaign.spec.controls) != campaign.spec:
            columns = max(campaign.encoder.num_columns, Encoder.of(spec.features).num_columns)
            num_arms = len({*campaign.arm_ids, *spec.arm_ids})
            if refusal := self._capacity.check(campaign_id, spec, num_arms, columns):
                raise ValueError(refusal.detail)
        forgotten = campaign.follow_spec(spec, self._seed_of(campaign_id))
        self._capacity.measure(campaign_id, campaign)
        if forgotten.arms:
            self._cells.retag(campaign_id, forgotten.arms, learns=False)
        if forgotten.comparison:
            self._cells.retag(campaign_id, in_holdout=None)

    def forget_unseen(self, campaign_id: str, now_ms: int) -> bool:
        """Of a campaign's idle arms and discovered levels. Returns whether any arm went."""
        campaign = self._campaigns[campaign_id]
        arms = campaign.forget_unseen(now_ms, self._config.limits.idle_time)
        if arms:
            self._cells.orphan(campaign_id, arms)
        self._capacity.measure(campaign_id, campaign)
        return bool(arms)

    def make_room_for_levels(self, campaign_id: str) -> None:
        """Where a feature can take no more levels, its rarest give way."""
        campaign = self._campaigns[campaign_id]
        for feature in sorted(campaign.encoder.discovering):
            is_full = self._capacity.check_level(campaign_id, campaign, feature)
            if is_full and campaign.is_learning and campaign.encoder.levels[feature]:
                campaign.forget_rarest_levels(feature)
                self._capacity.measure(campaign_id, campaign)

    def disown_pending(self) -> None:
        """No model is to learn from the impressions so far, or from their clicks."""
        for campaign_id in self._campaigns:
            self._cells.retag(campaign_id, learns=False)

    def release_cells(self, unused_since_ms: int, keep: set[int]) -> None:
        self._cells.release(unused_since_ms, keep)

    def event_bytes(self, ids_by_cell: Counter[int]) -> Counter[str]:
        """What each campaign's cells and ids take."""
        sizes: Counter[str] = Counter()
        for number, (campaign_id, _, segment, *_) in self.cells.items():
            sizes[campaign_id] += ID_BYTES * ids_by_cell[number] + cell_bytes(len(segment))
        return sizes

    def stored_cells(self) -> format3.Cells:
        return self._cells.stored()

    def pieces(self) -> Iterator[Piece]:
        def contents(campaign_id: str) -> format3.Part:
            return format3.Part(campaigns={campaign_id: self._campaigns[campaign_id].stored()})

        for campaign_id, campaign in self._campaigns.items():
            size = campaign.model_bytes + _STORED_BESIDE_THE_MODEL
            yield Piece((campaign, campaign.revision), size, partial(contents, campaign_id))

    def _seed_of(self, campaign_id: str) -> int:
        return campaign_hash(campaign_id) ^ self._config.seed

    def _count(self, impression: Event, count: int, last_ms: int) -> int | Refusal:
        """Counts that many impressions like this one. A refusal changes nothing."""
        campaign_id, arm_id, size = impression.campaign_id, impression.arm_id, count * ID_BYTES
        if not self._footprint.allows(campaign_id, size):
            return OUT_OF_MEMORY
        if impression.ts_ms < self._config.catalogue.deleted_ms.get(campaign_id, 0):
            return Refusal(Reason.DELETED_CAMPAIGN, "it is from before the campaign was deleted")
        campaign = self._campaigns.get(campaign_id)
        if campaign is None or arm_id not in campaign.arm_ids:
            if refusal := self._discover(campaign_id, arm_id):
                return refusal
            campaign = self._campaigns[campaign_id]
        num_cells = self._cells.count_of(campaign_id)
        segment = self._segment(campaign, impression, count)
        learns, in_holdout = campaign.count_impressions(arm_id, count, last_ms, impression.holdout)
        tags = learns, in_holdout, campaign.wait_ms
        # Contexts give way long before impressions would have to. The busiest have a cell already.
        is_tight = 2 * num_cells * cell_bytes(num_features=4) >= self._footprint.budget.free
        if segment and is_tight and (campaign_id, arm_id, segment, *tags) not in self._cells:
            self.missing_context.add(campaign_id, WHOLE_CONTEXT, "no_room", count)
            segment = ()
        elif segment:
            segment = self._add_levels(campaign_id, campaign, segment, count)
            if campaign.encoder.numerics:
                campaign.learn_scales(segment, count)
        cell = campaign_id, arm_id, segment, *tags
        number = self._cells.use(cell, last_ms)
        is_new = self._cells.count_of(campaign_id) > num_cells
        self._footprint.add_events(campaign_id, size + cell_bytes(len(segment)) if is_new else size)
        return number

    def _discover(self, campaign_id: str, arm_id: str) -> Refusal | None:
        if campaign := self._campaigns.get(campaign_id):
            size = len(campaign.arm_ids) + 1, campaign.encoder.num_columns
            refusal = self._capacity.check(campaign_id, campaign.spec, *size)
        else:
            refusal = self.open(campaign_id, arm_id)
        if not refusal and arm_id not in (campaign := self._campaigns[campaign_id]).arm_ids:
            campaign.add_arm(arm_id)
            self._capacity.measure(campaign_id, campaign)
        return refusal

    def _segment(self, campaign: Campaign, impression: Event, count: int) -> Segment:
        encoder, context = campaign.encoder, impression.context or {}
        if not ((context or encoder.times) and campaign.is_learning):
            return ()
        if context == NOT_A_MAP and campaign.spec.features:
            self.missing_context.add(impression.campaign_id, WHOLE_CONTEXT, "wrong_type", count)
        try:
            return encoder.segment(context, impression.ts_ms)
        except ValueError:
            for name in encoder.unusable(context):
                self.missing_context.add(impression.campaign_id, name, "wrong_type", count)
            return encoder.known_segment(context, impression.ts_ms)

    def _add_levels(
        self, campaign_id: str, campaign: Campaign, segment: Segment, count: int
    ) -> Segment:
        """Returns the segment without the levels that cannot be added."""
        for name, level in [(k, str(v)) for k, v in segment if campaign.encoder.is_new_level(k, v)]:
            if cause := self._capacity.check_level(campaign_id, campaign, name, level):
                self.missing_context.add(campaign_id, name, cause, count)
                segment = tuple(value for value in segment if value[0] != name)
            else:
                campaign.add_level(name, level)
                self._capacity.measure(campaign_id, campaign)
        return segment
