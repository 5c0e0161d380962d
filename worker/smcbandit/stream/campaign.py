"""One campaign: its exact totals, its model, and what the model last said."""

from dataclasses import dataclass, field
from typing import NamedTuple

from smcbandit.bandit.bandit import Bandit, SegmentCount
from smcbandit.bandit.posterior import Diagnostics
from smcbandit.wire.decisions import Allocation, Arm, SegmentAllocation
from smcbandit.wire.spec import Spec

_MAX_SEGMENTS = 16
_SEGMENT_BYTES = 400_000  # leaves a decision well inside a broker's default 1 MB
_STALE_AFTER_MS = 600_000  # doubt grows without traffic too, but slowly


@dataclass
class Totals:
    impressions: int = 0
    clicks: int = 0


class Advice(NamedTuple):
    allocation: Allocation
    arms: dict[str, Arm]
    segments: list[SegmentAllocation]
    diagnostics: Diagnostics


@dataclass
class Campaign:
    bandit: Bandit
    totals: dict[str, Totals] = field(default_factory=dict)
    learned_ms: int = 0

    def __post_init__(self) -> None:
        self._advice: Advice | None = None

    def add_arm(self, arm_id: str) -> None:
        self.bandit.add_arm(arm_id)
        self.tally(arm_id)

    def tally(self, arm_id: str, impressions: int = 0, clicks: int = 0) -> None:
        totals = self.totals.get(arm_id) or self.totals.setdefault(arm_id, Totals())
        totals.impressions += impressions
        totals.clicks += clicks
        self._advice = None

    def learn(self, ts_ms: int, counts: list[SegmentCount], pool_for_ms: int) -> None:
        self.bandit.learn(ts_ms, counts, pool_for_ms)
        self.learned_ms = ts_ms
        self._advice = None

    def age(self, now_ms: int) -> None:
        if self.learned_ms and now_ms - self.learned_ms >= _STALE_AFTER_MS:
            self.learn(now_ms, [], pool_for_ms=0)

    def follow(self, spec: Spec, seed: int) -> bool:
        """Takes up a spec that may have changed. Returns whether the model had to start afresh."""
        arms = list(dict.fromkeys([*self.totals, *spec.arm_ids]))
        spec.check_floor(len(arms))
        afresh = spec.model_shape != self.bandit.spec.model_shape
        if afresh:
            self.bandit = Bandit.from_spec(spec, seed)
        self.bandit.spec = spec
        for arm_id in arms:
            if arm_id not in self.bandit.arms:
                self.bandit.add_arm(arm_id)
            self.tally(arm_id)
        return afresh

    def advice(self) -> Advice:
        """The same object until something changes."""
        if self._advice is None:
            bandit = self.bandit
            arms = {
                arm_id: Arm("active", bandit.floor, 1.0, *rate, totals.impressions, totals.clicks)
                for arm_id, rate in bandit.estimates().items()
                for totals in [self.totals[arm_id]]
            }
            segment_bytes = 1 + sum(len(arm_id.encode()) + 26 for arm_id in arms)
            busiest = bandit.segment_allocations(
                min(_MAX_SEGMENTS, _SEGMENT_BYTES // segment_bytes)
            )
            segments = [SegmentAllocation(dict(segment), shares) for segment, shares in busiest]
            self._advice = Advice(bandit.allocation(), arms, segments, bandit.diagnostics())
            bandit.drop_draws()
        return self._advice
