"""The users' own topics, as one router of a group reads them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.errors import KafkaError, NoError

from smcbandit.transport.connection import Connection, asking
from smcbandit.transport.gate import Gate
from smcbandit.transport.member import LOOK_TIMEOUT_MS, Member
from smcbandit.transport.offsets import position_of
from smcbandit.wire.records import Record

SourcePartition = tuple[str, int]  # topic, partition


class Commit(NamedTuple):
    offset: int
    note: str


class SourceReader(Member):
    def __init__(
        self,
        connection: Connection,
        group: str,
        topics: Sequence[str],
        session_timeout_ms: int,
        gates: Mapping[str, Gate],
    ) -> None:
        self._admin: KafkaAdminClient | None = None
        self._counts_when_assigned: dict[str, int] = {}
        super().__init__(
            connection,
            group,
            list(dict.fromkeys(topics)),
            session_timeout_ms,
            gates,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            fetch_max_wait_ms=20,  # each round has several requests that wait behind a fetch
        )

    def poll(self, timeout_ms: int) -> Mapping[SourcePartition, list[Record]]:
        return self._poll(timeout_ms)

    def new_assignment(self) -> set[SourcePartition] | None:
        if (assigned := self._new_assignment()) is not None:
            self._counts_when_assigned = self.partition_counts()
        elif self.settled and self.partition_counts() != self._counts_when_assigned:
            # When a join has spanned two polls, the client forgets to watch for new partitions.
            self._start_anew()
        return assigned

    def set_paused(self, part: SourcePartition, paused: bool) -> None:
        self._set_paused(TopicPartition(*part), paused)

    def position(self, part: SourcePartition) -> int:
        """Past the last record polled, and past any transaction markers after it."""
        with asking("look up offsets"):
            return position_of(self._consumer, TopicPartition(*part)) if self.settled else 0

    def offset_at(self, part: SourcePartition, ts_ms: int) -> int:
        return self._offsets_at([TopicPartition(*part)], ts_ms)[0]

    def seek(self, part: SourcePartition, offset: int) -> int:
        """Goes to the nearest offset that the log still has, and returns it."""
        return self._seek([TopicPartition(*part)], [offset])[0]

    def ends(self) -> dict[SourcePartition, int | None]:
        """Every partition's high watermark, whoever reads it; None for one with no leader."""
        counts = self.partition_counts().items()
        parts = [TopicPartition(topic, n) for topic, count in counts for n in range(count)]
        return dict.fromkeys(parts) | self._high_watermarks(parts)

    def topic_ids(self) -> dict[str, str]:
        with self._asking_admin("describe the topics") as admin:
            described = admin.describe_topics(self._topics)
        return {topic["name"]: str(topic.get("topic_id")) for topic in described}

    def commits(self) -> dict[SourcePartition, Commit]:
        """Of every partition, whoever reads it."""
        with self._asking_admin("read the group's offsets") as admin:
            found = admin.list_group_offsets(self._group)[self._group]
        return {
            part: Commit(each.offset, each.metadata)
            for part, each in found.items()
            if each.offset >= 0
        }

    def commit(self, commits: Mapping[SourcePartition, Commit]) -> None:
        with asking("commit offsets"):
            self._consumer.commit(_marks(commits), timeout_ms=LOOK_TIMEOUT_MS)

    def close(self) -> None:
        super().close()
        self._drop_admin()

    @contextmanager
    def _asking_admin(self, what: str) -> Iterator[KafkaAdminClient]:
        """One that fails is replaced, since it would go on asking a coordinator that has moved."""
        self._admin = self._admin or self._connection.admin()
        with asking(what):
            try:
                yield self._admin
            except KafkaError:
                self._drop_admin()
                raise

    def _drop_admin(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            admin.close()


def set_commits(
    connection: Connection, group: str, commits: Mapping[SourcePartition, Commit]
) -> None:
    """For a group that has no members."""
    with closing(connection.admin()) as admin, asking(f"set the offsets of group {group!r}"):
        for outcome in admin.alter_group_offsets(group, _marks(commits)).values():
            if outcome is not NoError:
                raise outcome()


def _marks(commits: Mapping[SourcePartition, Commit]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {TopicPartition(*part): OffsetAndMetadata(*each, -1) for part, each in commits.items()}
