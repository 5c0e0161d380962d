"""The router's loop. It keeps no state but the group's offsets, and commits only what is safe.

Beside each offset it commits the time of the next event there. No router sends an event more than
half the lateness past the earliest such time, so nothing that a slow or dead one holds turns late.
"""

import logging
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec import Struct

from smcbandit.service.config.settings import Settings
from smcbandit.service.ports import Outputs
from smcbandit.service.rejection_log import RejectionLog
from smcbandit.service.routing.bookmarks import Bookmarks
from smcbandit.service.routing.lane import Lane, Parcel
from smcbandit.service.timing import Clock, Throttle, has_passed
from smcbandit.stream.ingest.events import EventBatch, flatten_context
from smcbandit.stream.ingest.reader import EventReader
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.transport.connection import BrokerError
from smcbandit.transport.offsets import LeaderlessError
from smcbandit.transport.sources import Commit, SourcePartition, SourceReader
from smcbandit.wire.batching import RECORD_BYTES, EncodedEvent, batches, encode_within, record_of
from smcbandit.wire.codec import encode
from smcbandit.wire.events import MAX_TS_MS, Impression
from smcbandit.wire.inputs import INPUT_KINDS, Input
from smcbandit.wire.records import Record, in_slices, unread
from smcbandit.wire.rejections import Reason

_POLL_MS, _READING_MS = 50, 200
_pack = msgspec.msgpack.Encoder().encode  # so that a usual event costs no Python call

log = logging.getLogger(__name__)


class Note(Struct):
    time_ms: int
    from_ms: int  # where the group began, which is where a partition that is new to it begins


class RouterReport(NamedTuple):
    alive_ms: int
    not_ready: str | None = "starting"
    routed: Mapping[Input, int] = {}
    rejected: Mapping[str, int] = {}
    lag: Mapping[SourcePartition, int] = {}
    lost_records: int = 0
    passed_over: Mapping[Input, int] = {}
    unreadable: Mapping[Input, int] = {}


class Router:
    def __init__(
        self,
        settings: Settings,
        num_partitions: int,
        sources: SourceReader,
        outputs: Outputs,
        clock: Clock,
    ) -> None:
        self.report = RouterReport(clock(), routed=dict.fromkeys(settings.inputs, 0))
        self._settings, self._clock = settings, clock
        self._sources, self._outputs, self._num_partitions = sources, outputs, num_partitions
        self._topics, self._targets = settings.input_topics, settings.for_worker().input_topics
        self._pacing_topics = {topic for source, topic in self._topics.items() if not source.trails}
        self._rejection_log = RejectionLog(settings, outputs)
        self._rejections, self._warnings = Rejections(), Throttle(4)
        config = settings.task_config(0, 1)
        self._readers = {k: EventReader(k, config, self._rejections) for k in self._targets}
        self._readers[Input.IMPRESSIONS].keeps_served = True  # any campaign may be in shadow
        self._lanes: dict[SourcePartition, Lane] = {}
        self._assigned: set[SourcePartition] = set()
        self._must_rewind = False
        self._committed: dict[SourcePartition, Commit] = {}
        self._from_ms = settings.start_time(clock())
        self._routed = Counter(self.report.routed)
        self._lost_records = 0
        self._ends: dict[SourcePartition, int] = {}  # as last heard
        self._leaderless: list[SourcePartition] = []
        self._topic_ids: dict[str, str] = {}
        self._bookmarks = Bookmarks(
            outputs, settings.state.topic, num_partitions, settings.router_group
        )
        self._bookmarked: dict[SourcePartition, Commit] = {}
        self._bookmarked_ms = 0

    def run_once(self) -> None:
        """Outlasts trouble with the broker."""
        lag: dict[SourcePartition, int] = {}
        try:
            self._read()
            if self._sources.settled and not self._must_rewind:
                lag = self._route()
            problem = str(LeaderlessError(self._leaderless)) if self._leaderless else None
            if waiting := self._sources.problem:
                problem = self._warn("waiting", waiting)
            problem = problem if self._sources.settled else "joining the routers' group"
        except BrokerError as error:
            self._must_rewind = True
            problem = self._warn("broker", f"Kafka at {self._settings.bootstrap}: {error}")
        self._report(problem, lag)

    def stop(self) -> None:
        with suppress(BrokerError):  # the last copy serves, with a few more repeats
            self._bookmark(self._sources.commits())

    def _warn(self, kind: str, problem: str) -> str:
        if self._warnings.allows(kind, self._clock()):
            log.warning("%s; the router tries again", problem)
        return problem

    def _report(self, problem: str | None, lag: Mapping[SourcePartition, int]) -> None:
        for remark in (own for reader in self._readers.values() for own in reader.take_remarks()):
            log.warning("%s", remark)
        self.report = RouterReport(
            self._clock(),
            problem,
            dict(self._routed),
            dict(self._rejections.counts),
            lag,
            self._lost_records,
            {source: own.tally.passed_over for source, own in self._readers.items()},
            {source: own.tally.unreadable.total() for source, own in self._readers.items()},
        )

    def _read(self) -> None:
        started_ms = self._clock()
        while polled := self._sources.poll(_POLL_MS):
            for part, records in polled.items() if not self._must_rewind else ():
                self._unpack(part, records)
            if self._must_rewind or not 0 <= self._clock() - started_ms < _READING_MS:
                break
        if (assigned := self._sources.new_assignment()) is not None:
            self._assigned, self._must_rewind = assigned, True
        if self._must_rewind and self._sources.settled:
            self._rewind()

    def _rewind(self) -> None:
        """To what is committed. Whatever goes twice, the workers know by its id."""
        commits, self._topic_ids = self._sources.commits(), self._sources.topic_ids()
        if not self._assigned <= commits.keys():
            self._bookmarked = self._bookmarks.load(self._topic_ids)
        notes = filter(None, map(_note_of, (self._bookmarked | commits).values()))
        self._from_ms = min((note.from_ms for note in notes), default=self._from_ms)
        if self._from_ms == MAX_TS_MS:  # "the end" must mean one moment, also to a later partition
            self._from_ms = self._clock()
        self._lanes, self._committed = {}, {}
        for part in self._assigned:
            self._sources.set_paused(part, True)
        self._must_rewind = False
        log.info("routing %d partitions", len(self._assigned))

    def _open_lane(self, part: SourcePartition, commit: Commit | None) -> None:
        wanted = commit.offset if commit else self._sources.offset_at(part, self._from_ms)
        if gap := abs((offset := self._sources.seek(part, wanted)) - wanted):
            self._lost_records += gap
            log.error("%s/%d has lost offset %d: a gap of %d", *part, wanted, gap)
        note = commit and _note_of(commit)
        self._lanes[part] = Lane(offset, note.time_ms if note else 0)

    def _unpack(self, part: SourcePartition, polled: Sequence[Record]) -> None:
        lane, now_ms = self._lanes[part], self._clock()
        sources = [source for source, topic in self._topics.items() if topic == part[0]]
        for records in in_slices(unread(polled, lane.next_offset)):
            parcels = {record.offset: Parcel(record.offset, 0, [], 0) for record in records}
            for source in sources:
                events = self._readers[source].read(records, lane.last_read_ms or now_ms)
                self._wrap(source, events, parcels, now_ms)
            lane.add(list(parcels.values()))
        self._sources.set_paused(part, lane.is_full)
        self._rejection_log.add(part[1], self._rejections.take_samples(), now_ms)

    def _wrap(
        self, source: Input, events: EventBatch, parcels: Mapping[int, Parcel], now_ms: int
    ) -> None:
        """Puts each event, encoded for the workers, in its record's parcel."""
        target, outcome = self._targets[source], INPUT_KINDS[source].message
        rows = zip(*(column.tolist() for column in events.columns()), strict=True)
        for _, ts_ms, offset, code, own_id, context, worth, conversion_id, served in rows:
            if context:
                flatten_context(context)
            campaign_id, arm_id, holdout = events.labels[code]
            propensity, *more = served or (None,)  # the user's id goes on as its hash
            event = (
                Impression(
                    own_id, campaign_id, arm_id, ts_ms, context, propensity, None, holdout, *more
                )
                if arm_id
                else outcome(
                    own_id, campaign_id or None, ts_ms, worth, *filter(None, [conversion_id])
                )
            )
            if len(value := _pack(event)) > RECORD_BYTES:
                value = encode_within(event, "msgpack", RECORD_BYTES)
            if len(value) > RECORD_BYTES:
                detail = f"impression {own_id!r} of campaign {campaign_id!r} is too large to route"
                self._rejections.add(Reason.RECORD_TOO_LARGE, detail, source, offset)
                continue
            parcel = parcels[offset]
            parcel.events.append(EncodedEvent(target, campaign_id.encode(), value))
            parcel.size += len(value)
            if not 0 < parcel.ts_ms < ts_ms:
                # A time that has not come yet must not keep a partition waiting for it.
                parcel.ts_ms = ts_ms if ts_ms < now_ms else now_ms

    def _route(self) -> dict[SourcePartition, int]:
        """Returns each lane's lag."""
        commits, ends = self._sources.commits(), self._look()
        for part in sorted(self._assigned.difference(self._lanes, self._leaderless)):
            self._open_lane(part, commits.get(part) or self._bookmarked.get(part))
        reach_ms = self._settings.join.lateness // 2
        pacing = {part: end for part, end in ends.items() if part[0] in self._pacing_topics}
        horizon_ms = slowest_time(commits, pacing) + reach_ms
        notes = (_note_of(own) for part, own in commits.items() if part in pacing)
        latest_ms = max((note.time_ms for note in notes if note), default=0)
        parcels = []
        for part, lane in self._lanes.items():
            lane.next_offset = max(lane.next_offset, self._sources.position(part))
            parcels += lane.take(horizon_ms, reach_ms, lane.next_offset < ends.get(part, 0))
            lane.keep_up(latest_ms, ends.get(part, 0))
            self._sources.set_paused(part, lane.is_full)
        parcels.sort(key=attrgetter("ts_ms"))
        self._send([entry for parcel in parcels for entry in parcel.events])
        marks = {
            part: Commit(
                lane.unrouted_offset, encode(Note(lane.time_ms, self._from_ms), "json").decode()
            )
            for part, lane in self._lanes.items()
        }
        if marks != self._committed and self._sources.settled:
            self._sources.commit(marks)
            self._committed = marks
        if has_passed(self._clock, self._bookmarked_ms, self._settings.checkpoint_interval):
            self._bookmark(commits | self._committed)
        return {part: max(ends.get(part, 0) - mark.offset, 0) for part, mark in marks.items()}

    def _look(self) -> dict[SourcePartition, int]:
        """The ends. Nothing is written to a partition that has no leader, so its last known end
        stands. One that was never seen may hold anything."""
        found = self._sources.ends()
        self._leaderless = [part for part, end in found.items() if end is None]
        self._ends |= {part: end for part, end in found.items() if end is not None}
        return {part: self._ends.get(part, sys.maxsize) for part in found}

    def _bookmark(self, commits: Mapping[SourcePartition, Commit]) -> None:
        if self._topic_ids and (marks := {**self._bookmarked, **commits}) != self._bookmarked:
            self._bookmarks.save(marks, self._topic_ids)
            self._bookmarked, self._bookmarked_ms = marks, self._clock()

    def _send(self, events: list[EncodedEvent]) -> None:
        for batch in batches(events):
            record = record_of(batch, "msgpack")
            # Only the partition that holds an impression knows its campaign.
            for partition in [None] if record.key else range(self._num_partitions):
                self._outputs.send(record.topic, record.key, record.value, partition=partition)
        self._outputs.flush()
        sent = Counter([event.topic for event in events])
        self._routed.update({source: sent[topic] for source, topic in self._targets.items()})


def slowest_time(
    commits: Mapping[SourcePartition, Commit], ends: Mapping[SourcePartition, int]
) -> int:
    """Of the partitions with anything left to route. One not yet begun holds everything back."""
    waiting = [
        commits.get(part)
        for part, end in ends.items()
        if part not in commits or commits[part].offset < end
    ]
    notes = (commit and _note_of(commit) for commit in waiting)
    return min((note.time_ms if note else 0 for note in notes), default=MAX_TS_MS)


def _note_of(commit: Commit) -> Note | None:
    """None if an operator's tool has set the offset."""
    try:
        return msgspec.json.decode(commit.note or "", type=Note)
    except msgspec.DecodeError:
        return None
