"""The worker's own task, with default settings, from encoded events to published decisions."""

import heapq

import msgspec
import numpy as np

from benchmarks.goals.worlds import (
    NUM_ARMS,
    NUM_STEPS,
    STEP_IMPRESSIONS,
    STEP_MS,
    Kind,
    Visits,
    World,
)
from benchmarks.task_runner import TaskRunner
from smcbandit.arrays import Floats
from smcbandit.service.config.settings import OptionalEventTopic, Settings
from smcbandit.wire.events import Click, Conversion, Impression
from smcbandit.wire.inputs import Input
from smcbandit.wire.spec import parse_spec

_START_MS, _CLICK_DELAY_MS = 1_767_225_600_000, 10_000
_YOUNG_STEPS = 48
_ARMS = [str(arm) for arm in range(NUM_ARMS)]


class Worker:
    def __init__(self, goal: str, seed: int) -> None:
        spec = parse_spec({"arms": _ARMS, "goal": goal, "value": 0})
        topic = OptionalEventTopic("conversions")
        self._runner = TaskRunner(Settings(specs={"c": spec}, conversions=topic, seed=seed))
        self._coming: list[tuple[int, int, float]] = []  # heap: time, impression id, value
        self._tick(_START_MS)

    def shares(self) -> Floats:
        shares: Floats = np.array([self._decision.allocation[arm] for arm in _ARMS])
        return shares / float(shares.sum())

    def intervals(self) -> Floats:
        """(2, arms)."""
        worths = (self._decision.arms[arm].worth for arm in _ARMS)
        return np.array([(own.low, own.high) for own in worths if own]).T

    def observe(self, step: int, visits: Visits) -> None:
        first, end_ms = step * STEP_IMPRESSIONS, _START_MS + (step + 1) * STEP_MS
        click_ms = end_ms - STEP_MS // 2
        shown_ms, arms = click_ms - _CLICK_DELAY_MS, enumerate(visits.arms.tolist(), first)
        self._send(Input.IMPRESSIONS, [Impression(n, "c", _ARMS[k], shown_ms) for n, k in arms])
        clicked = (first + np.flatnonzero(visits.is_clicked)).tolist()
        self._send(Input.CLICKS, [Click(number, "c", click_ms) for number in clicked])
        for row, delay_ms, value in zip(*(own.tolist() for own in visits[2:]), strict=True):
            heapq.heappush(self._coming, (click_ms + delay_ms, first + row, value))
        arrived = []
        while self._coming and self._coming[0][0] < end_ms:
            ts_ms, number, value = heapq.heappop(self._coming)
            arrived.append(Conversion(number, "c", ts_ms, value))
        self._send(Input.CONVERSIONS, arrived)
        self._tick(end_ms)

    def _send(
        self, source: Input, events: list[Impression] | list[Click] | list[Conversion]
    ) -> None:
        if events:
            self._runner.send(
                source, [(int(events[-1].ts_ms or 0), msgspec.msgpack.encode(events))]
            )

    def _tick(self, wall_ms: int) -> None:
        [self._decision] = self._runner.tick(wall_ms).decisions


def play_ours(kind: Kind, goal: str, seed: int) -> Floats:
    """Its two losses, and how often its intervals held the truth: while young, and afterwards."""
    world, worker, held = World(kind, goal, seed), Worker(goal, seed), np.zeros(NUM_STEPS)

    def check(step: int) -> None:
        low, high = worker.intervals()
        held[step] = np.mean((low <= world.worths[step]) & (world.worths[step] <= high))

    losses = world.play(worker, check)
    return np.array([*losses, held[:_YOUNG_STEPS].mean(), held[_YOUNG_STEPS:].mean()])
