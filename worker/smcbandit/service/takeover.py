"""Taking up partitions: restore each one's task, claim an epoch, and seek."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from smcbandit.service.checkpoints import CheckpointError, DiskCheckpoints
from smcbandit.service.log import Inputs, Outputs
from smcbandit.service.settings import Settings
from smcbandit.service.shard import Shard
from smcbandit.stream.catalogue import Catalogue
from smcbandit.stream.publisher import Publisher
from smcbandit.stream.state import TaskState
from smcbandit.stream.task import Task
from smcbandit.wire.codec import encode, latest_decisions
from smcbandit.wire.records import Input

log = logging.getLogger(__name__)


class Layout(NamedTuple):
    num_partitions: int
    identity: dict[str, str]  # a checkpoint's offsets mean nothing where any of this differs


@dataclass
class Takeover:
    settings: Settings
    layout: Layout
    inputs: Inputs
    outputs: Outputs
    checkpoints: DiskCheckpoints
    catalogue: Catalogue

    def take(
        self, partitions: Collection[int], held: Mapping[int, Shard], wall_ms: int
    ) -> dict[int, Shard]:
        """Partitions already `held` keep their task, but another owner may have come between."""
        # Read before claiming: a slow claimant must not build on a later claimant's epoch.
        records = self.outputs.scan(self.settings.decisions.topic)
        published, _ = latest_decisions(records, self.settings.decisions.format)
        base = max((decision.epoch for decision in published.values()), default=0) + 1
        shards = {}
        for partition in sorted(partitions):
            config = self.settings.task_config(
                partition, self.layout.num_partitions, self.catalogue
            )
            origin = self.layout.identity | {"partition": str(partition)}
            if partition in held:
                task = held[partition].task
            else:
                task = Task(self._restore(partition, origin, wall_ms), config)
            self._seek(partition, task.state)
            inherited = {key: value for key, value in published.items() if config.is_home(key)}
            publisher = Publisher(config.publish, base + self._claim(partition, wall_ms), inherited)
            shards[partition] = Shard(task, publisher, origin)
        return shards

    def _restore(self, partition: int, origin: dict[str, str], wall_ms: int) -> TaskState:
        # Asked first, because an owner commits only after it has saved.
        was_read = self.inputs.has_committed(partition)
        checkpoint = self.checkpoints.load(partition)
        if checkpoint is None:
            if was_read:
                raise CheckpointError(
                    f"group {self.settings.group!r} has read partition {partition} before, but "
                    f"{self.checkpoints.folder} has no checkpoint of it: set `state_dir` to the "
                    "folder that the group's workers use, or set a new `group` to start afresh"
                )
            return self._start_afresh(partition, wall_ms)
        for what, value in origin.items():
            if checkpoint.origin.get(what) != value:
                raise CheckpointError(
                    f"the checkpoint of partition {partition} in {self.checkpoints.folder} was "
                    f"made with {what} {checkpoint.origin.get(what)}, and now it is {value}: "
                    "connect to the same topics as before, or set a new `group` to start afresh"
                )
        state = checkpoint.state
        log.info(
            "partition %d: restored %d campaigns at offsets %s",
            partition,
            len(state.campaigns),
            state.offsets,
        )
        return state

    def _start_afresh(self, partition: int, wall_ms: int) -> TaskState:
        earliest = self.inputs.offsets_at(partition, 0)
        offsets = self.inputs.offsets_at(partition, self.settings.start_time(wall_ms))
        log.info(
            "partition %d: first run, with start_from=%s, skips %d impression and %d click records",
            partition,
            self.settings.start_from,
            *(offsets[source] - earliest[source] for source in Input),
        )
        return TaskState(offsets)

    def _seek(self, partition: int, state: TaskState) -> None:
        reached = self.inputs.seek(partition, state.offsets)
        for topic, wanted, offset in zip(self.settings.inputs, state.offsets, reached, strict=True):
            if offset != wanted:
                log.error(
                    "partition %d of %r no longer has offset %d: going on from %d, a gap of %d",
                    *(partition, topic.topic, wanted, offset, abs(offset - wanted)),
                )
        state.offsets[:] = reached

    def _claim(self, partition: int, wall_ms: int) -> int:
        state, claim = self.settings.state, {"group": self.settings.group, "ts_ms": wall_ms}
        return self.outputs.send_and_wait(
            state.topic, partition, b"claim", encode(claim, state.format)
        )
