"""Writes a shard's checkpoint to disk and to the mirror, and commits its offsets."""

import logging
from collections.abc import Callable

from smcbandit.service.checkpoints import DiskCheckpoints
from smcbandit.service.log import Inputs
from smcbandit.service.shard import Shard
from smcbandit.stream import snapshot
from smcbandit.stream.snapshot import Snapshot
from smcbandit.transport.connection import BrokerError

log = logging.getLogger(__name__)


class Saver:
    def __init__(self, disk: DiskCheckpoints, inputs: Inputs, clock: Callable[[], int]) -> None:
        self.failures = {"disk": 0, "mirror": 0}
        self._disk, self._inputs, self._clock = disk, inputs, clock

    def save(self, partition: int, shard: Shard, to_mirror: bool = True) -> bool:
        """Returns whether either store has it."""
        shard.tried_saving_ms = self._clock()
        data = snapshot.encode(Snapshot(shard.origin, shard.task.state))
        on_disk = self._attempt("disk", partition, lambda: self._disk.save(partition, data))
        mirrored = to_mirror and self._attempt(
            "mirror", partition, lambda: shard.mirror.save(data, shard.origin)
        )
        if mirrored:
            shard.mirrored_offsets = list(shard.task.state.offsets)
        if on_disk or mirrored:
            shard.saved_ms = shard.tried_saving_ms
        return on_disk or mirrored

    def commit(self, partition: int, shard: Shard) -> bool:
        """Returns whether the group took it, which proves that this worker is still a member.

        Only what is mirrored is committed, since no worker will start empty where an offset is.
        """
        if shard.mirrored_offsets is None or not self._inputs.settled:
            return False
        try:
            self._inputs.commit(partition, shard.mirrored_offsets)
        except BrokerError as error:
            log.warning("%s", error)
            return False
        return True

    def _attempt(self, store: str, partition: int, write: Callable[[], None]) -> bool:
        try:
            write()
        except (OSError, BrokerError) as error:
            self.failures[store] += 1
            log.error("cannot checkpoint partition %d to the %s: %s", partition, store, error)
            return False
        return True
