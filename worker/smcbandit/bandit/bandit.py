"""The public `Bandit`: counts in, allocations out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit import posterior
from smcbandit.bandit.adaptive.filter import AdaptiveFilter
from smcbandit.bandit.exploration import sharpen
from smcbandit.bandit.links import LINKS
from smcbandit.bandit.models import Model, new_model
from smcbandit.bandit.particles.filter import ParticleFilter
from smcbandit.bandit.particles.rules import rules_for
from smcbandit.bandit.posterior import Diagnostics, Estimate
from smcbandit.bandit.traffic import TrafficMix
from smcbandit.serving.features import Context, Encoder, Segment
from smcbandit.serving.floors import apply_floor, floor_for
from smcbandit.wire import strict
from smcbandit.wire.spec import ArmSpec, Spec, parse_spec

Count = tuple[str | int, Context | None, float, float]  # arm, context, impressions, clicks
SegmentCount = tuple[str, Segment, float, float]

_MAX_COUNT = 1e12
_DISORDER_MS = 3_600_000


@dataclass(repr=False, eq=False)
class Bandit:
    """Learns which arm earns the most clicks in each context, while that changes.

    Make one with `from_spec`. It is not thread-safe.
    """

    spec: Spec
    encoder: Encoder
    model: Model
    chooser: np.random.Generator  # apart from the model's, so that choosing changes no learning
    arms: list[str] = field(default_factory=list)
    untried: dict[str, str] = field(default_factory=dict)  # arm: what is assumed of it
    traffic: TrafficMix = field(default_factory=TrafficMix)
    last_chosen: str | None = None
    latest_ms: int | None = None  # on the model's own clock, which never turns back
    set_back_ms: int = 0  # how far the caller's clock is behind that

    def __post_init__(self) -> None:
        self._merits: Floats | None = None

    @classmethod
    def from_spec(cls, spec: Mapping[str, object] | Spec, seed: int | None = None) -> Self:
        """The same seed and the same calls give the same allocations."""
        spec = spec if isinstance(spec, Spec) else parse_spec(spec)
        rng = np.random.default_rng(seed)
        bandit = cls(spec, Encoder.of(spec.features), new_model(spec, rng), rng.spawn(1)[0])
        for feature in bandit.encoder.column_features():
            bandit.model.add_column(feature)
        for arm in spec.arm_ids:
            bandit.add_arm(arm)
        return bandit

    @property
    def floor(self) -> float:
        """The least share of each arm."""
        return floor_for(len(self.arms), self.spec.floor)

    def add_arm(self, arm: str | int, prior: object = None) -> None:
        """`prior` is as in a spec. Without one here or there, the arm is taken to be typical."""
        name = str(arm)
        if name in self.arms:
            raise ValueError(f"arm {arm!r} already exists")
        self.spec.check_floor(len(self.arms) + 1)
        stated = strict.convert({"id": name, "prior": prior}, ArmSpec).prior
        mixture = self.spec.mixture(stated or self.spec.prior_of(name))
        self.model.add_arm(mixture)
        self._merits = None
        self.arms.append(name)
        if self.spec.constraints and isinstance(self.model, ParticleFilter):
            self.model.constrain(rules_for(self.spec, self.arms, self.encoder))
        else:
            self.untried[name] = repr(mixture)

    def remove_arm(self, arm: str | int) -> None:
        name = self._known(arm)
        self.model.remove_arm(self.arms.index(name))
        self._merits = None
        self.arms.remove(name)
        self.untried.pop(name, None)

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
        self.learn(self._steady(int(ts_ms)), checked)

    def allocation(self, context: Context | None = None) -> dict[str, float]:
        """Each arm's share of traffic in `context`; without one, over the recent traffic."""
        if not self.arms:
            return {}
        rows, shares = self._traffic_in(context)
        return self._by_arm(shares @ self.allocate_rows(rows))

    def choose(self, context: Context | None = None, switching_cost: float = 0.0) -> str:
        """One arm, by a single Thompson draw, for a program that serves alone.

        `switching_cost` is taken off the CTR of every arm but the one that was chosen last.
        """
        if not self.arms:
            raise ValueError("there is no arm to choose")
        if not switching_cost >= 0:
            raise ValueError(f"switching_cost must be 0 or more, not {switching_cost}")
        rows, shares = self._traffic_in(context)
        row = rows[self.chooser.choice(len(rows), p=shares)]
        self.last_chosen = self.arms[self.choose_for_row(row, switching_cost)]
        return self.last_chosen

    def estimates(self, context: Context | None = None) -> dict[str, Estimate]:
        """Each arm's current CTR in `context`; without one, over the recent traffic."""
        if not self.arms:
            return {}
        return dict(zip(self.arms, posterior.estimates(self._rates(context)), strict=True))

    def probability_best(self, context: Context | None = None) -> dict[str, float]:
        """Each arm's posterior probability of being the best, in `context` or over recent traffic.

        The allocation is sharper than this, so its shares are no measure of certainty.
        """
        if not self.arms:
            return {}
        winners = self._rates(context).argmax(axis=0)
        wins = np.bincount(winners, minlength=len(self.arms)) / len(winners)
        return self._by_arm(self._evened(wins[None])[0])

    def drop_draws(self) -> None:
        """Frees the draws that are kept between updates, which outweigh the model itself."""
        self._merits = None

    def diagnostics(self) -> Diagnostics:
        return self.model.diagnostics()

    # The worker checks events as they arrive, long before it learns from them, so it uses these.

    def discover_levels(self, segment: Segment) -> None:
        for name, level in self.encoder.new_levels(segment):
            self.encoder.add_level(name, level)
            self.model.add_column(name)
            self._merits = None

    def learn(self, ts_ms: int, counts: Sequence[SegmentCount], pool_for_ms: int = 0) -> None:
        """`update`, for counts that are already checked.

        The counts are pooled with the last ones unless that pool is at least `pool_for_ms` old.
        """
        counts = [count for count in counts if count[2] or count[3]]
        seen = [(segment, float(impressions)) for _, segment, impressions, _ in counts]
        self.encoder.learn_scales(seen)
        position = {arm: index for index, arm in enumerate(self.arms)}
        self.learn_rows(
            ts_ms,
            arms=np.array([position[count[0]] for count in counts], np.int64),
            rows=self.encoder.rows([count[1] for count in counts]),
            counts=np.array([count[2:] for count in counts], np.float64).reshape(-1, 2),
            pool_for_ms=pool_for_ms,
        )
        self.traffic.add(ts_ms, seen)

    def segment_allocations(self, count: int) -> list[tuple[Segment, dict[str, float]]]:
        """The allocations of the busiest contexts."""
        segments = self.traffic.busiest(count) if self.spec.features and self.arms else []
        if not segments:
            return []
        shares = self.allocate_rows(self.encoder.rows(segments))
        return list(zip(segments, map(self._by_arm, shares), strict=True))

    # Beneath both, and for experiments: arms by position, and contexts as encoded rows.

    def learn_rows(
        self, ts_ms: int, arms: Ints, rows: Floats, counts: Floats, pool_for_ms: int = 0
    ) -> None:
        self.model.step(ts_ms, arms, rows, counts, pool_for_ms)
        self._merits = None
        for arm in set(arms.tolist()) if self.untried else ():
            self.untried.pop(self.arms[arm], None)

    def allocate_rows(self, rows: Floats) -> Floats:
        """(rows, arms)."""
        return apply_floor(self._evened(posterior.win_shares(self.merits(), rows)), self.floor)

    def merits(self) -> Floats:
        """The draws that decide the allocation."""
        if self._merits is None:
            self._merits = self.model.draws()
            if isinstance(self.model, AdaptiveFilter):
                rows, shares = self._traffic_in(None)
                end_ms = self.spec.end_ms and self.spec.end_ms + self.set_back_ms
                ahead = self.model.horizon.clicks_ahead(end_ms)
                self._merits = sharpen(self._merits, shares @ rows, ahead)
        return self._merits

    def choose_for_row(self, row: Floats, switching_cost: float = 0.0) -> int:
        if self.chooser.random() < self.floor * len(self.arms):
            return int(self.chooser.integers(len(self.arms)))
        if isinstance(self.model, AdaptiveFilter):
            parts = self.merits()[self.chooser.integers(len(self.merits()))] @ row
        else:
            parts = self.model.sample(self.chooser) @ row
        merits = parts[0] + parts[1:]
        if switching_cost and self.last_chosen in self.arms:
            merits = LINKS[self.model.link].rate(merits)
            merits[self.arms.index(self.last_chosen)] += switching_cost
        return int(merits.argmax())

    def _rates(self, context: Context | None) -> Floats:
        return posterior.rates(self.model.draws(), *self._traffic_in(context), self.model.link)

    def _evened(self, wins: Floats) -> Floats:
        """Nothing tells untried arms with one prior apart, so any difference is sampling noise."""
        for assumed in set(self.untried.values()):
            alike = [self.untried.get(arm) == assumed for arm in self.arms]
            wins[:, alike] = wins[:, alike].mean(axis=1, keepdims=True)
        return wins

    def _steady(self, ts_ms: int) -> int:
        """Updates may be a little out of order. Far back, a wrong clock has been set right."""
        now_ms = ts_ms + self.set_back_ms
        if self.latest_ms is None or now_ms > self.latest_ms:
            self.latest_ms = now_ms
        elif now_ms < self.latest_ms - _DISORDER_MS:
            self.set_back_ms = self.latest_ms - ts_ms
        return self.latest_ms

    def _known(self, arm: str | int) -> str:
        if str(arm) not in self.arms:
            raise strict.unknown("arm", str(arm), self.arms)
        return str(arm)

    def _traffic_in(self, context: Context | None) -> tuple[Floats, Floats]:
        if context is not None:
            return self.encoder.rows([self.encoder.segment(context)]), np.ones(1)
        segments, shares = self.traffic.representatives()
        return self.encoder.rows(segments), shares

    def _by_arm(self, shares: Floats) -> dict[str, float]:
        return dict(zip(self.arms, shares.clip(max=1.0).tolist(), strict=True))
