"""A copy of the routers' offsets in the state topic, since Kafka forgets those of an idle group."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from smcbandit.service.ports import Outputs
from smcbandit.service.storage.origin import may_be_same
from smcbandit.service.storage.state_log import StateLog
from smcbandit.transport.connection import BrokerError
from smcbandit.transport.partitioning import partition_of_key
from smcbandit.transport.sources import Commit, SourcePartition

_NAME = "offsets"

log = logging.getLogger(__name__)


class _Bookmark(NamedTuple):
    topic: str
    topic_id: str  # an offset means nothing in a topic that was made anew
    partition: int
    commit: Commit


class Bookmarks:
    """Each router writes the whole group's, under one key."""

    def __init__(self, outputs: Outputs, topic: str, num_partitions: int, group: str) -> None:
        self._outputs, self._topic = outputs, topic
        self._key = StateLog.key_of(group, _NAME)
        self._log = StateLog(outputs, topic, partition_of_key(self._key, num_partitions), group)

    def save(self, commits: Mapping[SourcePartition, Commit], topic_ids: Mapping[str, str]) -> None:
        marks = [
            _Bookmark(topic, topic_ids[topic], partition, commit)
            for (topic, partition), commit in commits.items()
            if topic in topic_ids
        ]
        self._outputs.send(self._topic, self._key, msgspec.json.encode(marks), _note_failure)

    def load(self, topic_ids: Mapping[str, str]) -> dict[SourcePartition, Commit]:
        newest = next((each.value for each in self._log.from_the_end() if each.name == _NAME), None)
        return {
            (mark.topic, mark.partition): mark.commit
            for mark in msgspec.json.decode(newest or b"[]", type=list[_Bookmark])
            if mark.topic in topic_ids and may_be_same(topic_ids[mark.topic], mark.topic_id)
        }


def _note_failure(error: BrokerError | None) -> None:
    if error:
        log.warning("the copy of the routers' offsets is out of date: %s", error)
