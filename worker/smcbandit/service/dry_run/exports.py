"""An exported file as the records of its topic: one a line, alone or as `kcat -J` wraps it."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from smcbandit.service.config.settings import EventTopic, Settings
from smcbandit.tables.files import open_text
from smcbandit.tables.records import as_json_lines, is_delimited
from smcbandit.tables.workspace import Workspace
from smcbandit.wire.inputs import Input
from smcbandit.wire.mapping.fields import Fields
from smcbandit.wire.records import PlainRecord
from smcbandit.wire.rejections import Refusal

_PEEKED_LINES, _PEEKED_BYTES = 1000, 2_000_000
_SHOWN_EVERY = 10_000  # lines
_KCAT_KEYS = {"topic", "partition", "offset", "payload"}
_KCAT_GROWTH = 6  # it writes a control byte as \u0001


class Export(NamedTuple):
    topic: EventTopic  # the settings that read its records
    records: Iterator[PlainRecord]  # their offsets are line numbers
    has_times: bool


def open_export(space: Workspace, file: Path, source: Input, settings: Settings) -> Export:
    """Tools write JSON, whatever the topic's format. Only kcat can keep the topic's own bytes."""
    show = partial(space.show, "Counting") if source is Input.IMPRESSIONS else lambda done: None
    lines = _lines(as_json_lines(space, file), _KCAT_GROWTH * settings.limits.record_bytes, show)
    head, own = _head(lines), replace(getattr(settings, source), topic=source.value)
    if is_delimited(file) and not own.is_mapped:  # only a mapping takes numbers as strings
        own = replace(own, fields=Fields(impression_id="impression_id"))
    ways = [(as_json := replace(own, format="json"), False)]
    if any(_from_kcat(line) is not line for line in head):
        # The last is for settings that were written to take the wrapping off themselves.
        ways = [(as_json, True), (own, True), (as_json, False)]
    trials = []
    for topic, unwraps in ways:
        decoder = replace(settings, **{source.value: topic}).decoder(source)
        records = _records(iter(head), unwraps)
        found = [(record, each) for record in records for each in decoder.decode(record.value)]
        trials.append((len(found), topic, unwraps))
        for record, event in found:
            if not isinstance(event, Refusal):
                has_times = record.timestamp >= 0 or event.ts_ms is not None
                return Export(topic, _records(chain(head, lines), unwraps), has_times)
    _, topic, unwraps = min(trials, key=itemgetter(0))  # with the fewest refusals
    return Export(topic, _records(chain(head, lines), unwraps), has_times=True)


def _head(lines: Iterator[PlainRecord]) -> list[PlainRecord]:
    head, size = [], 0
    for line in islice(lines, _PEEKED_LINES):
        head.append(line)
        if (size := size + len(line.value or b"")) > _PEEKED_BYTES:
            break
    return head


def _records(lines: Iterator[PlainRecord], unwraps: bool) -> Iterator[PlainRecord]:
    return map(_from_kcat, lines) if unwraps else lines


def _from_kcat(line: PlainRecord) -> PlainRecord:
    """Any other line is left as it is. A payload's bytes need not be UTF-8."""
    with suppress(ValueError, RecursionError):
        wrapped = json.loads((line.value or b"").decode(errors="surrogateescape"))
        if isinstance(wrapped, dict) and wrapped.keys() >= _KCAT_KEYS:
            payload, ts_ms = wrapped["payload"], wrapped.get("ts")
            text = payload if isinstance(payload, str | None) else json.dumps(payload)
            value = None if text is None else text.encode(errors="surrogateescape")
            return PlainRecord(line.offset, ts_ms if isinstance(ts_ms, int) else -1, None, value)
    return line


def _lines(file: Path, longest: int, show: Callable[[float], None]) -> Iterator[PlainRecord]:
    # Bytes that are not UTF-8 pass through, so that they cost only their own line.
    with open_text(file, errors="surrogateescape") as (text, share_read):
        for number, line in enumerate(iter(lambda: text.readline(longest + 2), ""), start=1):
            if number % _SHOWN_EVERY == 0:
                show(share_read())
            if number == 1 and line.strip() in ("[", "{"):
                raise ValueError(f"{file} is indented JSON; each event must be on one line")
            rest = line
            while rest and not rest.endswith("\n"):  # a line past the limit is never held whole
                rest = text.readline(longest)
            if line.strip():
                value = line.rstrip("\n").encode(errors="surrogateescape")
                yield PlainRecord(number, -1, None, value)
