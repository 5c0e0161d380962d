"""From impressions, to clicks, to conversions: joins and counts them, and has the models learn."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain

import numpy as np

from smcbandit.arrays import Bools, Keys
from smcbandit.checkpoint import format3
from smcbandit.checkpoint.writing import Piece
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.ingest.events import EventBatch
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.stream.ingest.witness import Witness
from smcbandit.stream.join.id_scope import IdScope
from smcbandit.stream.join.id_table import Rows
from smcbandit.stream.join.matches import Matches
from smcbandit.stream.join.window_join import WindowJoin
from smcbandit.stream.memory import LEDGER_ENTRY_BYTES, WAITING_BYTES, Footprint
from smcbandit.stream.outcomes.click_exposure import ClickExposure
from smcbandit.stream.outcomes.conversion_exposure import ConversionExposure
from smcbandit.stream.outcomes.exposure import Exposure
from smcbandit.stream.outcomes.outage_guard import Release
from smcbandit.stream.outcomes.pipeline import OutcomePipeline
from smcbandit.stream.registry.registry import NO_CELL, CampaignRegistry
from smcbandit.stream.updates.scheduler import UpdateScheduler
from smcbandit.stream.values import Holds, JoinStats
from smcbandit.wire.events import MAX_TS_MS
from smcbandit.wire.inputs import Input

# Of event time, between passes over all of a pipeline's cells and ids.
_SWEEP_MS = {Input.CLICKS: 60_000, Input.CONVERSIONS: 3_600_000}


class Funnel:
    """While conversions are off their pipeline takes no clicks, and keeps those that it has."""

    def __init__(
        self,
        snapshot: format3.Snapshot,
        config: TaskConfig,
        registry: CampaignRegistry,
        footprint: Footprint,
        rejections: Rejections,
        witness: Witness | None,
    ) -> None:
        def restore(source: Input) -> format3.Exposure | None:
            return snapshot.outcomes[source].exposure if source in snapshot.outcomes else None

        def pipeline(source: Input, exposure: Exposure) -> OutcomePipeline:
            join = WindowJoin(source, snapshot, config, footprint, rejections)
            stored = snapshot.outcomes.get(source)
            return OutcomePipeline(join, exposure, stored, config.join, registry)

        self._config, self._registry, self._footprint = config, registry, footprint
        self._witness = witness
        self._updates = UpdateScheduler(snapshot, registry, config.join.window)
        self._click_exposure = ClickExposure(
            restore(Input.CLICKS), registry.cells[Input.CLICKS], config.join.window
        )
        self._conversion_exposure = ConversionExposure(
            restore(Input.CONVERSIONS), registry.weigh, config.join.conversion_window
        )
        self._clicks = pipeline(Input.CLICKS, self._click_exposure)
        self._conversions = pipeline(Input.CONVERSIONS, self._conversion_exposure)
        self.id_scope = IdScope(snapshot, config.join)
        self.counted: Counter[Input] = Counter()  # this and the next, since the task began
        self.untracked_clicks = 0
        self._probed: set[str] = set()
        self._swept_ms, self._closed_ms = dict.fromkeys(_SWEEP_MS, 0), 0

        was_on = Input.CONVERSIONS in snapshot.time.inputs
        if self._has_conversions and not was_on:
            self._track(self._clicks.join.matched_trials())
        elif was_on and not self._has_conversions:
            self._accept(self._conversions, self._conversions.give_up())
        for each in self._pipelines:
            self._recount_memory(each)

    @property
    def through_ms(self) -> int:
        """The event time up to which impressions and clicks are released to the models."""
        return self._clicks.through_ms

    @property
    def has_room(self) -> bool:
        """For ids beyond the window."""
        return self._clicks.join.is_under_half_full and self._config.budget.is_ample

    def holds(self, misplaced: Collection[Input]) -> Holds:
        """`misplaced` are the inputs with many keys on the wrong partitions."""
        holds = Holds(
            "clicks_silent" if self._clicks.is_silent else None,
            "conversions_silent" if self._conversions.is_overdue else None,
        )
        if any(not source.trails for source in misplaced):
            holds = holds._replace(clicks="misplaced_keys")
        if Input.CONVERSIONS in misplaced:
            holds = holds._replace(conversions="misplaced_conversions")
        return holds

    def take(self, source: Input, events: EventBatch) -> None:
        """They are decoded, and their times are checked."""
        if not events:
            return
        horizon_ms, knows = self._clicks.join.horizon_ms, partial(self._knows, source)
        self.id_scope.adopt_former_keys(source, events, horizon_ms, knows)
        if source is Input.IMPRESSIONS:
            self._take_impressions(events)
        elif source is Input.CLICKS:
            self._clicks.join.note_arrival(events)
            self._take_clicks(events)
        else:
            self._conversions.join.note_arrival(events)
            self._count(self._conversions, events)

    def advance(self, clicks_ms: int, conversions_ms: int, holds: Holds) -> None:
        """Releases what has fallen due by those times."""
        for pipeline, to_ms, is_misplaced in (
            (self._clicks, clicks_ms, holds.clicks == "misplaced_keys"),
            (self._conversions, conversions_ms, holds.conversions == "misplaced_conversions"),
        ):
            if is_misplaced:
                self._accept(pipeline, pipeline.give_up())
            for release in () if self._is_unused(pipeline) else pipeline.advance(to_ms):
                self._accept(pipeline, release)

    def learn(self, has_time: Callable[[], bool], is_caught_up: bool, holds: Holds) -> None:
        for pipeline in self._pipelines:
            if is_caught_up and pipeline.has_returned:
                self._accept(pipeline, pipeline.settle())
        self._probe()
        self._updates.run(self.through_ms, has_time)
        if not (holds.clicks or self._clicks.is_doubtful):
            self._updates.age(self.through_ms, self._click_exposure.instalments_take_ms, has_time)

    def drain(self, to_ms: int, holds: Holds) -> None:
        """Once the inputs have ended. Exposure that was still to come is dropped, since its
        outcomes are not in them."""
        self.advance(to_ms, to_ms, holds)
        for pipeline in self._pipelines:
            self._accept(pipeline, pipeline.settle())
        self._accept(self._conversions, Release(self._conversion_exposure.flush(to_ms)))
        self._updates.catch_up(10 * MAX_TS_MS)
        for pipeline in self._pipelines:
            pipeline.join.expire(10 * MAX_TS_MS)

    def expire(self, horizon_ms: int, window_start_ms: int) -> None:
        if window_start_ms >= self._closed_ms + _SWEEP_MS[Input.CLICKS]:
            self._closed_ms = window_start_ms
            self._click_exposure.close_windows(window_start_ms)
        shared = 0
        for pipeline in self._pipelines:
            if self._is_unused(pipeline):
                continue
            pipeline.join.expire(horizon_ms)
            if horizon_ms >= self._swept_ms[source := pipeline.source] + _SWEEP_MS[source]:
                self._swept_ms[source] = horizon_ms
                in_use = pipeline.cells_in_use() | self._updates.cells_in_use(source)
                self._registry.release_cells(source, pipeline.join.horizon_ms, keep=in_use)
                self._recount_memory(pipeline)
            shared += LEDGER_ENTRY_BYTES * pipeline.count_entries() + pipeline.join.shared_bytes
        self._footprint.set_shared(shared)

    def behind_ms(self) -> dict[str, int]:
        """How far each model has come, of those that are behind."""
        return self._updates.pending_since_ms()

    def join_stats(self) -> dict[Input, JoinStats]:
        on = (each for each in self._pipelines if each.source in self._config.decoders)
        return {each.source: each.join.stats() for each in on}

    def stored_outcomes(self) -> dict[str, format3.OutcomePipeline]:
        return {each.source: each.stored() for each in self._pipelines}

    def stored_updates(self) -> dict[str, format3.PendingCounts]:
        return self._updates.stored()

    def pieces(self) -> Iterator[Piece]:
        return chain.from_iterable(each.join.pieces() for each in self._pipelines)

    @property
    def _pipelines(self) -> tuple[OutcomePipeline, ...]:
        return self._clicks, self._conversions

    @property
    def _has_conversions(self) -> bool:
        return Input.CONVERSIONS in self._config.decoders

    def _is_unused(self, pipeline: OutcomePipeline) -> bool:
        """Its input is off, and all that it held has expired."""
        is_empty = not (pipeline.join.num_waiting or self._registry.cells[pipeline.source])
        return is_empty and pipeline.source not in self._config.decoders

    def _knows(self, source: Input, keys: Keys) -> Bools:
        """Whether anything that an event of that input could meet is held under each key."""
        clicks, conversions = self._clicks.join, self._conversions.join
        is_known = clicks.knows(keys) | clicks.awaits(keys) | conversions.awaits(keys)
        return is_known | conversions.knows(keys) if source.trails else is_known

    def _take_impressions(self, impressions: EventBatch) -> None:
        new, repeats = self._clicks.join.deduplicate(impressions)
        if new:
            self._count_impressions(new)
        if repeats and self._config.join.has_global_ids:
            self._registry.check_repeats(repeats, self._clicks.join.cells_of(repeats.keys))

    def _count_impressions(self, impressions: EventBatch) -> None:
        cells = self._registry.count_impressions(impressions)
        impressions, cells = impressions[cells != NO_CELL], cells[cells != NO_CELL]
        self.counted[Input.IMPRESSIONS] += len(impressions)
        if self._witness:
            self._witness.impressions(impressions)
        if early := self._clicks.add_trials(Rows(impressions.keys, impressions.ts_ms, cells)):
            self._take_clicks(early)

    def _take_clicks(self, events: EventBatch) -> None:
        clicks = self._count(self._clicks, events)
        if self._has_conversions:
            self._track(Rows(clicks.keys, clicks.outcome_ms, clicks.cells))

    def _count(self, pipeline: OutcomePipeline, outcomes: EventBatch) -> Matches:
        found = self._registry.screen_outcomes(pipeline.source, *pipeline.join.find(outcomes))
        matches = pipeline.match(found)
        self._registry.count_outcomes(pipeline.source, matches)
        self._updates.add_values(pipeline.source, matches, self.through_ms)
        self.counted[pipeline.source] += len(matches.cells)
        if self._witness:
            times = matches.trial_ms, matches.outcome_ms
            self._witness.outcomes(pipeline.source, matches.keys, *times, matches.values)
        return matches

    def _track(self, clicks: Rows) -> None:
        """Makes them the conversions' trials, as far as there is room."""
        join = self._conversions.join
        new = np.flatnonzero(~join.knows(clicks.keys))
        fitting = new[: max(join.room, 0)]
        cells = self._registry.track_clicks(clicks.values[fitting], clicks.times[fitting])
        kept, cells = fitting[cells != NO_CELL], cells[cells != NO_CELL]
        self.untracked_clicks += len(new) - len(kept)
        if early := self._conversions.add_trials(
            Rows(clicks.keys[kept], clicks.times[kept], cells)
        ):
            self._count(self._conversions, early)

    def _accept(self, pipeline: OutcomePipeline, release: Release) -> None:
        if pipeline is self._clicks:
            self._updates.accept_clicks(release, self._click_exposure.instalments_take_ms)
        else:
            self._updates.accept_conversions(release, self.through_ms or pipeline.through_ms)

    def _probe(self) -> None:
        campaigns = self._registry.campaigns
        sellers = self._conversions.probed() & campaigns.keys()
        probed = self._clicks.probed() | {k for k in sellers if campaigns[k].spec.goal != "clicks"}
        before, self._probed = self._probed, probed & campaigns.keys()
        for campaign_id in (before ^ self._probed) & campaigns.keys():
            campaigns[campaign_id].set_probing(campaign_id in self._probed)

    def _recount_memory(self, pipeline: OutcomePipeline) -> None:
        """Between calls, what has expired still counts against the limits."""
        ids, waiting = pipeline.join.recount()
        sizes = self._registry.event_bytes(pipeline.source, ids)
        sizes.update({name: WAITING_BYTES * count for name, count in waiting.items()})
        self._footprint.set_events(pipeline.source, sizes)
