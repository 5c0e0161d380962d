"""A consumer-group member that reads nothing from a partition until it is told where."""

import threading
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kafka import ConsumerRebalanceListener, TopicPartition
from kafka.errors import KafkaError, OffsetOutOfRangeError
from kafka.structs import MemberState

from smcbandit.transport.connection import Connection, asking, failure
from smcbandit.transport.expansion import bounded_poll
from smcbandit.transport.gate import Gate, GatedPartitions
from smcbandit.transport.offsets import PartOffsets, offsets_at, offsets_of_all, offsets_of_led
from smcbandit.wire.records import Record

LOOK_TIMEOUT_MS = 3000
RECORDS_PER_POLL = 5000
_JOIN_POLL_MS = 1000
_JOIN_MARGIN_MS = 5000  # beyond the session, for which a join may wait on a dead member
_METADATA_AGE_MS = 10_000  # so that added partitions and new leaders are noticed soon
_FETCH_BYTES = 16 * 2**20  # from each broker at a time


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


class Member:
    def __init__(
        self,
        connection: Connection,
        group: str,
        topics: Sequence[str],
        session_timeout_ms: int,
        gates: Mapping[str, Gate],
        **config: object,
    ) -> None:
        self._connection, self._group, self._topics = connection, group, list(topics)
        self._config = config | {
            "group_id": group,
            "auto_offset_reset": "none",
            "isolation_level": "read_committed",
            "metadata_max_age_ms": _METADATA_AGE_MS,
            "fetch_max_bytes": _FETCH_BYTES,
            "session_timeout_ms": session_timeout_ms,
            "heartbeat_interval_ms": min(3000, session_timeout_ms // 3),
        }
        self._changed, self._gated = threading.Event(), GatedPartitions(gates)
        self._broken = False
        self._longest_join_s = (session_timeout_ms + _JOIN_MARGIN_MS) / 1000
        self._joining_since: float | None = None
        self._consumer = self._subscribe()
        # It sees past open transactions, and its requests wait behind no fetch.
        self._observer = connection.consumer(metadata_max_age_ms=_METADATA_AGE_MS)

    @property
    def settled(self) -> bool:
        return self._stable() and not self._changed.is_set()

    @property
    def problem(self) -> str | None:
        return self._gated.problem

    def partition_counts(self) -> dict[str, int]:
        with asking("count the partitions"):
            return {name: len(self._consumer.partitions_for_topic(name)) for name in self._topics}

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=LOOK_TIMEOUT_MS)
        self._observer.close(autocommit=False, timeout_ms=LOOK_TIMEOUT_MS)

    def _poll(self, timeout_ms: int) -> dict[TopicPartition, list[Record]]:
        self._watch_the_join()
        if self._broken:
            self._consumer.close(autocommit=False, timeout_ms=1000)
            self._consumer, self._broken = self._subscribe(), False
        try:
            # A join that completes between two polls is thrown away, so stay in the poll for it.
            timeout_ms = timeout_ms if self._stable() else _JOIN_POLL_MS
            polled = bounded_poll(self._consumer, timeout_ms, RECORDS_PER_POLL)
        except OffsetOutOfRangeError:
            self._changed.set()  # the next seek reports the gap
            return {}
        except KafkaError as error:
            self._start_anew()  # a consumer that has raised can spin for ever
            raise failure("read events", error) from error
        if self._changed.is_set():
            return {}  # they are read again after the seek
        return self._gated.screen(self._consumer, polled)

    def _watch_the_join(self) -> None:
        """One that new partitions began, and that outlasted its poll, is never taken up again."""
        if self._stable() or self._broken:
            self._joining_since = None
        elif self._joining_since is None:
            self._joining_since = time.monotonic()
        elif time.monotonic() - self._joining_since > self._longest_join_s:
            self._joining_since = None
            self._start_anew()

    def _start_anew(self) -> None:
        """The next poll leaves the group, and joins it with a new consumer."""
        self._broken = True
        self._changed.set()

    def _new_assignment(self) -> set[TopicPartition] | None:
        """Once for each rebalance. All are paused, and need a seek."""
        if not (self._stable() and self._changed.is_set()):
            return None
        self._changed.clear()
        self._gated.reset()
        assigned: set[TopicPartition] = self._consumer.assignment()
        self._consumer.pause(*assigned)
        return assigned

    def _high_watermarks(self, parts: list[TopicPartition]) -> PartOffsets:
        """Of those that have a leader."""
        with asking("look up the topics' end offsets"):
            return offsets_of_led(self._observer.end_offsets, parts, LOOK_TIMEOUT_MS)

    def _offsets_at(self, parts: list[TopicPartition], ts_ms: int) -> list[int]:
        with asking("look up offsets"):
            found = offsets_at(self._consumer, parts, ts_ms)
        return [found[part] for part in parts]

    def _seek(self, parts: list[TopicPartition], offsets: Sequence[int]) -> list[int]:
        with asking("look up offsets"):
            starts = offsets_of_all(self._observer.beginning_offsets, parts)
            ends = offsets_of_all(self._observer.end_offsets, parts)
        # A log can also end before an offset, when a leader without its tail was elected.
        reached = [min(max(offsets[n], starts[part]), ends[part]) for n, part in enumerate(parts)]
        if self.settled:
            for part, offset in zip(parts, reached, strict=True):
                self._consumer.seek(part, offset)
        return reached

    def _set_paused(self, part: TopicPartition, paused: bool) -> None:
        if self.settled:
            self._gated.set_paused(self._consumer, part, paused)

    def _stable(self) -> bool:
        return not self._broken and self._consumer.group_metadata().state == MemberState.STABLE

    def _subscribe(self) -> Any:
        consumer = self._connection.consumer(**self._config)
        consumer.subscribe(self._topics, listener=_Listener(consumer, self._changed))
        return consumer
