"""Which contexts a campaign has seen lately."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from smcbandit.arrays import Floats, Ints, grown
from smcbandit.serving.features import Segment
from smcbandit.serving.rows import Rows
from smcbandit.smc.resampling import spread_evenly, systematic
from smcbandit.wire.durations import DAY_MS

HALF_LIFE_MS = 3_600_000
MAX_SEGMENTS = 1024
_AFTER_SAMPLING, MOST_NEW_SEGMENTS = 768, 256


@dataclass
class TrafficMix:
    """Every segment while they are few, and otherwise a fair sample."""

    impressions: dict[Segment, float] = field(default_factory=dict)
    as_of_ms: int = 0

    def add(self, now_ms: int, segments: Sequence[Segment], impressions: Floats) -> None:
        if not impressions.any():
            return
        kept = 0.5 ** (max(now_ms - self.as_of_ms, 0) / HALF_LIFE_MS)
        self.as_of_ms = max(now_ms, self.as_of_ms)
        mix = {segment: kept * old for segment, old in self.impressions.items()}
        for segment, new in zip(segments, impressions.tolist(), strict=True):
            if new:
                mix[segment] = mix.get(segment, 0.0) + new
        self.impressions = mix
        if len(mix) > MAX_SEGMENTS:
            segments, weights = list(mix), np.array(list(mix.values()))
            chosen, weights = fair_sample(weights, _AFTER_SAMPLING, now_ms)
            self.impressions = {
                segments[k]: v for k, v in zip(chosen, weights.tolist(), strict=True)
            }

    @property
    def heat(self) -> float:
        """The log of its faded impressions, on a scale that does not change as time passes."""
        total = sum(self.impressions.values())
        return math.log2(total) + self.as_of_ms / HALF_LIFE_MS if total else -math.inf

    def busiest(self, count: int) -> list[Segment]:
        return heapq.nlargest(count, self.impressions, key=self.impressions.__getitem__)

    def shares(self) -> tuple[list[Segment], Floats]:
        weights = np.array(list(self.impressions.values()) or [1.0])
        return list(self.impressions) or [()], weights / weights.sum()


@dataclass
class ColumnTraffic:
    """How busy each column is, and when it was last seen. The newest columns may be missing."""

    # With a half-life of a day, so that a level outlasts its night.
    impressions: Floats = field(default_factory=lambda: np.zeros(1))
    seen_ms: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    as_of_ms: int = 0

    def of_columns(self, count: int) -> Floats:
        return grown(self.impressions, by=count - len(self.impressions))

    def add(self, now_ms: int, rows: Rows, impressions: Floats, num_columns: int) -> None:
        if num_columns == 1:
            return
        weights = np.repeat(impressions, rows.columns.shape[1])
        new = np.bincount(rows.columns.ravel(), weights, num_columns)
        kept = 0.5 ** (max(now_ms - self.as_of_ms, 0) / DAY_MS)
        self.impressions = kept * self.of_columns(num_columns) + new
        self.as_of_ms = max(now_ms, self.as_of_ms)
        unknown = np.full(num_columns - len(self.seen_ms), self.as_of_ms)
        self.seen_ms = np.where(new > 0, self.as_of_ms, np.concatenate([self.seen_ms, unknown]))

    def remove_columns(self, columns: Ints) -> None:
        known = columns[columns < len(self.impressions)]
        self.impressions = np.delete(self.impressions, known)
        self.seen_ms = np.delete(self.seen_ms, known)


def fair_sample(weights: Floats, most: int, now_ms: int) -> tuple[Ints, Floats]:
    """Some positions, with new weights that on average are those of all."""
    if len(weights) <= most or not weights.any():
        return np.arange(min(len(weights), most)), weights[:most]
    chosen, times = np.unique(systematic(weights, most, spread_evenly(now_ms)), return_counts=True)
    return chosen, times * (weights.sum() / most)
