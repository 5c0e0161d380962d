"""The worker's loop: poll, feed the tasks, and about once a second learn, publish and save."""

import logging
from collections.abc import Callable

from smcbandit.service.checkpoints import CheckpointError, DiskCheckpoints
from smcbandit.service.log import Inputs, Outputs
from smcbandit.service.outbox import Outbox
from smcbandit.service.report import PartitionReport, Report
from smcbandit.service.saver import Saver
from smcbandit.service.settings import Settings
from smcbandit.service.shard import Shard
from smcbandit.service.takeover import Layout, Takeover
from smcbandit.service.throttle import Throttle
from smcbandit.transport.connection import BrokerError
from smcbandit.wire.records import Input, Progress

_POLL_MS = 200

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        inputs: Inputs,
        outputs: Outputs,
        checkpoints: DiskCheckpoints,
        clock: Callable[[], int],
    ) -> None:
        """`clock` gives the wall time in milliseconds."""
        self.report = Report(alive_ms=clock())
        self._settings = settings
        self._inputs, self._outputs, self._clock = inputs, outputs, clock
        self._catalogue = settings.catalogue()
        self._specs = outputs.follow(settings.campaigns.topic)
        self._takeover = Takeover(settings, layout, inputs, outputs, checkpoints, self._catalogue)
        self._saver = Saver(checkpoints, inputs, clock)
        self._outbox = Outbox(settings, outputs)
        self._warnings = Throttle(4)
        self._shards: dict[int, Shard] = {}
        self._to_take: set[int] | None = None
        self._ticked_ms = 0
        self._in_trouble = False

    def run_once(self) -> None:
        """Outlasts trouble with the broker. After any other error, the worker must not go on."""
        try:
            # A campaign restored before its spec is read would be moved to the default one.
            if not self._specs.caught_up:
                self._read_specs(_POLL_MS)
            if not self._specs.caught_up:
                self._report("reading the campaigns topic")
                return
            self._read()
            if not self._inputs.settled:
                self._report("joining the consumer group")
            elif self._is_due(self._ticked_ms, self._settings.publish.interval):
                self._tick()
        except BrokerError as error:
            problem = f"Kafka at {self._settings.bootstrap}: {error}"
            if self._warnings.allows("broker", self._clock()):
                log.warning("%s; trying again", problem)
            self._in_trouble = True
            self._report(problem)

    def stop(self) -> None:
        """Saves every partition; raises CheckpointError if any could not be saved."""
        self._report("stopping")
        unsaved = [
            number for number, shard in self._shards.items() if not self._save(number, shard)
        ]
        if unsaved:
            raise CheckpointError(f"partitions {unsaved} will restart from an earlier checkpoint")

    def _read(self) -> None:
        for batch in self._inputs.poll(_POLL_MS):
            self._shards[batch.partition].consume(batch)
            self._steer(batch.partition)
        if (assigned := self._inputs.new_assignment()) is not None:
            for partition in self._shards.keys() - assigned:
                self._save(partition, self._shards.pop(partition), is_owned=False)
            self._to_take = assigned
        # Until this succeeds, all that is new stays paused.
        if self._to_take is not None and self._inputs.settled:
            self._shards |= self._takeover.take(self._to_take, self._shards, self._clock())
            self._to_take, self._ticked_ms = None, 0
            log.info("working on partitions %s", sorted(self._shards))

    def _steer(self, partition: int) -> None:
        for source in Input:
            self._inputs.set_paused(partition, source, self._shards[partition].should_pause(source))

    def _read_specs(self, timeout_ms: int) -> None:
        errors = self._catalogue.read(self._specs.read(timeout_ms), self._settings.campaigns.format)
        for key, error in errors.items():
            log.error("the spec of %r is not used: %s", key, error)

    def _tick(self) -> None:
        try:
            progress = self._look()
            for partition, shard in self._shards.items():
                self._tend(partition, shard, progress[partition])
            if self._in_trouble:
                log.info("Kafka is answering again")
            self._in_trouble = False
        except BrokerError:
            self._in_trouble = True
            for shard in self._shards.values():
                shard.publisher.forget_published()
            raise
        finally:
            for partition, shard in self._shards.items():
                if self._is_due(shard.tried_saving_ms, self._settings.checkpoint_interval):
                    self._save(partition, shard)
            # Timed from the end, so that reading gets its turn however long a tick takes.
            self._ticked_ms = self._clock()
        waiting = [number for number, shard in self._shards.items() if not shard.may_publish]
        self._report(f"the group has not confirmed partitions {waiting}" if waiting else None)

    def _look(self) -> dict[int, list[Progress]]:
        try:
            progress = self._inputs.progress(self._shards)
            self._takeover.check_partition_count()
            self._read_specs(timeout_ms=0)
            bounds = self._outputs.bounds(self._settings.state.topic, list(self._shards))
            for shard, (_, end) in zip(self._shards.values(), bounds, strict=True):
                if shard.mirror.watch(end):  # a zombie's decisions may lie over this worker's
                    shard.publisher.forget_published()
        except BrokerError:
            for shard in self._shards.values():
                shard.tick(self._clock(), None)  # an input that cannot be seen is not idle
            raise
        return progress

    def _tend(self, partition: int, shard: Shard, progress: list[Progress]) -> None:
        shard.tick(self._clock(), progress)
        if shard.is_superseded:
            self._dispute(partition, shard)
        elif not shard.confirmed:
            # A worker that was frozen before its claim may have the highest epoch and no right.
            if shard.mirrored_offsets is None:
                self._saver.save(partition, shard)
            shard.confirmed = self._saver.commit(partition, shard)
        if shard.may_publish:
            self._outbox.send_from(partition, shard, self._clock())
        self._steer(partition)

    def _dispute(self, partition: int, shard: Shard) -> None:
        """Someone has claimed the partition since this worker did. Only the group can say who."""
        if shard.confirmed:
            log.warning("another worker has claimed partition %d", partition)
            shard.mirror.give_way()
            shard.confirmed = False
        if shard.mirrored_offsets is None:
            self._saver.save(partition, shard)
        if self._saver.commit(partition, shard):
            self._to_take = {partition, *(self._to_take or ())}

    def _save(self, partition: int, shard: Shard, is_owned: bool = True) -> bool:
        # While Kafka is away, each try at it would hold the loop for its whole timeout.
        reachable = not self._in_trouble
        saved = self._saver.save(partition, shard, to_mirror=reachable and not shard.is_superseded)
        if reachable and is_owned:
            self._saver.commit(partition, shard)
        return saved

    def _is_due(self, last_ms: int, interval_ms: int) -> bool:
        return not 0 <= self._clock() - last_ms < interval_ms  # a wall clock can be set back

    def _report(self, not_ready: str | None) -> None:
        partitions = {number: PartitionReport.of(shard) for number, shard in self._shards.items()}
        sent, failures = self._outbox.decisions_sent, dict(self._saver.failures)
        self.report = Report(self._clock(), not_ready, partitions, sent, failures)
