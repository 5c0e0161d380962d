"""What the worker needs of a log. Kafka is one, and the demo has one in memory.

Any call may raise BrokerError.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from smcbandit.wire.records import Batch, Input, Progress, Record


class Inputs(Protocol):
    """The two event topics, as one member of a group sees them. Offsets come in input order."""

    @property
    def settled(self) -> bool:
        """False from the start of a rebalance until `new_assignment` has told its result."""

    def poll(self, timeout_ms: int) -> list[Batch]: ...

    def new_assignment(self) -> set[int] | None:
        """The partitions now owned, once for each rebalance. All are paused and need a seek."""

    def partition_counts(self) -> list[int]:
        """As last heard, or 0."""

    def committed(self, partition: int) -> list[int] | None: ...

    def offsets_at(self, partition: int, ts_ms: int) -> list[int]:
        """The first records at or after a time; the ends, where there are none."""

    def seek(self, partition: int, offsets: Sequence[int]) -> list[int]:
        """Goes to the nearest offsets that the log still has, and returns them."""

    def set_paused(self, partition: int, source: Input, paused: bool) -> None: ...

    def progress(self, partitions: Collection[int]) -> dict[int, list[Progress]]:
        """With fresh end offsets."""

    def commit(self, partition: int, offsets: Sequence[int]) -> None:
        """Raises if the group has moved on without this member."""


class Feed(Protocol):
    """One whole topic, from its start."""

    @property
    def caught_up(self) -> bool:
        """Whether it has read all that the topic held when it was first reached."""

    def read(self, timeout_ms: int) -> Sequence[Record]: ...


class Outputs(Protocol):
    def send(self, topic: str, key: bytes | None, value: bytes | None) -> None: ...

    def append(
        self, topic: str, partition: int, records: Sequence[tuple[bytes, bytes | None]]
    ) -> list[int]:
        """Takes keys and values. Returns their offsets, once all sent so far is safe."""

    def bounds(self, topic: str, partitions: Sequence[int]) -> list[tuple[int, int]]:
        """Each one's first offset, and its end."""

    def read(self, topic: str, partition: int, start: int, end: int) -> Iterator[Record]: ...

    def flush(self) -> None:
        """Returns once all sent so far is safe."""

    def check(self) -> None:
        """Raises if a send has been lost."""

    def scan(self, topic: str) -> Iterator[Record]:
        """All that the topic holds."""

    def follow(self, topic: str) -> Feed: ...
