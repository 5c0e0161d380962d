"""The production loop under seeded faults: `python -m tests.simulation.run FIRST_SEED COUNT`."""

import dataclasses
import errno
import logging
import os
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

from smcbandit.checkpoint.reading import load, summarise
from smcbandit.service.config.settings import OptionalEventTopic, Settings
from smcbandit.service.runtime.worker import Worker
from smcbandit.service.storage import state_log
from smcbandit.service.storage.disk import DiskCheckpoints
from smcbandit.service.storage.origin import CheckpointError, Layout
from smcbandit.service.storage.topic import TopicCheckpoints
from smcbandit.stream.config import JoinSettings
from smcbandit.stream.join import id_table, waiting
from smcbandit.stream.task import PartitionTask
from smcbandit.transport.connection import BrokerError
from smcbandit.wire.durations import Duration
from smcbandit.wire.inputs import Input
from smcbandit.wire.spec import Spec
from tests.simulation.checker import BrokenPromiseError, Checker, naive_count
from tests.simulation.cluster import Cluster, Port
from tests.simulation.users import AdServers, Operator
from tests.support.events import SECOND, T0
from tests.support.sameness import differences

PARTITIONS = 2
STEP_MS, STORMY_STEPS, CALM_STEPS = 15 * SECOND, 45, 12
SETTINGS = Settings(
    start_from="beginning",
    join=JoinSettings(
        window=Duration.parse("2m"),
        lateness=Duration.parse("1m"),
        conversion_window=Duration.parse("5m"),
    ),
    default_spec=Spec(particles=16),
)
SELLING = replace(SETTINGS, conversions=OptionalEventTopic("conversions"))  # for the odd seeds
NEVER = 10**9
GLOBAL_FROM_STEP = 20, NEVER, 0, NEVER  # by pairs of seeds; until then, new workers have either ids


class Killed(BaseException):
    pass


def checked(take_checkpoint):
    """Every checkpoint, with the parts that it uses again, must restore to the live state."""
    written = {}

    def checkpoint(task, stored):
        taken = take_checkpoint(task, stored)
        written.update({name: data for name, data in taken.parts.items() if data})
        config = dataclasses.replace(task._config, budget=SETTINGS.memory_budget())
        restored = PartitionTask(config, load(taken.head, lambda names: map(written.get, names)))
        if found := list(differences(task, restored)):
            raise BrokenPromiseError(f"a checkpoint would restore {found} wrongly")
        return taken

    return checkpoint


class Process:
    def __init__(self, simulation, folder):
        self.folder, self.is_dead, self.is_frozen = folder, False, False
        self.port = Port(simulation.cluster, simulation.rng, lambda: simulation.fault(self))
        layout, disk = Layout(PARTITIONS, {}), DiskCheckpoints(folder, "g")
        is_global = simulation.has_switched or (
            simulation.is_switching and simulation.rng.integers(2)
        )
        join = replace(SETTINGS.join, ids="global" if is_global else "campaign")
        self.settings = replace(simulation.settings, join=join)
        self.worker = Worker(
            self.settings, layout, self.port, self.port, disk, lambda: simulation.now_ms
        )


class Simulation:
    def __init__(self, seed, root):
        self.rng, self.root = np.random.default_rng(seed), root
        self.settings = SELLING if seed % 2 else SETTINGS
        self.topics = *self.settings.inputs, "decisions", "smcbandit-state"
        self.now_ms, self.step_number = T0, 0
        self.global_from = GLOBAL_FROM_STEP[seed // 2 % len(GLOBAL_FROM_STEP)]
        self.checker, self.faults = Checker(), Counter()
        self.cluster = Cluster(
            PARTITIONS, lambda: self.now_ms, self.checker.observe, self.settings.inputs
        )
        self.processes, self.running, self.full_disks = [], None, set()
        self.servers = AdServers(self.cluster, self.rng, self.happens)
        self.operator = Operator(self.cluster, self.rng, self.happens)
        self.back_at = self.led_again_at = 0
        self.intensity = self.rng.choice([0.3, 1, 2])

    @property
    def has_switched(self):
        return self.step_number >= self.global_from

    @property
    def is_switching(self):
        return self.step_number < self.global_from < NEVER

    def run(self):
        with (
            patch.object(os, "fsync", self.fsync),
            patch.object(state_log, "CHUNK_BYTES", 12_000),
            patch.object(PartitionTask, "checkpoint", checked(PartitionTask.checkpoint)),
            patch.object(id_table, "BLOCK_ROWS", 32),
            patch.object(waiting, "BLOCK_ROWS", 16),
        ):
            while self.step_number < STORMY_STEPS + CALM_STEPS:
                self.step()
            self.settle()
        self.cluster.compact("decisions")
        expected = naive_count(*map(self.cluster.records, Input), self.operator.deletions)
        self.checker.conclude(expected, self.cluster.records("decisions"))
        self.checker.check_terms(self.operator.terms_of)
        self.check_the_mirror_is_tidy()
        return self.faults

    def happens(self, fault, chance):
        is_stormy = self.step_number < STORMY_STEPS
        if happened := is_stormy and self.rng.random() < chance * self.intensity:
            self.faults[fault] += 1
        return happened

    def step(self):
        self.step_number += 1
        self.now_ms += STEP_MS
        self.cluster.is_down = self.step_number < min(self.back_at, STORMY_STEPS)
        if self.step_number >= min(self.led_again_at, STORMY_STEPS):
            self.cluster.leaderless.clear()
        self.operator.act(self.now_ms)
        if self.step_number < STORMY_STEPS:
            self.servers.serve(self.now_ms, self.operator.deletions)
        for process in self.processes if self.has_switched else ():
            if not process.settings.join.has_global_ids:
                self.faults["switch of ids"] += 1
                self.bury(process)
        self.servers.send(self.now_ms, omit_campaigns=self.has_switched)
        self.disturb()
        for process in list(self.processes):
            if not (process.is_dead or process.is_frozen):
                self.attempt(process, process.worker.run_once)

    def settle(self):
        """A freeze may have used up the calm steps, and a backlog takes many small polls."""
        for _ in range(200):
            if self.servers.are_done and not any(
                self.is_busy(process) for process in self.processes
            ):
                break
            self.step()
        for _ in range(7):
            self.step()

    def is_busy(self, process):
        report = process.worker.report
        parts = report.partitions.values()
        return report.not_ready or any(
            own.lag for each in parts for own in each.stats.inputs.values()
        )

    def disturb(self):
        folder = self.root / str(self.rng.integers(4))  # so some are shared, and some are stale
        if not self.processes or (len(self.processes) < 3 and self.happens("join", 0.2)):
            self.processes.append(Process(self, folder))
        awake = [process for process in self.processes if not process.is_frozen]
        if awake and self.happens("leave", 0.05):
            with suppress(CheckpointError):  # it says so when both stores fail
                self.attempt(awake[0], awake[0].worker.stop)
            self.bury(awake[0])
        if self.happens("lost disk", 0.08):
            shutil.rmtree(folder, ignore_errors=True)
        self.full_disks = {folder} if self.happens("full disk", 0.1) else set()
        for path in sorted(folder.glob("*/*.checkpoint")) + sorted(folder.glob("*/*-parts/*"))[:2]:
            # With only a damaged first checkpoint, a worker rightly stops.
            if len(self.cluster.committed) == PARTITIONS and self.happens("damaged file", 0.05):
                data = path.read_bytes()
                at = self.rng.integers(len(data) or 1)
                path.write_bytes(data[:at] + b"\xff" + data[at + 1 :] * int(self.rng.integers(2)))
        if self.happens("compaction", 0.2):
            self.cluster.compact("smcbandit-state")
            self.cluster.compact("decisions")

    def attempt(self, process, action):
        outer, self.running = self.running, process
        try:
            action()
            process.port.deliver()
        except Killed:
            self.bury(process)
        except BrokerError:
            assert self.cluster.is_down
        finally:
            self.running = outer

    def bury(self, process):
        process.is_dead = True
        self.cluster.set_membership(process.port, False)
        self.processes = [each for each in self.processes if each is not process]

    def fault(self, process):
        """Called before each thing that a worker does to the log or the disk."""
        if process.is_dead or self.happens("kill", 0.004):
            process.is_dead = True
            raise Killed
        if self.happens("slow call", 0.05):
            self.now_ms += 50  # so that a checkpoint is spread over many polls
        if not self.cluster.is_down and self.happens("outage", 0.001):
            self.cluster.is_down, self.back_at = True, self.step_number + self.rng.integers(1, 14)
        if not self.cluster.leaderless and self.happens("no leader", 0.002):
            self.cluster.leaderless.add(
                (self.rng.choice(self.topics).item(), self.rng.integers(PARTITIONS).item())
            )
            self.led_again_at = self.step_number + self.rng.integers(1, 14)
        if self.happens("freeze", 0.003):
            process.is_frozen = True
            self.cluster.set_membership(process.port, False)
            if len(self.processes) < 4:
                self.processes.append(Process(self, self.root / str(self.rng.integers(4))))
            for _ in range(self.rng.integers(2, 9)):
                self.step()  # the world goes on, in the middle of this worker's call
            process.is_frozen = False

    def fsync(self, descriptor):
        self.fault(self.running)
        if self.running.folder in self.full_disks:
            raise OSError(errno.ENOSPC, "No space left on device")

    def check_the_mirror_is_tidy(self):
        self.cluster.compact("smcbandit-state")
        for partition in range(PARTITIONS):
            log = self.cluster.logs["smcbandit-state", partition]
            blobs = {record.key.split(b"/")[1] for record in log} - {b"claim", b"yield"}
            port = Port(self.cluster, None, lambda: None)
            kept = list(
                TopicCheckpoints(port, "smcbandit-state", partition, "smcbandit", {}).read()
            )
            heads = [summarise(each.head) for each in kept if load(each.head, each.read_parts)]
            parts = {name for head in heads for name in head.parts}
            if (len(kept), len(blobs)) != (
                2,
                4 + len(parts),
            ):  # each has a head and a contents list
                raise BrokenPromiseError(
                    f"partition {partition} has {blobs}, for {len(parts)} parts"
                )


def simulate(seed):
    """Returns how often each fault was injected."""
    logging.disable()
    try:
        with tempfile.TemporaryDirectory() as root:
            return Simulation(seed, Path(root)).run()
    except Exception as error:
        error.add_note(f"Repeat it with: python -m tests.simulation.run {seed} 1")
        raise
    finally:
        logging.disable(logging.NOTSET)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    faults = sum(map(simulate, range(first, first + count)), Counter())
    print(f"{count} seeds passed, with these faults: {dict(faults)}")
