"""What the worker needs of a log. Kafka is one, and the demo has one in memory.

Any call may raise BrokerError.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from smcbandit.transport.sender import OnDone
from smcbandit.wire.inputs import Input, Offsets
from smcbandit.wire.records import Batch, Progress, Record


class Inputs(Protocol):
    """The event topics, as one member of a group sees them."""

    @property
    def settled(self) -> bool:
        """False from the start of a rebalance until `new_assignment` has told its result."""

    @property
    def problem(self) -> str | None:
        """Why some records must wait, though Kafka has them."""

    def poll(self, timeout_ms: int) -> list[Batch]: ...

    def new_assignment(self) -> set[int] | None:
        """The partitions now owned, once for each rebalance. All are paused and need a seek."""

    def partition_counts(self) -> dict[str, int]:
        """By topic: as last heard, or 0."""

    def committed(self, partition: int) -> Offsets | None: ...

    def offsets_at(self, partition: int, ts_ms: int) -> Offsets:
        """The first records at or after a time; the ends, where there are none."""

    def seek(self, partition: int, offsets: Offsets) -> Offsets:
        """Goes to the nearest offsets that the log still has, and returns them."""

    def set_paused(self, partition: int, source: Input, paused: bool) -> None: ...

    def progress(self, partitions: Collection[int]) -> dict[int, dict[Input, Progress]]:
        """With fresh end offsets. Leaves out a trailing input that cannot be read, and a partition
        if any other input has no leader."""

    def commit(self, partition: int, offsets: Offsets) -> None:
        """Raises if the group has moved on without this member."""


class Feed(Protocol):
    """One whole topic, from its start."""

    @property
    def caught_up(self) -> bool:
        """Whether it has read all that the topic held when it was first reached."""

    def read(self, timeout_ms: int) -> Sequence[Record]: ...


class Outputs(Protocol):
    def send(
        self,
        topic: str,
        key: bytes,
        value: bytes | None,
        on_done: OnDone | None = None,
        partition: int | None = None,
    ) -> None:
        """`on_done` hears how it went, within this call or another. Without it, `flush` does.

        By default the key picks the partition.
        """

    def append(
        self, topic: str, partition: int, records: Sequence[tuple[bytes, bytes | None]]
    ) -> list[int]:
        """Takes keys and values. Returns their offsets, once they and what went before are done."""

    def ends(self, topic: str, partitions: Sequence[int]) -> dict[int, int]:
        """The end offset of each that has a leader."""

    def first_offset(self, topic: str, partition: int) -> int: ...

    def leaderless(self, topic: str) -> list[int]: ...

    def largest_record(self, topic: str) -> int:
        """In bytes."""

    def read(self, topic: str, partition: int, start: int, end: int) -> Iterator[Record]: ...

    def flush(self) -> None:
        """Returns once all sent so far is safe."""

    def collect(self) -> None:
        """Tells of the sends that are done, and waits for none."""

    def scan(self, topic: str) -> Iterator[Record]:
        """All that the topic holds. Then raises LeaderlessError, if it had to leave some out."""

    def follow(self, topic: str) -> Feed: ...
