"""The public `Bandit`: counts in, allocations out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.bandit import posterior
from smcbandit.bandit.adaptive.filter import AdaptiveFilter
from smcbandit.bandit.posterior import Estimate
from smcbandit.bandit.traffic import TrafficMix
from smcbandit.serving.features import Context, Encoder, Segment
from smcbandit.serving.floors import apply_floor, floor_for
from smcbandit.smc.weights import effective_sample_size
from smcbandit.wire.spec import Spec, parse_spec

Count = tuple[str | int, Context | None, float, float]  # arm, context, impressions, clicks
SegmentCount = tuple[str, Segment, float, float]

_MAX_COUNT = 1e12


class Diagnostics(NamedTuple):
    effective_sample_size: float
    particles: int
    steps: int
    resamples: int


@dataclass(repr=False, eq=False)
class Bandit:
    """Learns which arm earns the most clicks in each context, while that changes.

    Make one with `from_spec`. It is not thread-safe.
    """

    spec: Spec
    encoder: Encoder
    filter: AdaptiveFilter
    arms: list[str] = field(default_factory=list)
    untried: set[str] = field(default_factory=set)
    traffic: TrafficMix = field(default_factory=TrafficMix)

    @classmethod
    def from_spec(cls, spec: Mapping[str, object] | Spec, seed: int | None = None) -> Self:
        """The same seed and the same calls give the same allocations."""
        spec = spec if isinstance(spec, Spec) else parse_spec(spec)
        model = AdaptiveFilter.from_prior(np.random.default_rng(seed), spec.particles)
        bandit = cls(spec, Encoder.of(spec.features), model)
        for _ in range(1, bandit.encoder.num_columns):
            model.add_column()
        for arm in spec.arms:
            bandit.add_arm(arm)
        return bandit

    @property
    def floor(self) -> float:
        """The least share of each arm."""
        return floor_for(len(self.arms), self.spec.floor)

    def add_arm(self, arm: str | int) -> None:
        """The new arm is taken to be like the others, until its own counts say otherwise."""
        if str(arm) in self.arms:
            raise ValueError(f"arm {arm!r} already exists")
        self.spec.check_floor(len(self.arms) + 1)
        self.filter.add_arm()
        self.arms.append(str(arm))
        self.untried.add(str(arm))

    def remove_arm(self, arm: str | int) -> None:
        name = self._known(arm)
        self.filter.remove_arm(self.arms.index(name))
        self.arms.remove(name)
        self.untried.discard(name)

    def update(self, ts_ms: float, counts: Iterable[Count]) -> None:
        """Learns from the (arm, context, impressions, clicks) that came since the last update.

        Counts may be fractions, and clicks may exceed impressions when they answer earlier ones.
        With no counts, time still passes. A bad count raises ValueError and changes nothing.
        """
        if not math.isfinite(ts_ms):
            raise ValueError(f"ts_ms must be finite, not {ts_ms}")
        checked = []
        for arm, context, impressions, clicks in counts:
            if not (0 <= impressions <= _MAX_COUNT and 0 <= clicks <= _MAX_COUNT):
                raise ValueError(
                    f"arm {arm!r} has {impressions} impressions and {clicks} clicks; "
                    f"each must be from 0 to {_MAX_COUNT:.0e}"
                )
            segment = self.encoder.segment(context or {})
            checked.append((self._known(arm), segment, impressions, clicks))
        for _, segment, _, _ in checked:
            self.discover_levels(segment)
        self.learn(int(ts_ms), checked)

    def allocation(self, context: Context | None = None) -> dict[str, float]:
        """Each arm's share of traffic in `context`; without one, over the recent traffic."""
        if not self.arms:
            return {}
        rows, shares = self._traffic_in(context)
        return self._allocate(shares @ posterior.win_shares(self._draws(), rows))

    def estimates(self, context: Context | None = None) -> dict[str, Estimate]:
        """Each arm's current CTR in `context`; without one, over the recent traffic."""
        if not self.arms:
            return {}
        rates = posterior.estimates(self._draws(), *self._traffic_in(context))
        return dict(zip(self.arms, rates, strict=True))

    def diagnostics(self) -> Diagnostics:
        weights = self.filter.weights
        ess = effective_sample_size(weights)
        return Diagnostics(ess, len(weights), self.filter.steps, self.filter.resamples)

    # The worker checks events as they arrive, long before it learns from them, so it uses these.

    def discover_levels(self, segment: Segment) -> None:
        for name, level in self.encoder.new_levels(segment):
            self.encoder.add_level(name, level)
            self.filter.add_column()

    def learn(self, ts_ms: int, counts: Sequence[SegmentCount], pool_for_ms: int = 0) -> None:
        """`update`, for counts that are already checked.

        The counts are pooled with the last ones unless that pool is at least `pool_for_ms` old.
        """
        counts = [count for count in counts if count[2] or count[3]]
        seen = [(segment, float(impressions)) for _, segment, impressions, _ in counts]
        self.encoder.learn_scales(seen)
        position = {arm: index for index, arm in enumerate(self.arms)}
        self.filter.step(
            ts_ms,
            arms=np.array([position[count[0]] for count in counts], np.int64),
            rows=self.encoder.rows([count[1] for count in counts]),
            counts=np.array([count[2:] for count in counts], np.float64),
            shortest_round_ms=pool_for_ms,
        )
        self.untried.difference_update(count[0] for count in counts)
        self.traffic.add(ts_ms, seen)

    def segment_allocations(self, count: int) -> list[tuple[Segment, dict[str, float]]]:
        """The allocations of the busiest contexts."""
        segments = self.traffic.busiest(count) if self.spec.features and self.arms else []
        if not segments:
            return []
        shares = posterior.win_shares(self._draws(), self.encoder.rows(segments))
        return list(zip(segments, map(self._allocate, shares), strict=True))

    def _known(self, arm: str | int) -> str:
        if str(arm) not in self.arms:
            raise ValueError(f"unknown arm {arm!r}; list it in the spec, or call add_arm first")
        return str(arm)

    def _traffic_in(self, context: Context | None) -> tuple[Floats, Floats]:
        if context is not None:
            return self.encoder.rows([self.encoder.segment(context)]), np.ones(1)
        segments, shares = self.traffic.representatives()
        return self.encoder.rows(segments), shares

    def _draws(self) -> Floats:
        return self.filter.draw(posterior.fixed_noise(self.filter.noise_size))

    def _allocate(self, win_shares: Floats) -> dict[str, float]:
        # Nothing tells untried arms apart, so any difference between them is sampling noise.
        if self.untried:
            untried = [arm in self.untried for arm in self.arms]
            win_shares[untried] = win_shares[untried].mean()
        shares = apply_floor(win_shares, self.floor).clip(max=1.0)
        return dict(zip(self.arms, shares.tolist(), strict=True))
