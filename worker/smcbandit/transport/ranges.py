"""Reads given offsets of given partitions, in no consumer group."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kafka import TopicPartition

from smcbandit.transport.connection import TIMEOUT_MS, BrokerError, Connection, asking
from smcbandit.wire.records import Record


class RangeReader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._consumer: Any = None

    def bounds(self, topic: str, partitions: Sequence[int]) -> list[tuple[int, int]]:
        parts = [TopicPartition(topic, number) for number in partitions]
        if not parts:
            return []
        with self._reading(topic) as consumer:
            starts = consumer.beginning_offsets(parts, TIMEOUT_MS)
            ends = consumer.end_offsets(parts, TIMEOUT_MS)
        return [(starts[part], ends[part]) for part in parts]

    def read(self, topic: str, partition: int, start: int, end: int) -> Iterator[Record]:
        part = TopicPartition(topic, partition)
        with self._reading(topic) as consumer:
            consumer.assign([part])
            consumer.resume(part)
            consumer.seek(part, start)
            heard = time.monotonic()
            # Offsets have holes, so only the position can tell the end.
            while (consumer.position(part, TIMEOUT_MS) or 0) < end:
                if time.monotonic() - heard > TIMEOUT_MS / 1000:
                    raise BrokerError(f"cannot read topic {topic!r}: the broker does not answer")
                for records in consumer.poll(timeout_ms=200).values():
                    yield from (record for record in records if record.offset < end)
                    heard = time.monotonic()
            consumer.pause(part)  # or it would fetch every checkpoint that is written

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close(autocommit=False, timeout_ms=1000)

    @contextmanager
    def _reading(self, topic: str) -> Iterator[Any]:
        if self._consumer is None:
            self._consumer = self._connection.consumer(auto_offset_reset="earliest")
        try:
            with asking(f"read topic {topic!r}"):
                yield self._consumer
        except BrokerError:
            self.close()  # a consumer that has raised can spin for ever
            raise
