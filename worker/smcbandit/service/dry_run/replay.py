"""Passes exported events through the production task, with no broker."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from smcbandit.checkpoint.format3 import Campaign, Snapshot
from smcbandit.service.config.settings import EventTopic, Settings
from smcbandit.service.dry_run.exports import open_export
from smcbandit.service.dry_run.remarks import remarks
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.ingest.events import Event
from smcbandit.stream.ingest.reader import EventReader
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.stream.ingest.witness import Witness
from smcbandit.stream.task import PartitionTask
from smcbandit.stream.values import RejectionSample
from smcbandit.tables.workspace import Workspace
from smcbandit.wire.codec import Decoder
from smcbandit.wire.decisions import Decision
from smcbandit.wire.durations import Duration
from smcbandit.wire.events import MAX_TS_MS, MIN_TS_MS, Message
from smcbandit.wire.inputs import Input
from smcbandit.wire.records import PlainRecord
from smcbandit.wire.rejections import Reason, Refusal
from smcbandit.wire.tally import Tally

_SHOWN_EVENTS = 3
_SHORTEST_RUN_MS = 600_000  # a new partition needs some minutes to learn how long clicks take


class DryRun(NamedTuple):
    decisions: dict[str, Decision | None]  # None for a campaign that has no arm
    rejected: dict[Reason, int]
    examples: dict[Reason, RejectionSample]  # in files, their offsets are line numbers
    counted: dict[Input, int]
    passed_over: dict[Input, int]
    notes: list[str]
    first_events: dict[Input, list[Event]]  # as understood
    models: Callable[[], dict[str, Campaign]]
    timeless: Sequence[Path] = ()  # the files with no times


def count_files(
    space: Workspace,
    files: Mapping[Input, Path],
    settings: Settings,
    witness: Witness | None = None,
) -> DryRun:
    exports = {source: open_export(space, file, source, settings) for source, file in files.items()}
    topics: dict[str, EventTopic] = {Input.CONVERSIONS.value: Settings().conversions}
    topics |= {source: own.topic for source, own in exports.items()}
    settings = structs.replace(settings, **topics)
    streams = {source: own.records for source, own in exports.items()}
    timeless = {source: files[source] for source, own in exports.items() if not own.has_times}
    if timeless:
        # On Kafka the records' timestamps would serve. An export has lost them, so ids must do.
        spans = "window", "conversion_window", "lateness", "early_click", "clock_skew"
        unbounded = structs.replace(settings.join, **dict.fromkeys(spans, Duration(MAX_TS_MS)))
        settings = structs.replace(settings, join=unbounded)
        for source, own in streams.items():
            streams[source] = (record._replace(timestamp=MIN_TS_MS) for record in own)
    config = settings.task_config(0, 1)
    if Input.CLICKS in timeless:  # their conversions would seem to take decades
        decoders = {k: _Untimed(own) if k.trails else own for k, own in config.decoders.items()}
        config = replace(config, decoders=decoders)
    result = count_records(streams, settings, config, witness)
    notes = [
        f"{file} has no ts_ms, so events are matched by id alone." for file in timeless.values()
    ]
    return result._replace(notes=notes + result.notes, timeless=list(timeless.values()))


def count_records(
    streams: Mapping[Input, Iterator[PlainRecord]],
    settings: Settings,
    config: TaskConfig,
    witness: Witness | None = None,
) -> DryRun:
    """`config` is the task's alone, since its decoders keep tallies."""
    task = PartitionTask(config, Snapshot(), witness)
    peeks = {source: _Peek(source, settings) for source in streams}
    task.replay({source: peeks[source].through(own) for source, own in streams.items()})
    first_ms = min((event.ts_ms for event in peeks[Input.IMPRESSIONS].events), default=0)
    output = task.finish(min(first_ms, task.stats().latest_event_ms) + _SHORTEST_RUN_MS)
    stats, tallies = task.stats(), (own.tally for own in config.decoders.values())
    of_mapping = [own for each in tallies for own in each.remarks().values()]
    return DryRun(
        decisions={name: stats.published.get(name) for name in sorted(stats.campaigns)},
        rejected={Reason(name): count for name, count in sorted(stats.rejected.items())},
        examples={sample.reason: sample for sample in reversed(output.rejections)},
        counted={source: own.counted for source, own in stats.inputs.items()},
        passed_over={k: own.passed_over for k, own in stats.inputs.items() if own.passed_over},
        notes=[*of_mapping, *remarks(stats, output)],
        first_events={source: peek.events for source, peek in peeks.items()},
        models=task.export,
    )


class _Untimed(NamedTuple):
    decoder: Decoder

    @property
    def tally(self) -> Tally:
        return self.decoder.tally

    def decode(self, value: bytes | None) -> Sequence[Message | Refusal]:
        events, change = self.decoder.decode(value), structs.replace
        return [own if isinstance(own, Refusal) else change(own, ts_ms=None) for own in events]


class _Peek:
    """An input's first events."""

    def __init__(self, source: Input, settings: Settings) -> None:
        self.events: list[Event] = []
        self._reader = EventReader(source, settings.task_config(0, 1), Rejections())

    def through(self, records: Iterator[PlainRecord]) -> Iterator[PlainRecord]:
        for record in records:
            if wanted := _SHOWN_EVENTS - len(self.events):
                self.events += islice(self._reader.read([record], MIN_TS_MS), wanted)
            yield record
