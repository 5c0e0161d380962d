"""Holds a partition at a record that cannot be decoded yet, such as one whose schema is to come."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from kafka import TopicPartition

from smcbandit.wire.records import Record

Polled = dict[TopicPartition, list[Record]]


class Gate(Protocol):
    def count_readable(self, records: Sequence[Record]) -> int:
        """From the first. It never waits."""

    def problem_with(self, record: Record) -> str | None: ...


class GatedPartitions:
    """The consumer goes back to that record, so its position and the lag stay true."""

    def __init__(self, gates: Mapping[str, Gate]) -> None:
        """By topic."""
        self._gates = gates
        self._held: dict[TopicPartition, Record] = {}
        self._wanted: set[TopicPartition] = set()  # those that their reader has not paused

    @property
    def problem(self) -> str | None:
        for part, record in self._held.items():
            if why := self._gates[part.topic].problem_with(record):
                return f"topic {part.topic!r} waits: {why}"
        return None

    def reset(self) -> None:
        self._held, self._wanted = {}, set()

    def set_paused(self, consumer: Any, part: TopicPartition, paused: bool) -> None:
        (self._wanted.discard if paused else self._wanted.add)(part)
        (consumer.pause if paused or part in self._held else consumer.resume)(part)

    def screen(self, consumer: Any, polled: Polled) -> Polled:
        """Call it after every poll, while the assignment stands."""
        for part, record in list(self._held.items()):
            if self._gates[part.topic].count_readable([record]):
                del self._held[part]
                self.set_paused(consumer, part, part not in self._wanted)
        for part, records in polled.items():
            gate = self._gates.get(part.topic)
            if gate and (count := gate.count_readable(records)) < len(records):
                self._held[part] = records[count]
                consumer.pause(part)
                consumer.seek(part, records[count].offset)
                del records[count:]
        return {part: records for part, records in polled.items() if records}
