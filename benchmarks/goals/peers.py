"""Thompson sampling as a team would write it, with pooled and discounted Gamma posteriors."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from benchmarks.goals.worlds import (
    NUM_ARMS,
    NUM_STEPS,
    ORDER_LOG_SD,
    STEP_MS,
    WINDOW_MS,
    Kind,
    Visits,
    World,
)
from smcbandit.arrays import Floats
from smcbandit.wire.durations import DAY_MS

Family = Literal["waits", "counts at once", "clicks alone"]

_DRAWS = 128
_ORDER_SHAPE = 1 / math.expm1(ORDER_LOG_SD**2)  # it is told how much orders vary


class Tuning(NamedTuple):
    family: Family
    half_life_days: float
    prior_events: float  # the campaign's mean is worth this many
    wait_steps: int = 0  # it may choose a shorter window, and ignore what comes later


def tunings(family: Family) -> list[Tuning]:
    waits = (3, 24, WINDOW_MS // STEP_MS) if family == "waits" else (0,)
    return [Tuning(family, *own) for own in itertools.product((2, 6, math.inf), (1, 4, 16), waits)]


@dataclass
class ThompsonPeer:
    tuning: Tuning
    goal: str
    rng: np.random.Generator

    def __post_init__(self) -> None:
        # Impressions, successes and value, by the step in which they count.
        self._due = np.zeros((NUM_STEPS + WINDOW_MS // STEP_MS + 2, 3, NUM_ARMS))
        self._totals = np.zeros((3, NUM_ARMS))

    def shares(self) -> Floats:
        (shown, successes, value), prior = self._totals, self.tuning.prior_events
        all_shown, all_successes, all_value = self._totals.sum(axis=1) + 1e-3
        size = _DRAWS, NUM_ARMS
        draws = self.rng.gamma(prior + successes, size=size) / (
            shown + prior * all_shown / all_successes
        )
        if self.goal == "value" and self.tuning.family != "clicks alone":
            scales = prior * all_value / all_successes + _ORDER_SHAPE * value
            draws *= scales / self.rng.gamma(1 + prior + _ORDER_SHAPE * successes, size=size)
        return np.bincount(draws.argmax(axis=1), minlength=NUM_ARMS) / _DRAWS

    def observe(self, step: int, visits: Visits) -> None:
        family, half_life_days, _, wait_steps = self.tuning
        self._due[step + wait_steps, 0] += np.bincount(visits.arms, minlength=NUM_ARMS)
        if family == "clicks alone":
            self._due[step, 1] += np.bincount(visits.arms, visits.is_clicked, NUM_ARMS)
        else:
            for arm, delay_ms, value in zip(visits.arms[visits.buyers], *visits[3:], strict=True):
                steps = (delay_ms + STEP_MS // 2) // STEP_MS
                if family != "waits" or steps <= wait_steps:
                    self._due[step + max(steps, wait_steps), 1:, arm] += 1, value
        self._totals = 0.5 ** (STEP_MS / DAY_MS / half_life_days) * self._totals + self._due[step]


def play_peer(kind: Kind, goal: str, tuning: Tuning, seeds: range) -> Floats:
    peers = {seed: ThompsonPeer(tuning, goal, np.random.default_rng(seed)) for seed in seeds}
    return np.array([World(kind, goal, seed).play(peer) for seed, peer in peers.items()])
