"""Passes exported events through the production task, with no broker."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from smcbandit.checkpoint.format3 import Snapshot
from smcbandit.service.config.settings import Settings
from smcbandit.service.dry_run.remarks import remarks
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.ingest.events import Event
from smcbandit.stream.ingest.reader import EventReader
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.stream.task import PartitionTask
from smcbandit.stream.values import RejectionSample
from smcbandit.wire.codec import Decoder
from smcbandit.wire.decisions import Decision
from smcbandit.wire.durations import Duration
from smcbandit.wire.events import MAX_TS_MS, MIN_TS_MS, Message
from smcbandit.wire.inputs import Input
from smcbandit.wire.mapping import MappedDecoder
from smcbandit.wire.records import PlainRecord
from smcbandit.wire.rejections import Reason, Refusal

_SHOWN_EVENTS = 3
_PEEKED_LINES = 100
_SHORTEST_RUN_MS = 600_000  # a new partition needs some minutes to learn how long clicks take


class DryRun(NamedTuple):
    decisions: dict[str, Decision | None]  # None for a campaign that has no arm
    rejected: dict[Reason, int]
    examples: dict[Reason, RejectionSample]  # in files, their offsets are line numbers
    notes: list[str]
    first_events: dict[Input, list[Event]]  # as understood


def count_files(files: Mapping[Input, Path], settings: Settings) -> DryRun:
    """`files` are JSON Lines. Each line is one record."""
    # An export is JSON, whatever the topic's own encoding.
    change = msgspec.structs.replace
    as_json = {
        str(k): change(
            getattr(settings, k), topic=k if k in files else "", format="json", decoder=""
        )
        for k in Input
    }
    config = change(settings, **as_json).task_config(0, 1)
    streams: dict[Input, Iterator[PlainRecord]] = {}
    timeless = {}
    for source, file in files.items():
        records = _records(file, settings.limits.record_bytes)
        streams[source] = chain(head := list(islice(records, _PEEKED_LINES)), records)
        if _lacks_times(head, config.decoders[source]):
            timeless[source] = file
    if timeless:
        # On Kafka the records' timestamps would serve. An export has lost them, so ids must do.
        ever = Duration(MAX_TS_MS)
        unbounded = dict.fromkeys(
            ["window", "conversion_window", "lateness", "early_click", "clock_skew"], ever
        )
        config = replace(config, join=change(config.join, **unbounded))
        for source, own in streams.items():
            streams[source] = (record._replace(timestamp=MIN_TS_MS) for record in own)
    if Input.CLICKS in timeless:  # their conversions would seem to take decades
        decoders = {k: _Untimed(own) if k.trails else own for k, own in config.decoders.items()}
        config = replace(config, decoders=decoders)
    result = count_records(streams, config)
    notes = [
        f"{file} has no ts_ms, so events are matched by id alone." for file in timeless.values()
    ]
    return result._replace(notes=notes + result.notes)


def count_records(streams: Mapping[Input, Iterator[PlainRecord]], config: TaskConfig) -> DryRun:
    task, peeks = PartitionTask(config, Snapshot()), {k: _Peek(k, config) for k in streams}
    task.replay({source: peeks[source].through(own) for source, own in streams.items()})
    first_ms = min((event.ts_ms for event in peeks[Input.IMPRESSIONS].events), default=0)
    output = task.finish(min(first_ms, task.stats().latest_event_ms) + _SHORTEST_RUN_MS)
    stats, filters = task.stats(), (peek.explain_filter() for peek in peeks.values())
    return DryRun(
        decisions={name: stats.published.get(name) for name in sorted(stats.campaigns)},
        rejected={Reason(name): count for name, count in sorted(stats.rejected.items())},
        examples={sample.reason: sample for sample in reversed(output.rejections)},
        notes=[*filter(None, filters), *remarks(stats, output)],
        first_events={source: peek.events for source, peek in peeks.items()},
    )


class _Untimed(NamedTuple):
    decoder: Decoder

    def decode(self, value: bytes | None) -> Sequence[Message | Refusal]:
        events, change = self.decoder.decode(value), msgspec.structs.replace
        return [own if isinstance(own, Refusal) else change(own, ts_ms=None) for own in events]


class _Peek:
    """An input's first events, and its first records in case it has no event."""

    def __init__(self, source: Input, config: TaskConfig) -> None:
        self.events: list[Event] = []
        self._values: list[bytes | None] = []
        self._reader = EventReader(source, config, Rejections())
        self._decoder = config.decoders[source]

    def through(self, records: Iterator[PlainRecord]) -> Iterator[PlainRecord]:
        for record in records:
            if wanted := _SHOWN_EVENTS - len(self.events):
                self.events += islice(self._reader.read([record], MIN_TS_MS), wanted)
                self._values += [record.value] * (len(self._values) < _PEEKED_LINES)
            yield record

    def explain_filter(self) -> str | None:
        if self.events or not isinstance(self._decoder, MappedDecoder):
            return None
        return self._decoder.explain_filter(self._values, by_value=True)


def _records(file: Path, longest: int) -> Iterator[PlainRecord]:
    # Bytes that are not UTF-8 pass through, so that they cost only their own line.
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as text:
        for number, line in enumerate(iter(lambda: text.readline(longest + 2), ""), start=1):
            if number == 1 and "\0" in line:
                raise ValueError(f"{file} is not UTF-8 text; save it as UTF-8 JSON Lines")
            if number == 1 and line.strip() in ("[", "{"):
                raise ValueError(f"{file} is indented JSON; each event must be on one line")
            rest = line
            while rest and not rest.endswith("\n"):  # a line past the limit is never held whole
                rest = text.readline(longest)
            if line.strip():
                value = line.rstrip("\n").encode(errors="surrogateescape")
                yield PlainRecord(number, -1, None, value)


def _lacks_times(head: list[PlainRecord], decoder: Decoder) -> bool:
    events = (event for record in head for event in decoder.decode(record.value))
    first = next((event for event in events if not isinstance(event, Refusal)), None)
    return first is not None and first.ts_ms is None
