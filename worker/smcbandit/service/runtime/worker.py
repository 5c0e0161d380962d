"""The worker's loop: poll, feed the tasks, and about once a second learn, publish and save."""

import logging
from collections import Counter, defaultdict
from contextlib import suppress

from smcbandit.service.config.settings import Settings
from smcbandit.service.metrics.report import Report
from smcbandit.service.ports import Inputs, Outputs
from smcbandit.service.runtime.outbox import Outbox
from smcbandit.service.runtime.partition import OwnedPartition, Stage
from smcbandit.service.runtime.takeover import Takeover
from smcbandit.service.runtime.untaken import Untaken
from smcbandit.service.storage.disk import DiskCheckpoints
from smcbandit.service.storage.origin import CheckpointError, Layout
from smcbandit.service.storage.saver import Storage
from smcbandit.service.timing import Clock, Throttle, allowance, has_passed
from smcbandit.transport.connection import BrokerError
from smcbandit.wire.decisions import HOLDS

_POLL_MS = 200
_SAVING_MS = 30  # between polls
_LEADER_CHECK_MS = 15_000
# The share of the publish interval that the models may have. On a backlog, reading comes first.
_LEARNING_SHARE, _LEARNING_SHARE_BEHIND = 0.4, 0.03
_HELD = "holds its allocations", "learns nothing from conversions"

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        inputs: Inputs,
        outputs: Outputs,
        disk: DiskCheckpoints,
        clock: Clock,
    ) -> None:
        self.report = Report(clock(), layout.num_partitions)
        self._settings, self._interval_ms = settings, settings.publish.interval
        self._inputs, self._outputs, self._clock = inputs, outputs, clock
        self._catalogue, self._budget = settings.catalogue(), settings.memory_budget()
        self._specs = outputs.follow(settings.campaigns.topic)
        self._failures = Counter(self.report.checkpoint_failures)
        storage = Storage(disk, inputs, clock, settings.checkpoint_interval, self._failures)
        self._takeover = Takeover(
            settings, layout, inputs, outputs, storage, self._catalogue, self._budget
        )
        self._outbox = Outbox(settings, outputs, clock)
        self._warnings, self._holds = Throttle(4), Throttle(1)
        self._owned: dict[int, OwnedPartition] = {}
        self._untaken = Untaken(clock)  # any of these that it holds is suspended
        self._ticked_ms = self._read_specs_ms = self._checked_leaders_ms = 0
        self._in_trouble = False  # Kafka is then not tried for checkpoints, which would take long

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
            elif has_passed(self._clock, self._ticked_ms, self._interval_ms):
                self._tick()
        except BrokerError as error:
            problem = self._describe(error)
            if self._warnings.allows("broker", self._clock()):
                log.warning("%s; trying again", problem)
            self._in_trouble = True
            self._report(problem)
        if self._inputs.settled:
            self._keep_saving()

    def stop(self) -> None:
        """Saves every partition; raises CheckpointError if any could not be saved."""
        self._report("stopping")
        unsaved = []
        for partition in self._owned.values():
            if not partition.saver.save(self._may_mirror(partition)):
                unsaved.append(partition.number)
            if not self._in_trouble:
                partition.saver.commit()
        if unsaved:
            raise CheckpointError(f"partitions {unsaved} will restart from an earlier checkpoint")

    @property
    def _working(self) -> list[OwnedPartition]:
        return [each for each in self._owned.values() if each.stage is not Stage.SUSPENDED]

    def _read(self) -> None:
        until_tick_ms = self._ticked_ms + self._interval_ms - self._clock()
        is_saving = any(each.saver.is_busy for each in self._owned.values())
        batches = self._inputs.poll(0 if is_saving else min(max(until_tick_ms, 0), _POLL_MS))
        try:
            # Before the events, which may be newer than a pause or a deletion that is still unread.
            if has_passed(self._clock, self._read_specs_ms, self._interval_ms):
                self._read_specs(timeout_ms=0)
        finally:
            for batch in batches:
                self._owned[batch.partition].task.consume(batch.source, batch.records)
                self._steer(self._owned[batch.partition])
        if (assigned := self._inputs.new_assignment()) is not None:
            self._reassign(assigned)
        if self._inputs.settled and (due := self._untaken.due()):
            self._take(due)

    def _reassign(self, assigned: set[int]) -> None:
        self._untaken.reset(assigned)
        for partition in list(self._owned.values()):
            partition.suspend()
            if partition.number not in assigned:
                del self._owned[partition.number]
                partition.saver.save(self._may_mirror(partition))
        self._recount_memory()

    def _take(self, partitions: list[int]) -> None:
        for partition in self._owned.values():
            partition.saver.abandon()  # a restore needs the memory
        try:
            taken, failed = self._takeover.take(partitions, self._owned)
        except BrokerError as error:
            taken, failed = {}, dict.fromkeys(partitions, self._describe(error))
        self._owned |= taken
        self._recount_memory()
        self._untaken.note(taken, failed)
        if failed and self._warnings.allows("takeover", self._clock()):
            log.warning("cannot take up %s; trying again", _by_partitions(failed))
        if taken:
            self._ticked_ms = 0
            log.info("working on partitions %s", sorted(each.number for each in self._working))

    def _read_specs(self, timeout_ms: int) -> None:
        self._read_specs_ms = self._clock()
        errors = self._catalogue.read(self._specs.read(timeout_ms), self._settings.campaigns.format)
        for key, error in errors.items():
            log.error("the spec of %r is not used: %s", key, error)

    def _tick(self) -> None:
        started_ms = self._clock()
        try:
            self._look()
            self._tick_partitions()
            self._retake_if_decisions_are_back()
            if self._in_trouble:
                log.info("Kafka is answering again")
            self._in_trouble = False
        except BrokerError:
            for partition in self._owned.values():
                partition.task.republish()
            raise
        finally:
            self._untaken.add(self._owned.keys() - {each.number for each in self._working})
            # A long tick is timed from its end, so that reading always gets its turn.
            is_long = has_passed(self._clock, started_ms, self._interval_ms * 2 // 3)
            self._ticked_ms = self._clock() if is_long else started_ms
        problems = {each.number: why for each in self._working if (why := each.problem)}
        if problems and self._warnings.allows("partition", self._clock()):
            log.warning("%s", _by_partitions(problems))
        if (waiting := self._inputs.problem) and self._warnings.allows("waiting", self._clock()):
            log.warning("%s; trying again", waiting)
        self._report(_by_partitions(problems | self._untaken.problems()) or waiting)

    def _look(self) -> None:
        numbers = [each.number for each in self._working]
        try:
            progress = self._inputs.progress(numbers)
            self._takeover.check_partition_count()
            state_ends = self._outputs.ends(self._settings.state.topic, numbers)
            for each in self._working:
                each.look(progress.get(each.number, {}), state_ends.get(each.number))
        except BrokerError:
            for each in self._working:
                each.tick_blind()
            raise

    def _tick_partitions(self) -> None:
        """Those with the fewest campaigns go first, and pass on the time that they do not need.

        One that overruns takes nothing from the others.
        """
        last = {number: each.stats for number, each in self.report.partitions.items()}
        sizes = {number: len(stats.campaigns) for number, stats in last.items()}
        each_ms, spare_ms = self._interval_ms / max(len(self._working), 1), 0.0
        for partition in sorted(self._working, key=lambda each: sizes.get(each.number, 0)):
            is_live = partition.number in last and last[partition.number].is_caught_up
            spare_ms += each_ms * (_LEARNING_SHARE if is_live else _LEARNING_SHARE_BEHIND)
            started_ms = self._clock()
            partition.tick(allowance(self._clock, spare_ms), self._outbox)
            self._steer(partition)
            spare_ms = max(spare_ms - abs(self._clock() - started_ms), 0.0)

    def _retake_if_decisions_are_back(self) -> None:
        """A partition that was taken up without all of the decisions may owe tombstones."""
        partial = [each for each in self._working if not each.saw_all_decisions]
        if partial and has_passed(self._clock, self._checked_leaders_ms, _LEADER_CHECK_MS):
            self._checked_leaders_ms = self._clock()
            with suppress(BrokerError):
                if not self._outputs.leaderless(self._settings.decisions.topic):
                    for partition in partial:
                        partition.suspend()

    def _keep_saving(self) -> None:
        """Works for a moment on the checkpoints that are due: one at a time, for its memory."""
        has_time = allowance(self._clock, _SAVING_MS)
        due = [each for each in self._working if each.saver.is_due]
        for partition in sorted(due, key=lambda own: (not own.saver.is_busy, own.saver.tried_ms)):
            if has_time():  # so it is over once one is left unfinished
                partition.saver.work(has_time, self._may_mirror(partition))

    def _may_mirror(self, partition: OwnedPartition) -> bool:
        return partition.may_mirror and not self._in_trouble

    def _steer(self, partition: OwnedPartition) -> None:
        for source in self._settings.inputs:
            self._inputs.set_paused(partition.number, source, partition.should_pause(source))

    def _recount_memory(self) -> None:
        self._budget.recount(each.task.memory_bytes for each in self._owned.values())

    def _describe(self, error: BrokerError) -> str:
        return f"Kafka at {self._settings.bootstrap}: {error}"

    def _report(self, not_ready: str | None) -> None:
        partitions = {number: each.report() for number, each in self._owned.items()}
        for number, each in partitions.items():
            for hold, what in zip(each.stats.holds, _HELD, strict=True):
                if hold and self._holds.allows(hold, self._clock()):
                    log.error("partition %d %s: %s", number, what, HOLDS[hold])
        sent, memory = self._outbox.decisions_sent, (self._budget.used, self._budget.size)
        own = not_ready, partitions, sent, dict(self._failures), memory
        self.report = Report(self._clock(), self.report.num_partitions, *own)


def _by_partitions(problems: dict[int, str]) -> str:
    grouped: dict[str, list[int]] = defaultdict(list)
    for partition, why in sorted(problems.items()):
        grouped[why].append(partition)
    return "; ".join(f"partitions {numbers}: {why}" for why, numbers in grouped.items())
