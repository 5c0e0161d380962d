"""One partition's whole pipeline. "One impression's path" in docs/architecture.md follows it."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from itertools import chain, islice

from smcbandit.checkpoint import format3
from smcbandit.checkpoint.writing import Checkpoint, CheckpointWriter
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.funnel import Funnel
from smcbandit.stream.ingest.cursor import Cursor
from smcbandit.stream.ingest.reader import EventReader
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.stream.ingest.witness import Witness
from smcbandit.stream.memory import Footprint
from smcbandit.stream.outcomes.exposure import STRIDE_S
from smcbandit.stream.publish.handover import Reading
from smcbandit.stream.publish.publisher import Publisher
from smcbandit.stream.registry.lifecycle import CampaignLifecycle
from smcbandit.stream.registry.registry import CampaignRegistry
from smcbandit.stream.time.event_time import EventTime
from smcbandit.stream.values import Holds, InputStats, Predecessor, TaskStats, TickOutput
from smcbandit.wire.inputs import Input
from smcbandit.wire.records import Progress, Record, in_slices, unread

_LAST_SECONDS_MS = 2000  # the ledger releases only whole seconds that have passed
_MOST_UNSAVED = 1_000_000  # events; this bounds a checkpoint's pause and memory
# A file's records are read in batches that span about this long, so that inputs keep in step.
_REPLAYED_MS, _FEWEST_REPLAYED, _MOST_REPLAYED = 30_000, 32, 2048


class PartitionTask:
    """Give it records with `consume`, and publish what `tick` returns, about once a second."""

    def __init__(
        self, config: TaskConfig, snapshot: format3.Snapshot, witness: Witness | None = None
    ) -> None:
        """`snapshot` has an offset for each input, or else that input begins at 0."""
        self._config, self._origin = config, snapshot.origin
        self._footprint = footprint = Footprint(config.budget)
        self._rejections = rejections = Rejections(snapshot.rejected)
        self._readers = {k: EventReader(k, config, rejections) for k in config.decoders}
        self._cursors = {k: Cursor(k, snapshot, own) for k, own in self._readers.items()}
        self._time = EventTime(self._cursors, snapshot.time, config, rejections)
        self._registry = registry = CampaignRegistry(snapshot, config, footprint, rejections)
        self._lifecycle = CampaignLifecycle(registry, config)
        self._funnel = Funnel(snapshot, config, registry, footprint, rejections, witness)
        self._readers[Input.IMPRESSIONS].keeps_served = witness is not None
        self._publisher, self._writer = Publisher(config, 1, Predecessor()), CheckpointWriter()
        self._counted_when_saved, self._has_new_spec = 0, False

    @property
    def offsets(self) -> dict[Input, int]:
        """The next to read."""
        return {source: cursor.offset for source, cursor in self._cursors.items()}

    @property
    def memory_bytes(self) -> int:
        return self._footprint.total

    @property
    def needs_checkpoint(self) -> bool:
        """Before the usual time. After a freeze, say, a restart must find the model as it is."""
        unsaved = self._funnel.counted.total() - self._counted_when_saved
        return self._has_new_spec or unsaved >= _MOST_UNSAVED

    def begin_epoch(self, epoch: int, offsets: Mapping[Input, int], found: Predecessor) -> None:
        """After each claim. `offsets` are its own, or the nearest that the log still has."""
        for source, cursor in self._cursors.items():
            cursor.resume_at(offsets[source])
        self._publisher = Publisher(self._config, epoch, found)

    def consume(self, source: Input, records: Sequence[Record]) -> None:
        """Records before the input's offset are passed over."""
        self._has_new_spec |= self._lifecycle.follow_specs()
        cursor = self._cursors[source]
        for some in in_slices(unread(records, cursor.offset)):
            events = self._time.admit(source, cursor.read(some), self._funnel.has_room)
            self._funnel.take(source, events)
            # A backlog is learned as it is read, so that nothing piles up between ticks.
            if self._time.watermark_ms >= self._funnel.through_ms + 1000 * STRIDE_S:
                self._advance(self._time.watermark_ms)
            self._expire()

    def should_pause(self, source: Input) -> bool:
        """An input waits while it is ahead of another that has records left to read."""
        behind = (other for other, cursor in self._cursors.items() if cursor.has_unread)
        return any(self._time.runs_ahead(source, other) for other in behind)

    def tick(
        self,
        wall_ms: int,
        progress: Mapping[Input, Progress],
        has_time: Callable[[], bool] = lambda: True,
        may_publish: bool = True,
    ) -> TickOutput:
        """`progress` is fresh from the broker, or empty if that gave no answer.

        The models are updated while `has_time` says so.
        """
        self._has_new_spec |= self._lifecycle.follow_specs()
        was_caught_up = self._is_caught_up
        for source, cursor in self._cursors.items():
            cursor.look(progress.get(source), wall_ms)
        for source in self._time.look(wall_ms):
            self._funnel.take(source, self._time.release(source))
        self._advance(self._time.learning_time(wall_ms))
        self._funnel.learn(has_time, self._is_caught_up, self._holds)
        self._time.pass_idle_inputs(wall_ms, self._funnel.has_room)
        self._expire()

        through_ms, is_caught_up = self._funnel.through_ms, self._is_caught_up
        self._lifecycle.follow_dates(wall_ms, wall_ms if is_caught_up else through_ms)
        # A backlog was served under other decisions than those published now.
        is_live = is_caught_up and was_caught_up
        self._lifecycle.audit(self._publisher.decisions if is_live else {}, wall_ms)
        self._lifecycle.sweep(through_ms)
        if not may_publish:
            return TickOutput()
        self._registry.shadow_weights.follow()
        self._readers[Input.IMPRESSIONS].keeps_served = bool(self._registry.shadow_weights)
        return self._publish(wall_ms, is_caught_up)

    def resume_at(self, now_ms: int) -> None:
        """For campaigns that were learned from history."""
        for campaign in self._registry.campaigns.values():
            campaign.resume_at(now_ms)

    def republish(self, campaign_id: str | None = None) -> None:
        """Makes a campaign's decision or tombstone due again; by default, those of all."""
        self._publisher.republish(campaign_id)

    def stats(self) -> TaskStats:
        return TaskStats(
            inputs={source: self._input_stats(source) for source in self._cursors},
            is_caught_up=self._is_caught_up,
            latest_event_ms=self._time.latest_ms,
            learned_through_ms=self._funnel.through_ms,
            joins=self._funnel.join_stats(),
            untracked_clicks=self._funnel.untracked_clicks,
            rejected=dict(self._rejections.counts),
            missing_context=dict(self._registry.missing_context.counts),
            holds=self._holds,
            campaigns={name: own.stats() for name, own in self._registry.campaigns.items()},
            published=dict(self._publisher.decisions),
        )

    def checkpoint(self, stored: Container[str] = ()) -> Checkpoint:
        """`stored` names the parts that need not be written again."""
        self._counted_when_saved, self._has_new_spec = self._funnel.counted.total(), False
        cursors = self._cursors.items()
        head = format3.Snapshot(
            origin=self._origin,
            offsets={source: cursor.offset for source, cursor in cursors},
            lost={source: cursor.lost for source, cursor in cursors},
            misplacement={source: cursor.stored_misplacement() for source, cursor in cursors},
            time=self._time.stored(),
            id_scope=self._funnel.id_scope.stored(),
            outcomes=self._funnel.stored_outcomes(),
            cells=self._registry.stored_cells(),
            updates=self._funnel.stored_updates(),
            rejected=self._rejections.counts,
            memory_bytes=self.memory_bytes,
        )
        pieces = chain(self._registry.pieces(), self._funnel.pieces())
        return self._writer.write(head, pieces, stored)

    # For inputs that come to an end, such as files. Their own time stands for the wall clock.

    def replay(self, streams: Mapping[Input, Iterator[Record]]) -> None:
        """Always reads the input that is behind, as a worker does on a backlog."""
        sizes = dict.fromkeys(streams, _FEWEST_REPLAYED)  # of those that have more
        while sizes:
            source, before_ms = min(sizes, key=self._time.time_of), self._funnel.through_ms
            if records := list(islice(streams[source], size := sizes[source])):
                from_ms = self._time.time_of(source)
                self.consume(source, records)
                fitting = size * _REPLAYED_MS // max(self._time.time_of(source) - from_ms, 1)
                sizes[source] = min(max(fitting, _FEWEST_REPLAYED), 2 * size, _MOST_REPLAYED)
            else:
                self._end(source)
                del sizes[source]
            if (now_ms := self._funnel.through_ms) > before_ms:
                self._lifecycle.follow_dates(now_ms, now_ms)

    def finish(self, not_before_ms: int = 0) -> TickOutput:
        """Returns what a worker would have published just after the last event."""
        self._lifecycle.follow_specs()
        self._drain(not_before_ms)
        self._lifecycle.follow_dates(now_ms := self._time.latest_ms, now_ms)
        self._lifecycle.audit({}, now_ms)
        self.republish()
        return self._publish(now_ms, is_caught_up=True)

    def export(self) -> dict[str, format3.Campaign]:
        """Its campaigns, under the specs that they have, once they have learned all they can."""
        self._drain(not_before_ms=0)
        return {name: campaign.stored() for name, campaign in self._registry.campaigns.items()}

    @property
    def _is_caught_up(self) -> bool:
        return all(own.is_caught_up or own.is_absent for own in self._cursors.values())

    @property
    def _holds(self) -> Holds:
        return self._funnel.holds([k for k, own in self._cursors.items() if own.has_many_misplaced])

    def _input_stats(self, source: Input) -> InputStats:
        cursor, tally = self._cursors[source], self._readers[source].tally
        return InputStats(
            cursor.offset,
            cursor.lag,
            cursor.lost,
            self._funnel.counted[source],
            self._time.gap_in(source),
            tally.passed_over,
            tally.unreadable.total(),
        )

    def _advance(self, to_ms: int) -> None:
        self._funnel.advance(to_ms, self._time.trailing_time(Input.CONVERSIONS, to_ms), self._holds)

    def _publish(self, wall_ms: int, is_caught_up: bool) -> TickOutput:
        # Events in quarantine are as good as unread, and an earlier owner may have counted them.
        cursors = self._cursors.values()
        is_clear = not (self._time.has_suspects or any(own.is_absent for own in cursors))
        is_past_claim = is_clear and all(own.is_past_claim for own in cursors)
        reading = Reading(self._funnel.through_ms, is_clear and is_caught_up, is_past_claim)
        drafts = {name: own.stats().draft for name, own in self._registry.campaigns.items()}
        behind_ms = self._funnel.behind_ms()
        return TickOutput(
            self._publisher.due(drafts, behind_ms, reading, self._holds, wall_ms),
            self._publisher.tombstones(drafts, wall_ms),
            self._rejections.take_samples(),
            [*self._lifecycle.take_notices(), *self._registry.take_notices()],
            self._registry.missing_context.take_notices(wall_ms),
            [remark for reader in self._readers.values() for remark in reader.take_remarks()],
        )

    def _end(self, source: Input) -> None:
        self._funnel.take(source, self._time.release(source))
        self._time.end(source)

    def _drain(self, not_before_ms: int) -> None:
        """The models learn as far as the last event, as a worker's had then."""
        for source in self._cursors:
            self._end(source)
        self._funnel.drain(max(self._time.latest_ms + _LAST_SECONDS_MS, not_before_ms), self._holds)

    def _expire(self) -> None:
        horizon_ms = self._time.advance_horizon(self._funnel.has_room)
        self._funnel.expire(horizon_ms, self._time.window_start_ms)
