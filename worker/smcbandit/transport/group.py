"""A consumer-group member that reads partition n of several topics together.

Nothing is read from a partition until `seek` says where, because checkpoints hold the offsets.
"""

from collections.abc import Collection, Mapping
from contextlib import closing

from kafka import OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.range import RangePartitionAssignor

from smcbandit.transport.connection import TIMEOUT_MS, Connection, asking
from smcbandit.transport.gate import Gate
from smcbandit.transport.member import LOOK_TIMEOUT_MS, Member
from smcbandit.transport.offsets import offsets_of_led, position_of
from smcbandit.wire.inputs import Input, Offsets
from smcbandit.wire.records import Batch, Progress


class GroupReader(Member):
    def __init__(
        self,
        connection: Connection,
        group: str,
        topics: Mapping[Input, str],
        session_ms: int,
        gates: Mapping[str, Gate],
    ) -> None:
        # Only the range assignor keeps partition n of all the topics together.
        pairing = {"partition_assignment_strategy": [RangePartitionAssignor]}
        super().__init__(connection, group, list(topics.values()), session_ms, gates, **pairing)
        self._sources = {topic: source for source, topic in topics.items()}
        self._assigned: set[TopicPartition] = set()

    def poll(self, timeout_ms: int) -> list[Batch]:
        polled = self._poll(timeout_ms).items()
        return [Batch(part.partition, self._sources[part.topic], own) for part, own in polled]

    def new_assignment(self) -> set[int] | None:
        if (assigned := self._new_assignment()) is None:
            return None
        self._assigned = assigned
        pacing = [topic for topic, source in self._sources.items() if not source.trails]
        partitions = [int(part.partition) for part in assigned if part.topic in pacing]
        # Unequal counts are the worker's to explain.
        is_paired = len(partitions) == len(set(partitions)) * len(pacing)
        if not is_paired and len(set(self.partition_counts().values())) == 1:
            raise ValueError(
                f"group {self._group!r} has not given this worker the same partitions of "
                f"{' and '.join(pacing)}: the group must hold only smcbandit workers"
            )
        return set(partitions)

    def committed(self, partition: int) -> Offsets | None:
        with asking("read the group's offsets"):
            parts = self._parts(partition).items()
            found = {k: self._consumer.committed(part, timeout_ms=TIMEOUT_MS) for k, part in parts}
        return {source: offset for source, offset in found.items() if offset is not None} or None

    def offsets_at(self, partition: int, ts_ms: int) -> Offsets:
        parts = self._parts(partition)
        return dict(zip(parts, self._offsets_at(list(parts.values()), ts_ms), strict=True))

    def seek(self, partition: int, offsets: Offsets) -> Offsets:
        held = self._held(partition)
        led = self._high_watermarks(list(held.values())) if any(k.trails for k in held) else {}
        parts = {source: part for source, part in held.items() if not source.trails or part in led}
        reached = self._seek(list(parts.values()), [offsets[source] for source in parts])
        for source in held.keys() - parts.keys() if self.settled else ():
            self._consumer.seek(held[source], offsets[source])  # unchecked, until it has a leader
        return offsets | dict(zip(parts, reached, strict=True))

    def set_paused(self, partition: int, source: Input, paused: bool) -> None:
        if part := self._held(partition).get(source):
            self._set_paused(part, paused)

    def progress(self, partitions: Collection[int]) -> dict[int, dict[Input, Progress]]:
        parts = [part for partition in partitions for part in self._held(partition).values()]
        ends = self._high_watermarks(parts)
        with asking("look up the topics' end offsets"):
            positions = {part: position_of(self._consumer, part) for part in ends}
            behind = [part for part, end in ends.items() if positions[part] < end]
            stable = ends | offsets_of_led(self._consumer.end_offsets, behind, LOOK_TIMEOUT_MS)
        known = {p: Progress(positions[p], min(stable[p], end), end) for p, end in ends.items()}
        return {
            partition: {source: known[part] for source, part in own.items() if part in known}
            for partition in partitions
            for own in [self._held(partition)]
            if all(source.trails or part in known for source, part in own.items())
        }

    def commit(self, partition: int, offsets: Offsets) -> None:
        marks = {part: OffsetAndMetadata(offsets[k]) for k, part in self._held(partition).items()}
        with asking("commit offsets"):
            self._consumer.commit(marks, timeout_ms=LOOK_TIMEOUT_MS)

    def _parts(self, partition: int) -> dict[Input, TopicPartition]:
        return {source: TopicPartition(topic, partition) for topic, source in self._sources.items()}

    def _held(self, partition: int) -> dict[Input, TopicPartition]:
        """While only some members read a trailing input, as in a rolling restart that turns it on,
        its partitions are dealt out apart from the rest. One that is not with its own waits."""
        parts = self._parts(partition).items()
        return {k: part for k, part in parts if not k.trails or part in self._assigned}


def has_members(connection: Connection, group: str) -> bool:
    with closing(connection.admin()) as admin, asking(f"describe group {group!r}"):
        return bool(admin.describe_groups([group])[group]["members"])
