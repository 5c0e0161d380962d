"""A consumer-group member that reads partition n of two topics together.

Nothing is read from a partition until `seek` says where, because checkpoints hold the offsets.
"""

import threading
from collections.abc import Collection, Sequence
from typing import Any

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.errors import KafkaError, OffsetOutOfRangeError
from kafka.structs import MemberState

from smcbandit.transport.connection import TIMEOUT_MS, BrokerError, Connection, asking
from smcbandit.wire.records import Batch, Input, Progress

_RECORDS_PER_POLL = 2000
_JOIN_POLL_MS = 1000
_LOOK_TIMEOUT_MS = 3000


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the client's I/O thread and blocks heartbeats, so it only pauses and takes note."""

    def __init__(self, consumer: Any, changed: threading.Event) -> None:
        self._consumer = consumer
        self._changed = changed

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._changed.set()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._changed.set()
        self._consumer.pause(*assigned)
        for part in assigned:
            self._consumer.seek(part, 0)  # with no reset policy, a missing position is an error


class GroupReader:
    def __init__(
        self, connection: Connection, group: str, topics: Sequence[str], session_timeout_ms: int
    ) -> None:
        self._connection = connection
        self._group = group
        self._topics = list(topics)
        self._session_timeout_ms = session_timeout_ms
        self._changed = threading.Event()
        self._broken = False
        self._consumer = self._subscribe()

    @property
    def settled(self) -> bool:
        return self._stable() and not self._changed.is_set()

    def poll(self, timeout_ms: int) -> list[Batch]:
        if self._broken:
            self._consumer.close(autocommit=False, timeout_ms=1000)
            self._consumer, self._broken = self._subscribe(), False
        try:
            # A join that completes between two polls is thrown away, so stay in the poll for it.
            timeout_ms = timeout_ms if self._stable() else _JOIN_POLL_MS
            polled = self._consumer.poll(timeout_ms, max_records=_RECORDS_PER_POLL)
        except OffsetOutOfRangeError:
            self._changed.set()  # the next `seek` reports the gap
            return []
        except KafkaError as error:
            self._broken = True  # a consumer that has raised can spin for ever
            self._changed.set()
            raise BrokerError(f"cannot read events: {error}") from error
        if self._changed.is_set():
            return []  # they are read again after the seek
        return [
            Batch(part.partition, Input(self._topics.index(part.topic)), records)
            for part, records in polled.items()
        ]

    def new_assignment(self) -> set[int] | None:
        if not (self._stable() and self._changed.is_set()):
            return None
        self._changed.clear()
        assigned = self._consumer.assignment()
        self._consumer.pause(*assigned)
        partitions = {int(part.partition) for part in assigned}
        # Unequal counts are the worker's to explain.
        is_paired = len(assigned) == len(partitions) * len(self._topics)
        if not is_paired and len(set(self.partition_counts())) == 1:
            raise ValueError(
                f"group {self._group!r} has not given this worker the same partitions of "
                f"{' and '.join(self._topics)}: the group must hold only smcbandit workers"
            )
        return partitions

    def partition_counts(self) -> list[int]:
        with asking("count the partitions"):
            return [len(self._consumer.partitions_for_topic(topic)) for topic in self._topics]

    def committed(self, partition: int) -> list[int] | None:
        with asking("read the group's offsets"):
            parts = self._parts(partition)
            found = [self._consumer.committed(part, timeout_ms=TIMEOUT_MS) for part in parts]
        return None if found == [None] * len(parts) else [offset or 0 for offset in found]

    def offsets_at(self, partition: int, ts_ms: int) -> list[int]:
        parts = self._parts(partition)
        with asking("look up offsets"):
            # The ends come first, so that a record written in between is not skipped.
            ends = self._consumer.end_offsets(parts, TIMEOUT_MS)
            found = self._consumer.offsets_for_times(dict.fromkeys(parts, ts_ms), TIMEOUT_MS)
        return [found[part].offset if found[part] else ends[part] for part in parts]

    def seek(self, partition: int, offsets: Sequence[int]) -> list[int]:
        parts = self._parts(partition)
        with asking("look up offsets"):
            starts = self._consumer.beginning_offsets(parts, TIMEOUT_MS)
            ends = self._consumer.end_offsets(parts, TIMEOUT_MS)
        # A log can also end before an offset, when a leader without its tail was elected.
        reached = [min(max(offsets[n], starts[part]), ends[part]) for n, part in enumerate(parts)]
        if self.settled:
            for part, offset in zip(parts, reached, strict=True):
                self._consumer.seek(part, offset)
        return reached

    def set_paused(self, partition: int, source: Input, paused: bool) -> None:
        if self.settled:
            part = self._parts(partition)[source]
            (self._consumer.pause if paused else self._consumer.resume)(part)

    def progress(self, partitions: Collection[int]) -> dict[int, list[Progress]]:
        parts = [part for partition in partitions for part in self._parts(partition)]
        with asking("look up the topics' end offsets"):
            ends = self._consumer.end_offsets(parts, _LOOK_TIMEOUT_MS)
            return {
                partition: [
                    Progress(self._consumer.position(part, _LOOK_TIMEOUT_MS) or 0, ends[part])
                    for part in self._parts(partition)
                ]
                for partition in partitions
            }

    def commit(self, partition: int, offsets: Sequence[int]) -> None:
        marks = zip(self._parts(partition), map(OffsetAndMetadata, offsets), strict=True)
        with asking("commit offsets"):
            self._consumer.commit(dict(marks), timeout_ms=_LOOK_TIMEOUT_MS)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=_LOOK_TIMEOUT_MS)

    def _stable(self) -> bool:
        return not self._broken and self._consumer.group_metadata().state == MemberState.STABLE

    def _parts(self, partition: int) -> list[TopicPartition]:
        return [TopicPartition(topic, partition) for topic in self._topics]

    def _subscribe(self) -> Any:
        consumer = self._connection.consumer(
            group_id=self._group,
            # Only the range assignor keeps partition n of both topics together.
            partition_assignment_strategy=[RangePartitionAssignor],
            auto_offset_reset="none",
            isolation_level="read_committed",
            metadata_max_age_ms=10_000,  # so that added partitions are noticed soon
            session_timeout_ms=self._session_timeout_ms,
            heartbeat_interval_ms=min(3000, self._session_timeout_ms // 3),
        )
        consumer.subscribe(self._topics, listener=_Listener(consumer, self._changed))
        return consumer
