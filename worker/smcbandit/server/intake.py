"""POST /v1/impressions, /v1/clicks and /v1/conversions."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct

from smcbandit.client.event_buffer import LARGEST_EVENT, EventBuffer, Logged, loggable, size_of
from smcbandit.server.operation import (
    Call,
    Contract,
    Problem,
    RefusedError,
    Reply,
    check_length,
    json_reply,
    read_as,
    retry_later,
)
from smcbandit.service.config.settings import Settings
from smcbandit.wire.codec import Format
from smcbandit.wire.events import MIN_TS_MS, Impression, Message
from smcbandit.wire.inputs import INPUT_KINDS, Input

_ID_FIELDS = ("impression_id", "campaign_id", "arm_id", "conversion_id", "decision_id")

Vet = Callable[[Any], None]  # it may change an event, or raise ValueError


class Accepted(Struct):
    accepted: Annotated[int, Meta(description="How many events are on their way to Kafka.")]


CONTRACTS = {
    source: Contract(
        "POST",
        f"/v1/{source}",
        f"Log one {source.singular}, or an array of them. Sending one again is harmless.",
        kind.message | list[kind.message],  # type: ignore[name-defined]
        {
            202: ("All are accepted.", Accepted),
            400: ("Some are bad, and the rest are accepted.", Problem),
            409: ("The workers do not read this input in the plain contract.", Problem),
            503: ("The buffer is full, and none is accepted. Send them again.", Problem),
        },
    )
    for source, kind in INPUT_KINDS.items()
}


def writable_topics(settings: Settings) -> dict[str, Format]:
    """A mapped topic has the users' own layout, so only their producers can write to it."""
    plain = (own for own in settings.inputs.values() if not own.is_mapped)
    return {own.topic: "json" if own.format == "json" else "msgpack" for own in plain}


def why_closed(settings: Settings, source: Input) -> str | None:
    if source not in settings.inputs:
        return f"the {source} input is off: set {source}.topic, for the workers too"
    if settings.inputs[source].is_mapped:
        return f"the workers read {source} in a layout of your own, so send them by your producer"
    return None


class Intake:
    """It refuses what the worker would reject on sight, while there is a caller to tell."""

    def __init__(self, settings: Settings, buffer: EventBuffer) -> None:
        self.counts: Counter[tuple[Input, str]] = Counter()  # events, by what became of them
        self._settings, self._buffer = settings, buffer
        self._formats, self._topics = writable_topics(settings), settings.input_topics
        self._closed = {source: why_closed(settings, source) for source in Input}

    def take(self, source: Input, call: Call, vet: Vet | None = None, part: float = 1.0) -> Reply:
        """As in a record, a bad event costs only itself. They may fill `part` of the buffer."""
        if why := self._closed[source]:
            raise RefusedError(409, why)
        items = call.body if isinstance(call.body, list) else [call.body]
        if len(items) > (most := self._settings.limits.events_per_record):
            raise RefusedError(413, f"the array has over {most:,} events")
        events, problem = [], ""
        for index, item in enumerate(items):
            try:
                events.append(self._encoded(source, item, call.now_ms, vet))
            except ValueError as error:
                problem = problem or f"event {index}: " * (items is call.body) + str(error)
        self._add(source, events, part)
        if bad := len(items) - len(events):
            self.counts[source, "invalid"] += bad
            problem += f" ({bad:,} are bad)" * (bad > 1)
            raise RefusedError(400, problem, accepted=len(events))
        return json_reply(Accepted(len(events)), 202)

    def _add(self, source: Input, events: list[Logged], part: float) -> None:
        if not events or self._buffer.add(events, part):
            self.counts[source, "accepted"] += len(events)
            return
        if size_of(events) > part * self._buffer.most_bytes:
            raise RefusedError(413, "the array is too large for server.buffer_bytes")
        self.counts[source, "buffer_full"] += len(events)
        raise retry_later(503, "the event buffer is full, and none was accepted: send them again")

    def _encoded(self, source: Input, item: object, now_ms: int, vet: Vet | None) -> Logged:
        event, topic = read_as(INPUT_KINDS[source].message, item), self._topics[source]
        self._check_ids(event)
        if vet:
            vet(event)
        self._stamp(event, now_ms)
        try:
            entry = Logged.of(event, topic, self._formats[topic])
        except OverflowError:  # an integer of over 64 bits
            assert isinstance(event, Impression)
            event.context = loggable(event.context or {})
            entry = Logged.of(event, topic, self._formats[topic])
        if len(entry.value) > LARGEST_EVENT:
            raise ValueError(f"the event is over {LARGEST_EVENT:,} bytes without its `context`")
        return entry

    def _check_ids(self, event: Message) -> None:
        if event.campaign_id in (None, "") and not self._settings.join.has_global_ids:
            raise ValueError('`campaign_id` is required, unless join.ids is "global"')
        for field in _ID_FIELDS:
            if (given := getattr(event, field, None)) is not None:
                setattr(event, field, text := str(given))
                check_length(field, len(text), self._settings.limits.id_length)

    def _stamp(self, event: Message, now_ms: int) -> None:
        """Now, since Kafka may not get it for a long while."""
        if event.ts_ms is None:
            event.ts_ms = now_ms
        elif not MIN_TS_MS <= event.ts_ms <= now_ms + self._settings.join.clock_skew:
            raise ValueError("`ts_ms` must be milliseconds since 1970, and not in the future")
