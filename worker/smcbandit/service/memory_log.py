"""A log in memory, with one partition a topic, for running the worker without a broker."""

import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice

from smcbandit.transport.sender import OnDone
from smcbandit.wire.inputs import Input, Offsets
from smcbandit.wire.records import Batch, PlainRecord, Progress, Record

RETAINED_RECORDS = 100_000
_RECORDS_PER_POLL = 2000


class MemoryLog:
    """The worker's `Outputs`. Like a broker's retention, it drops a topic's oldest records."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self._topics: dict[str, deque[PlainRecord]] = defaultdict(
            lambda: deque(maxlen=RETAINED_RECORDS)
        )
        self.committed: Offsets | None = None

    def end(self, topic: str) -> int:
        records = self._topics[topic]
        return records[-1].offset + 1 if records else 0

    def first_offset(self, topic: str, partition: int) -> int:
        return self.end(topic) - len(self._topics[topic])

    def since(self, topic: str, offset: int, count: int = RETAINED_RECORDS) -> list[PlainRecord]:
        newest_first = islice(reversed(self._topics[topic]), self.end(topic) - offset)
        return list(newest_first)[::-1][:count]

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        on_done: OnDone | None = None,
        partition: int | None = None,
    ) -> None:
        self._topics[topic].append(PlainRecord(self.end(topic), self._clock(), key, value))
        if on_done:
            on_done(None)

    def append(
        self, topic: str, partition: int, records: Sequence[tuple[bytes, bytes | None]]
    ) -> list[int]:
        for key, value in records:
            self.send(topic, key, value)
        return list(range(self.end(topic) - len(records), self.end(topic)))

    def ends(self, topic: str, partitions: Sequence[int]) -> dict[int, int]:
        return dict.fromkeys(partitions, self.end(topic))

    def leaderless(self, topic: str) -> list[int]:
        return []

    def largest_record(self, topic: str) -> int:
        return sys.maxsize

    def read(self, topic: str, partition: int, start: int, end: int) -> Iterator[Record]:
        return (record for record in self.since(topic, start) if record.offset < end)

    def flush(self) -> None:
        """A send to memory is safe at once."""

    def collect(self) -> None:
        """A send to memory is told of at once."""

    def scan(self, topic: str) -> Iterator[Record]:
        return iter(self._topics[topic])

    def follow(self, topic: str) -> "MemoryFeed":
        return MemoryFeed(self, topic)


class MemoryFeed:
    def __init__(self, log: MemoryLog, topic: str) -> None:
        self.caught_up = False
        self._log, self._topic, self._next = log, topic, 0

    def read(self, timeout_ms: int) -> Sequence[Record]:
        records = self._log.since(self._topic, self._next)
        self._next, self.caught_up = self._log.end(self._topic), True
        return records


class MemoryInputs:
    """The worker's `Inputs`, as the only member of its group."""

    def __init__(self, log: MemoryLog, topics: Mapping[Input, str]) -> None:
        self.settled, self.problem = False, None
        self._log, self._topics = log, topics
        self._positions = dict.fromkeys(topics, 0)
        self._paused = dict.fromkeys(topics, True)

    def poll(self, timeout_ms: int) -> list[Batch]:
        batches = []
        for source, topic in self._topics.items():
            if self._paused[source]:
                continue
            if records := self._log.since(topic, self._positions[source], _RECORDS_PER_POLL):
                self._positions[source] = records[-1].offset + 1
                batches.append(Batch(0, source, records))
        return batches

    def new_assignment(self) -> set[int] | None:
        if self.settled:
            return None
        self.settled, self._paused = True, dict.fromkeys(self._topics, True)
        return {0}

    def partition_counts(self) -> dict[str, int]:
        return dict.fromkeys(self._topics.values(), 1)

    def committed(self, partition: int) -> Offsets | None:
        return self._log.committed

    def offsets_at(self, partition: int, ts_ms: int) -> Offsets:
        log = self._log
        return {
            source: next((r.offset for r in log.scan(own) if r.timestamp >= ts_ms), log.end(own))
            for source, own in self._topics.items()
        }

    def seek(self, partition: int, offsets: Offsets) -> Offsets:
        self._positions = {
            source: min(
                max(offsets[source], self._log.first_offset(topic, 0)), self._log.end(topic)
            )
            for source, topic in self._topics.items()
        }
        return dict(self._positions)

    def set_paused(self, partition: int, source: Input, paused: bool) -> None:
        self._paused[source] = paused

    def progress(self, partitions: Collection[int]) -> dict[int, dict[Input, Progress]]:
        ends = {source: self._log.end(topic) for source, topic in self._topics.items()}
        own = {source: Progress(self._positions[source], end, end) for source, end in ends.items()}
        return dict.fromkeys(partitions, own)

    def commit(self, partition: int, offsets: Offsets) -> None:
        self._log.committed = dict(offsets)
