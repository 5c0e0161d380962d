"""Packs encoded events into records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from smcbandit.wire.codec import Format, encode
from smcbandit.wire.events import Impression, Message

RECORD_BYTES = 500_000
_EVENTS_A_RECORD = 500


class EncodedEvent(msgspec.Struct, gc=False):
    topic: str
    key: bytes
    value: bytes


E = TypeVar("E", bound=EncodedEvent)


def batches(events: Iterable[E]) -> Iterator[list[E]]:
    """Each has one campaign's events for one topic, and fits in a record of `RECORD_BYTES`."""
    groups: dict[tuple[str, bytes], list[E]] = defaultdict(list)
    for event in events:
        groups[event.topic, event.key].append(event)
    for own in groups.values():
        count = min(_EVENTS_A_RECORD, RECORD_BYTES // max([len(event.value) for event in own]))
        for start in range(0, len(own), count):
            yield own[start : start + count]


def record_of(batch: Sequence[EncodedEvent], wire_format: Format) -> EncodedEvent:
    array = encode([msgspec.Raw(event.value) for event in batch], wire_format)
    return EncodedEvent(batch[0].topic, batch[0].key, array)


def encode_within(event: Message, wire_format: Format, most_bytes: int) -> bytes:
    """A context must not cost its impression. So its largest values go, until the rest fits."""
    value = encode(event, wire_format)
    if (
        len(value) <= most_bytes
        or not isinstance(event, Impression)
        or not (context := event.context)
    ):
        return value
    room, kept = most_bytes - len(encode(replace(event, context={}), wire_format)), {}
    sizes = {name: len(encode({name: own}, wire_format)) for name, own in context.items()}
    for name in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[name]) >= 0:
            kept[name] = context[name]
    return encode(replace(event, context=kept), wire_format)
