"""A producer whose buffer has a bound, and whose failures stay with the partition that had them."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

from kafka import TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError

from smcbandit.transport.connection import TIMEOUT_MS, BrokerError, Connection, asking, failure
from smcbandit.transport.follower import Follower
from smcbandit.transport.partitioning import partition_of_key
from smcbandit.transport.ranges import RangeReader
from smcbandit.transport.scan import scan
from smcbandit.wire.records import Record

MAX_BYTES_IN_FLIGHT = 16_000_000
_RECORD_OVERHEAD = 500
_SIZE_LIMIT = "max.message.bytes"
_LAST_ANSWER_SECONDS = TIMEOUT_MS / 1000 + 3  # by then every record has been taken, or has failed

OnDone = Callable[[BrokerError | None], None]

log = logging.getLogger(__name__)


class TooLargeError(BrokerError):
    """A record was over its topic's limit. Those in flight beside it fail with this too."""


class _Write(NamedTuple):
    future: Any
    size: int
    on_done: OnDone
    producer: Any


class Sender:
    """A partition that has failed a write gets one record at a time, which nothing waits for, until
    it takes one. Meanwhile its other records fail at once."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._producer = connection.producer()
        self._is_spoilt = False  # one failure can leave an idempotent producer unable to send again
        self._retired: list[Any] = []  # spoilt producers, until their last records are done
        self._in_flight: dict[TopicPartition, deque[_Write]] = defaultdict(deque)
        self._bytes = 0
        self._failing: dict[TopicPartition, BrokerError] = {}
        self._unreported: BrokerError | None = None
        self._ranges = RangeReader(connection)
        self._followers: list[Follower] = []

    def send(
        self,
        topic: str,
        key: bytes,
        value: bytes | None,
        on_done: OnDone | None = None,
        partition: int | None = None,
    ) -> None:
        """`on_done` hears how it went, within some later call. Without it, `flush` does.

        Raises BrokerError, and tells no one else, if the cluster or the topic cannot be found.
        """
        on_done, producer = on_done or self._note_for_flush, self._sound_producer()
        with asking(f"write to topic {topic!r}"):
            count = len(producer.partitions_for(topic))
        part = TopicPartition(
            topic, partition_of_key(key, count) if partition is None else partition
        )
        if part in self._failing and self._in_flight[part]:
            on_done(self._failing[part])
        else:
            self._queue(part, key, value, on_done)

    def append(
        self, topic: str, partition: int, records: Sequence[tuple[bytes, bytes | None]]
    ) -> list[int]:
        """Takes keys and values. Returns their offsets once they are safe, after `settle`."""
        self.settle()
        self._sound_producer()
        part = TopicPartition(topic, partition)
        futures = [self._queue(part, key, value, lambda _: None) for key, value in records]
        try:
            with asking(f"write to {topic}/{partition}"):
                return [int(future.get(_LAST_ANSWER_SECONDS).offset) for future in futures]
        finally:
            self.collect()

    def collect(self) -> None:
        """Tells of the records that are done, and waits for none."""
        for part, writes in self._in_flight.items():
            while writes and writes[0].future.is_done:
                self._finish(part, writes.popleft())
        for producer in list(self._retired):
            if not any(own and own[0].producer is producer for own in self._in_flight.values()):
                self._retired.remove(producer)
                _discard(producer)

    def settle(self, timeout: float = _LAST_ANSWER_SECONDS) -> None:
        """Waits until each record is done, unless its partition is failing."""
        for part, writes in self._in_flight.items():
            while writes and part not in self._failing and _is_done(writes[0].future, timeout):
                self._finish(part, writes.popleft())
        self.collect()

    def flush(self) -> None:
        """Raises BrokerError unless Kafka has every record that was sent with no `on_done`."""
        with asking("finish writing"):
            for producer in (*self._retired, self._producer):
                producer.flush(timeout=_LAST_ANSWER_SECONDS)
        self.collect()
        if error := self._unreported:
            self._unreported = None
            raise error

    def ends(self, topic: str, partitions: Sequence[int]) -> dict[int, int]:
        return self._ranges.ends(topic, partitions)

    def first_offset(self, topic: str, partition: int) -> int:
        return self._ranges.first_offset(topic, partition)

    def leaderless(self, topic: str) -> list[int]:
        return self._ranges.leaderless(topic)

    def largest_record(self, topic: str) -> int:
        resource = ConfigResource("topic", topic, [_SIZE_LIMIT])
        with closing(self._connection.admin()) as admin, asking(f"describe topic {topic!r}"):
            configs = admin.describe_configs([resource], config_filter="all")
        if not (limit := configs["topic"][topic].get(_SIZE_LIMIT)):
            raise BrokerError(f"topic {topic!r} refuses a record, and hides its {_SIZE_LIMIT}")
        return int(limit["value"])

    def read(self, topic: str, partition: int, start: int, end: int) -> Iterator[Record]:
        return self._ranges.read(topic, partition, start, end)

    def scan(self, topic: str) -> Iterator[Record]:
        return (record for _, record in scan(self._connection, topic))

    def follow(self, topic: str) -> Follower:
        """It is closed with this sender."""
        self._followers.append(Follower(self._connection, topic))
        return self._followers[-1]

    def close(self) -> None:
        self._ranges.close()
        for follower in self._followers:
            follower.close()
        try:
            self.flush()
        except BrokerError as error:
            log.warning("the last writes may not have reached Kafka: %s", error)
        for producer in (*self._retired, self._producer):
            _discard(producer)

    def _sound_producer(self) -> Any:
        if self._is_spoilt:
            self.settle()  # or the new one's records could overtake the old one's
            old, self._producer = self._producer, self._connection.producer()
            self._retired.append(old)
            self._is_spoilt = False
        return self._producer

    def _queue(self, part: TopicPartition, key: bytes, value: bytes | None, on_done: OnDone) -> Any:
        size = len(value or b"") + _RECORD_OVERHEAD
        if self._bytes + size > MAX_BYTES_IN_FLIGHT:
            self.settle()
        with asking(f"write to topic {part.topic!r}"):
            future = self._producer.send(part.topic, value, key, partition=part.partition)
        self._in_flight[part].append(_Write(future, size, on_done, self._producer))
        self._bytes += size
        return future

    def _finish(self, part: TopicPartition, write: _Write) -> None:
        self._bytes -= write.size
        if not write.future.failed():
            self._failing.pop(part, None)
            write.on_done(None)
            return
        self._is_spoilt |= write.producer is self._producer
        cause = write.future.exception
        if isinstance(cause, MessageSizeTooLargeError | RecordListTooLargeError):
            write.on_done(TooLargeError(f"a record for {part.topic!r} is over {_SIZE_LIMIT}"))
        else:
            self._failing[part] = failure(f"write to {part.topic}/{part.partition}", cause)
            write.on_done(self._failing[part])

    def _note_for_flush(self, error: BrokerError | None) -> None:
        self._unreported = self._unreported or error


def _is_done(future: Any, timeout: float) -> bool:
    with suppress(KafkaError):
        future.get(timeout)
    return bool(future.is_done)


def _discard(producer: Any) -> None:
    with suppress(KafkaError):  # it raises if records are still waiting
        producer.close(timeout=1)
