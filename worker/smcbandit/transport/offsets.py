"""The one way to look up offsets, which a partition with no leader must not break."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from kafka import TopicPartition

from smcbandit.transport.connection import TIMEOUT_MS, BrokerError

PartOffsets = dict[TopicPartition, int]
LookUp = Callable[
    [list[TopicPartition], int], PartOffsets
]  # a consumer's `end_offsets`, or the like


class LeaderlessError(BrokerError):
    """The other partitions are unaffected."""

    def __init__(self, parts: Iterable[tuple[str, int]]) -> None:
        names = ", ".join(f"{topic}/{number}" for topic, number in sorted(parts))
        super().__init__(f"no broker leads {names}")


def offsets_of_led(
    look_up: LookUp, parts: Iterable[TopicPartition], timeout_ms: int = TIMEOUT_MS
) -> PartOffsets:
    """Leaves out the partitions that have no leader. If none has one, it times out."""
    asked = list(parts)
    while asked:
        try:
            return look_up(asked, timeout_ms)
        except KeyError as error:  # the client skips such a partition, and then misses it
            asked.remove(error.args[0])
    return {}


def offsets_of_all(look_up: LookUp, parts: list[TopicPartition]) -> PartOffsets:
    require_leaders(parts, found := offsets_of_led(look_up, parts))
    return found


def offsets_at(consumer: Any, parts: list[TopicPartition], ts_ms: int) -> PartOffsets:
    """Of each one's first record from that time on, or else of its end."""
    # The ends come first, so that a record written in between is not skipped.
    ends = offsets_of_all(consumer.end_offsets, parts)
    # Each alone, or one that has just lost its leader would seem to have no such record.
    found = {part: consumer.offsets_for_times({part: ts_ms}, TIMEOUT_MS)[part] for part in parts}
    return {part: own.offset if own else ends[part] for part, own in found.items()}


def require_leaders(parts: Iterable[TopicPartition], found: Mapping[TopicPartition, int]) -> None:
    if leaderless := [part for part in parts if part not in found]:
        raise LeaderlessError(leaderless)


def partitions_of(consumer: Any, topic: str) -> list[TopicPartition]:
    if not (numbers := consumer.partitions_for_topic(topic)):
        raise BrokerError(
            f"topic {topic!r} does not exist, or this user may not read it: check its name, "
            "or run `smcbandit topics create`"
        )
    return [TopicPartition(topic, number) for number in sorted(numbers)]


def position_of(consumer: Any, part: TopicPartition) -> int:
    """Offsets have holes, so only this can tell the end. With a timeout, it would wait for every
    partition whose leader is changing."""
    return int(consumer.position(part, timeout_ms=0) or 0)


def unreached(consumer: Any, ends: PartOffsets) -> PartOffsets:
    """Those of the end offsets that the consumer has yet to read up to."""
    return {part: end for part, end in ends.items() if position_of(consumer, part) < end}
