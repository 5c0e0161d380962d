"""Sends a world's events through the worker's own task, and hands on what its join releases."""

import heapq
import itertools
from dataclasses import dataclass, field

import msgpack
import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.bandit import Bandit, SegmentCount
from smcbandit.service.settings import Settings
from smcbandit.stream.campaign import Campaign
from smcbandit.stream.state import TaskState
from smcbandit.stream.task import Task
from smcbandit.wire.records import Input, PlainRecord

# A log-normal delay with about half of the clicks in by 35 s, and 90% by three minutes.
_MEDIAN_DELAY_MS, _DELAY_LOG_SD = 35_000, 1.3


@dataclass
class _Tap(Campaign):
    """Keeps the counts that a campaign's model would be given."""

    released: list[SegmentCount] = field(default_factory=list)

    def learn(self, ts_ms: int, counts: list[SegmentCount], pool_for_ms: int) -> None:
        self.released += counts


class LateClicks:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._tap = _Tap(Bandit.from_spec({}, seed=0))
        self._task = Task(TaskState(offsets=[0, 0]), Settings().task_config(0, 1))
        self._task.state.campaigns["c"] = self._tap
        self._ids = itertools.count()
        self._on_their_way: list[tuple[int, int]] = []  # heap: time, impression id

    def serve(self, start_ms: int, end_ms: int, shown: Ints, clicks: Ints) -> tuple[Floats, Floats]:
        """Takes one step's counts by arm. Returns the exposure and clicks released in it."""
        self._send(Input.IMPRESSIONS, self._impressions(start_ms, end_ms, shown, clicks))
        arrived: list[dict[str, int]] = []
        while self._on_their_way and self._on_their_way[0][0] < end_ms:
            ts_ms, number = heapq.heappop(self._on_their_way)
            arrived.append({"impression_id": number, "ts_ms": ts_ms})
        self._send(Input.CLICKS, arrived)
        self._task.tick(end_ms, caught_up=[True, True])

        counts = np.zeros((2, 1, len(shown)))
        for arm, _, *count in self._tap.released:
            counts[:, 0, int(arm)] += count
        self._tap.released.clear()
        return counts[0], counts[1]

    def _impressions(
        self, start_ms: int, end_ms: int, shown: Ints, clicks: Ints
    ) -> list[dict[str, int]]:
        outcomes = [(arm, n < clicks[arm]) for arm in range(len(shown)) for n in range(shown[arm])]
        self._rng.shuffle(outcomes)
        times = np.sort(self._rng.integers(start_ms, end_ms, len(outcomes))).tolist()
        impressions = []
        for (arm, clicked), ts_ms, number in zip(outcomes, times, self._ids, strict=False):
            impressions.append({"impression_id": number, "arm_id": arm, "ts_ms": ts_ms})
            if clicked:
                delay_ms = int(_MEDIAN_DELAY_MS * self._rng.lognormal(0, _DELAY_LOG_SD))
                heapq.heappush(self._on_their_way, (ts_ms + delay_ms, number))
        return impressions

    def _send(self, source: Input, events: list[dict[str, int]]) -> None:
        if events:
            value = msgpack.packb([{"campaign_id": "c", **event} for event in events])
            offset = self._task.state.offsets[source]
            self._task.consume(source, [PlainRecord(offset, -1, None, value)])
