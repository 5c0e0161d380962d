"""Reads a topic up to its present end, in no consumer group."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from smcbandit.transport.connection import TIMEOUT_MS, Connection, NoAnswerError, asking
from smcbandit.transport.expansion import bounded_poll
from smcbandit.transport.offsets import (
    LeaderlessError,
    PartOffsets,
    offsets_at,
    offsets_of_led,
    partitions_of,
    require_leaders,
    unreached,
)
from smcbandit.wire.records import Record

log = logging.getLogger(__name__)


def scan(
    connection: Connection, topic: str, last: int | None = None, committed_only: bool = False
) -> Iterator[tuple[int, Record]]:
    """Each record with its partition; with `last`, only that many offsets of each partition.

    If some partitions have no leader, it reads the rest, and then raises LeaderlessError.
    """
    isolation = "read_committed" if committed_only else "read_uncommitted"
    consumer = connection.consumer(auto_offset_reset="earliest", isolation_level=isolation)
    with closing(consumer), asking(f"read topic {topic!r}"):
        parts = partitions_of(consumer, topic)
        starts = offsets_of_led(consumer.beginning_offsets, parts)
        ends = offsets_of_led(consumer.end_offsets, starts)
        consumer.assign(list(ends))
        for part, end in ends.items():
            consumer.seek(part, max(starts[part], end - last if last else 0))
        yield from read_until(consumer, ends)
    require_leaders(parts, ends)


def sample(connection: Connection, topic: str, last: int) -> Iterator[tuple[int, Record]]:
    """The newest committed records of each partition that has a leader."""
    try:
        yield from scan(connection, topic, last, committed_only=True)
    except LeaderlessError as error:
        log.warning("%s, so the sample of the events leaves that out", error)


def offsets_from(connection: Connection, topic: str, ts_ms: int) -> list[int]:
    """By partition: where its records from that time on begin."""
    with closing(connection.consumer()) as consumer, asking(f"look up offsets in {topic!r}"):
        return list(offsets_at(consumer, partitions_of(consumer, topic), ts_ms).values())


def read_until(consumer: Any, ends: PartOffsets) -> Iterator[tuple[int, Record]]:
    heard = time.monotonic()
    while unread := list(unreached(consumer, ends)):
        if time.monotonic() - heard > TIMEOUT_MS / 1000:
            raise NoAnswerError(
                f"cannot read topic {unread[0].topic!r}: its broker does not answer"
            )
        for part, records in bounded_poll(consumer, 200, max_records=500).items():
            yield from ((part.partition, each) for each in records if each.offset < ends[part])
            heard = time.monotonic()
