"""Passes exported events through the production task, with no broker."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec

from smcbandit.service.settings import Settings
from smcbandit.stream.advice import Advice
from smcbandit.stream.rejects import Sample
from smcbandit.stream.state import TaskState
from smcbandit.stream.task import Task
from smcbandit.wire.codec import EventDecoder
from smcbandit.wire.durations import DAY_MS, Duration
from smcbandit.wire.events import MAX_TS_MS, MIN_TS_MS, Click
from smcbandit.wire.records import Input, PlainRecord
from smcbandit.wire.rejections import Reason, Refusal

_BATCH = 32
_PEEKED_LINES = 100
_LONG_GAP_MS = 7 * DAY_MS
_NOTABLE_SHARE = 0.05


class Outcome(NamedTuple):
    campaigns: dict[str, Advice]
    rejected: dict[Reason, int]
    examples: dict[Reason, Sample]  # whose offsets are line numbers
    notes: list[str]


def count_files(files: tuple[Path, Path], settings: Settings) -> Outcome:
    """`files` are JSON Lines: impressions, then clicks. Each line is one record."""
    streams = [_records(file, settings.limits.record_bytes) for file in files]
    timeless = []
    for source, file in enumerate(files):
        head = list(islice(streams[source], _PEEKED_LINES))
        streams[source] = chain(head, streams[source])
        if _lacks_times(head, settings):
            timeless.append(file)

    config = replace(settings.task_config(0, 1), formats=("json", "json"))
    if timeless:
        # On Kafka the records' timestamps would serve. An export has lost them, so ids must do.
        ever = Duration(MAX_TS_MS)
        unbounded = dict.fromkeys(["window", "lateness", "early_click", "clock_skew"], ever)
        config = replace(config, join=msgspec.structs.replace(config.join, **unbounded))
        streams = [(record._replace(timestamp=MIN_TS_MS) for record in each) for each in streams]

    task = Task(TaskState(offsets=[0, 0]), config)
    _feed(task, dict(zip(Input, streams, strict=True)))
    state = task.state
    examples = {sample.reason: sample for sample in reversed(state.rejects.take_samples())}
    advice = {name: state.campaigns[name].advice() for name in sorted(state.campaigns)}
    notes = [f"{file} has no ts_ms, so events are matched by id alone." for file in timeless]
    notes += _remarks(state)
    return Outcome(advice, dict(sorted(state.rejects.counts.items())), examples, notes)


def _remarks(state: TaskState) -> Iterator[str]:
    """What a user would not see in the counts."""
    if state.rejects.counts.keys() & {Reason.LATE_IMPRESSION, Reason.LATE_CLICK}:
        yield "Some events are out of order: sort both files by ts_ms, or raise join.lateness."
    stamps = sorted(state.clock.inputs[Input.IMPRESSIONS].recent)
    gap_ms, before_ms = max(((b - a, a) for a, b in pairwise(stamps)), default=(0, 0))
    if gap_ms > _LONG_GAP_MS:
        yield (
            f"No impression comes for {gap_ms // DAY_MS:,} days after ts_ms {before_ms}, and over "
            "such a gap the model forgets most of what it knew."
        )
    for name, campaign in sorted(state.campaigns.items()):
        if not any(totals.impressions for totals in campaign.totals.values()):
            yield f"Campaign {name!r} has a spec, but no impression."
            continue
        if waiting := [k for k, arm in campaign.advice().arms.items() if arm.state == "waiting"]:
            yield f"In campaign {name!r}, the floors leave no room for {len(waiting)} of the arms."
        mix = campaign.bandit.traffic.impressions
        for feature in campaign.bandit.spec.features:
            lacking = sum(count for segment, count in mix.items() if feature not in dict(segment))
            if (share := lacking / sum(mix.values())) >= _NOTABLE_SHARE:
                yield (
                    f"In campaign {name!r}, feature {feature!r} is missing, or is not a listed "
                    f"level, in {share:.0%} of the latest impressions."
                )


def _feed(task: Task, streams: dict[Input, Iterator[PlainRecord]]) -> None:
    """Always reads the input that is behind, as the worker does on a backlog."""
    while streams:
        source = min(streams, key=lambda each: task.state.clock.inputs[each].time_ms)
        if records := list(islice(streams[source], _BATCH)):
            task.consume(source, records)
        else:
            task.end_input(source)
            del streams[source]
    task.close_window()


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


def _lacks_times(head: list[PlainRecord], settings: Settings) -> bool:
    decoder = EventDecoder(Click, "json", settings.limits)  # both inputs have its fields
    events = (event for record in head for event in decoder.decode(record.value))
    first = next((event for event in events if not isinstance(event, Refusal)), None)
    return first is not None and first.ts_ms is None
