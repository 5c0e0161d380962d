"""Holds a partition's campaigns, discovers new ones from impressions, and counts their events."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from smcbandit.arrays import Floats, Int32s, Ints
from smcbandit.bandit.outcomes.factors import Factor, StageCount
from smcbandit.checkpoint import format3
from smcbandit.checkpoint.writing import Piece
from smcbandit.serving.features import Encoder
from smcbandit.stream.campaigns.arms import ArmKey, RecentRate
from smcbandit.stream.campaigns.campaign import VALUE_FACTORS, Campaign
from smcbandit.stream.campaigns.lift import Part
from smcbandit.stream.campaigns.maturity import Passage
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.ingest.events import Event, EventBatch, campaign_hash
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.stream.join.matches import Matches
from smcbandit.stream.memory import ID_BYTES, OUT_OF_MEMORY, Footprint, cell_bytes
from smcbandit.stream.registry.capacity import Capacity
from smcbandit.stream.registry.cells import Cell, CellKey, Cells
from smcbandit.stream.registry.grouping import first_alike, first_of_kind
from smcbandit.stream.registry.missing_context import WHOLE_CONTEXT, MissingContext
from smcbandit.stream.registry.segments import admit_levels, segment_of
from smcbandit.stream.registry.shadow_weights import ShadowWeights
from smcbandit.wire.events import BAD_VALUE, VALUE_RULE
from smcbandit.wire.inputs import OUTCOME_KINDS, Input
from smcbandit.wire.rejections import Reason, Refusal
from smcbandit.wire.spec import Spec

NO_CELL = -1
_CELL_MARGINS = {Input.CLICKS: 2, Input.CONVERSIONS: 8}  # times a campaign's cells, to be kept free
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
        self._cells = {k: Cells(snapshot.cells.get(k, format3.Cells())) for k in OUTCOME_KINDS}
        self._capacity = Capacity(config.limits, footprint)
        self._config, self._footprint, self._rejections = config, footprint, rejections
        self.campaigns: Mapping[str, Campaign] = self._campaigns
        # By outcome, the cells of its trials.
        self.cells: dict[Input, Mapping[int, Cell]] = {
            k: v.by_number for k, v in self._cells.items()
        }
        self.missing_context = MissingContext()
        self.shadow_weights = ShadowWeights(self._campaigns)
        self._shared_id: str | None = None
        for campaign_id, campaign in self._campaigns.items():
            self._capacity.measure(campaign_id, campaign)

    def count_impressions(self, impressions: EventBatch) -> Int32s:
        """Returns each one's cell, or NO_CELL if it is rejected."""
        firsts = first_alike(impressions, self._campaigns, self._config.catalogue.deleted_ms)
        weights: list[float | None] = [None] * len(firsts)
        if self.shadow_weights:
            weights = self.shadow_weights.weigh(impressions)
            firsts = first_of_kind(zip(firsts.tolist(), weights, strict=True), len(firsts))
        sizes, latest_ms = np.bincount(firsts), np.zeros(len(firsts), np.int64)
        np.maximum.at(latest_ms, firsts, impressions.ts_ms)
        leaders = np.flatnonzero(sizes)
        groups = impressions[leaders], sizes[leaders].tolist(), latest_ms[leaders].tolist()
        counted = map(self._count, *groups, map(weights.__getitem__, leaders.tolist()))
        results = dict(zip(leaders.tolist(), counted, strict=True))
        cells = np.zeros(len(firsts), np.int32)
        cells[leaders] = [own if isinstance(own, int) else NO_CELL for own in results.values()]
        cells = cells[firsts]
        for event, row in zip(impressions[cells < 0], firsts[cells < 0].tolist(), strict=True):
            if isinstance(refusal := results[row], Refusal):
                self._rejections.add_events(Input.IMPRESSIONS, [event], *refusal)
        return cells

    def check_repeats(self, impressions: EventBatch, first_cells: Sequence[int]) -> None:
        """Under global ids, a repeat in another campaign is not the harmless kind."""
        for code, number in zip(impressions.codes.tolist(), first_cells, strict=True):
            own, first = impressions.labels[code].campaign_id, self.cells[Input.CLICKS].get(number)
            if first and first.campaign_id not in ("", own):
                self._shared_id = (
                    f"campaigns {first.campaign_id!r} and {own!r} share an impression id, so with "
                    'join.ids = "global" their totals are wrong; see docs/global-ids.md'
                )

    def take_notices(self) -> list[str]:
        notice, self._shared_id = self._shared_id, None
        return [notice] if notice else []

    def screen_outcomes(self, source: Input, outcomes: EventBatch, cells: Int32s) -> EventBatch:
        """By the campaigns of their trials, which are in `cells`."""
        fits = np.ones(len(outcomes), bool)
        rows = zip(cells.tolist(), outcomes.codes.tolist(), outcomes.values.tolist(), strict=True)
        for row, (number, code, value) in enumerate(rows):
            own, named = self.cells[source][number].campaign_id, outcomes.labels[code].campaign_id
            # Under global ids it would be found only if the two shared a partition.
            if own and named and own != named:
                refusal = OUTCOME_KINDS[source].orphan, f"that impression is of campaign {own!r}"
            elif value != BAD_VALUE:
                continue
            elif own in self._campaigns and self._campaigns[own].spec.goal == "value":
                refusal = Reason.BAD_VALUE, f"`value` must be {VALUE_RULE}"
            else:
                outcomes.values[row] = None
                continue
            fits[row] = False
            self._rejections.add_events(source, outcomes[np.array([row])], *refusal)
        return outcomes[fits]

    def count_outcomes(self, source: Input, matches: Matches) -> None:
        cells, more = self.cells[source], (matches.values.tolist(), matches.ordinals.tolist())
        for (number, trial_ms, own_ms), value, ordinal in zip(matches.times(), *more, strict=True):
            campaign_id, arm_id, _, _, in_holdout, _, weight = cells[number]
            if not (campaign := self._campaigns.get(campaign_id)):
                continue
            if source is Input.CLICKS:
                campaign.count_click(arm_id, own_ms - trial_ms, value, Part(in_holdout, weight))
            else:
                campaign.count_conversion(arm_id, ordinal, value, Part(in_holdout, weight))
            if value is not None:
                self._open_factor(campaign_id, campaign, VALUE_FACTORS[source])
            self._footprint.add_events(source, campaign_id, ID_BYTES)

    def track_clicks(self, cells: Int32s, ts_ms: Ints) -> Int32s:
        """From their impressions' cells. Returns their own, or NO_CELL where there is no room."""
        own = np.full(len(cells), NO_CELL, np.int32)
        for row, (number, click_ms) in enumerate(zip(cells.tolist(), ts_ms.tolist(), strict=True)):
            cell = self.cells[Input.CLICKS][number]._replace(wait_ms=0)
            if self._footprint.allows_lasting(Input.CLICKS, cell.campaign_id, ID_BYTES):
                if self._is_tight(Input.CONVERSIONS, cell):
                    cell = cell._replace(segment=())
                own[row] = self._use(Input.CONVERSIONS, cell, 1, click_ms)
        return own

    def weigh(self, now_ms: int, ages_ms: Ints, passages: Sequence[Passage]) -> Floats:
        """Shows them to their campaigns. Those that are not to be learned from weigh nothing."""
        counts: dict[str, dict[int, StageCount]] = defaultdict(dict)  # by campaign, and row
        weights = np.zeros((len(passages), 2))
        for row, (number, stage, clicks, conversions) in enumerate(passages):
            campaign_id, arm_id, _, learns, in_holdout, *_ = self.cells[Input.CONVERSIONS][number]
            if campaign := self._campaigns.get(campaign_id):
                if in_holdout is not None:
                    campaign.note_passage(arm_id, in_holdout, stage, clicks)
                if learns and campaign.is_learning:
                    counts[campaign_id][row] = arm_id, stage, clicks, conversions
        for campaign_id, own in counts.items():
            self._open_factor(campaign_id, campaign := self._campaigns[campaign_id], "conversions")
            weights[list(own)] = campaign.weigh(now_ms, ages_ms, list(own.values()))
        return weights

    def recent_rate(self, source: Input, arm: ArmKey) -> RecentRate:
        return self._campaigns[arm[0]].recent_rate(source, arm[1])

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
        for cells in self._cells.values():
            cells.orphan(campaign_id)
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
        for cells in self._cells.values():
            if forgotten.arms:
                cells.retag(campaign_id, forgotten.arms, learns=False)
            if forgotten.comparison:
                cells.retag(campaign_id, in_holdout=None, weight=None)

    def forget_unseen(self, campaign_id: str, now_ms: int) -> bool:
        """Of a campaign's idle arms and discovered levels. Returns whether any arm went."""
        campaign = self._campaigns[campaign_id]
        arms = campaign.forget_unseen(now_ms, self._config.idle_ms)
        for cells in self._cells.values() if arms else ():
            cells.orphan(campaign_id, arms)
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

    def disown_pending(self, source: Input) -> None:
        """No model is to learn from that outcome's trials so far, or from what answers them."""
        for campaign_id in self._campaigns:
            self._cells[source].retag(campaign_id, learns=False)

    def release_cells(self, source: Input, unused_since_ms: int, keep: set[int]) -> None:
        self._cells[source].release(unused_since_ms, keep)

    def event_bytes(self, source: Input, ids_by_cell: Counter[int]) -> Counter[str]:
        """What each campaign's cells and ids take."""
        sizes: Counter[str] = Counter()
        for number, (campaign_id, _, segment, *_) in self.cells[source].items():
            sizes[campaign_id] += ID_BYTES * ids_by_cell[number] + cell_bytes(len(segment))
        return sizes

    def stored_cells(self) -> dict[str, format3.Cells]:
        return {source: own.stored() for source, own in self._cells.items()}

    def pieces(self) -> Iterator[Piece]:
        def contents(campaign_id: str) -> format3.Part:
            return format3.Part(campaigns={campaign_id: self._campaigns[campaign_id].stored()})

        for campaign_id, campaign in self._campaigns.items():
            size = campaign.model_bytes + _STORED_BESIDE_THE_MODEL
            yield Piece((campaign, campaign.revision), size, partial(contents, campaign_id))

    def _seed_of(self, campaign_id: str) -> int:
        return campaign_hash(campaign_id) ^ self._config.seed

    def _count(
        self, impression: Event, count: int, last_ms: int, weight: float | None
    ) -> int | Refusal:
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
        segment = segment_of(campaign, impression, count, missing := self.missing_context)
        learns, part = campaign.count_impressions(
            arm_id, count, last_ms, impression.holdout, weight
        )
        tags = learns, part.in_holdout, campaign.wait_ms, part.weight
        if segment and self._is_tight(Input.CLICKS, (campaign_id, arm_id, segment, *tags)):
            missing.add(campaign_id, WHOLE_CONTEXT, "no_room", count)
            segment = ()
        elif segment:
            segment = admit_levels(campaign_id, campaign, segment, count, self._capacity, missing)
        return self._use(Input.CLICKS, (campaign_id, arm_id, segment, *tags), count, last_ms)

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

    def _is_tight(self, source: Input, cell: CellKey) -> bool:
        """Contexts give way long before events would have to. The busiest have a cell already."""
        cells = self._cells[source]
        size = _CELL_MARGINS[source] * cells.count_of(cell[0]) * cell_bytes(num_features=4)
        return size >= self._footprint.budget.free and cell not in cells

    def _use(self, source: Input, cell: CellKey, count: int, last_ms: int) -> int:
        """Returns its number, once that many ids are charged to its campaign."""
        before = len(self.cells[source])
        number = self._cells[source].use(cell, last_ms)
        size = cell_bytes(len(cell[2])) if len(self.cells[source]) > before else 0
        self._footprint.add_events(source, cell[0], count * ID_BYTES + size)
        return number

    def _open_factor(self, campaign_id: str, campaign: Campaign, name: Factor) -> None:
        """One that its goal does not need is opened only if it fits."""
        if campaign.has_factor(name):
            return
        if self._capacity.fits_factor(campaign_id, campaign, name):
            campaign.open_factor(name, self._seed_of(campaign_id))
            self._capacity.measure(campaign_id, campaign)
