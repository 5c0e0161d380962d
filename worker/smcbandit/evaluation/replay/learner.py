"""Gives a policy the outcomes of logged rows, no sooner than it could have had them."""

from collections import deque
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.evaluation.policies import Policy
from smcbandit.evaluation.replay.log import Delays, Records
from smcbandit.serving.rows import Rows


class _Lesson(NamedTuple):
    due_ms: int
    arms: Ints
    contexts: Rows
    numbers: Floats  # impressions and clicks, or values


class Learner:
    def __init__(self, policy: Policy, delays: Delays, has_values: bool) -> None:
        self.policy, self._delays, self._has_values = policy, delays, has_values
        self._counts: deque[_Lesson] = deque()
        self._values: deque[_Lesson] = deque()

    def add(self, records: Records, contexts: Rows, context_of: Ints) -> None:
        if not len(records):
            return
        arms, last_ms = records["arm"].astype(np.int64), int(records["time_ms"][-1])
        cells, cell_of = np.unique(arms * len(contexts) + context_of, return_inverse=True)
        clicks = np.bincount(cell_of, records["is_clicked"])
        counts = np.column_stack([np.bincount(cell_of), clicks]).astype(np.float64)
        own = cells // len(contexts), contexts[cells % len(contexts)], counts
        self._counts.append(_Lesson(last_ms + self._delays.click_ms, *own))
        if self._has_values and (clicked := records["is_clicked"]).any():
            own = arms[clicked], contexts[context_of[clicked]], records["reward"][clicked]
            self._values.append(_Lesson(last_ms + self._delays.value_ms, *own))

    def learn(self, now_ms: int) -> None:
        nothing = np.zeros(0, np.int64), Rows.blank(0), np.zeros((0, 2))
        self.policy.learn(now_ms, *(_take_due(self._counts, now_ms) or nothing))
        if values := _take_due(self._values, now_ms):
            self.policy.learn_values(now_ms, *values)


def _take_due(lessons: deque[_Lesson], now_ms: int) -> tuple[Ints, Rows, Floats] | None:
    due = []
    while lessons and lessons[0].due_ms <= now_ms:
        due.append(lessons.popleft())
    if not due:
        return None
    _, arms, contexts, numbers = zip(*due, strict=True)
    return np.concatenate(arms), Rows.end_to_end(contexts), np.concatenate(numbers)
