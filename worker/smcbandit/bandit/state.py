"""A model, with the arm ids and the features that give its positions their meaning."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, Self

import msgspec
import numpy as np

from smcbandit.arrays import Floats, Ints, positions_in
from smcbandit.bandit.backup import backup
from smcbandit.bandit.context_table import ContextTable
from smcbandit.bandit.exploration import AllocationPolicy, Horizon
from smcbandit.bandit.model import Model
from smcbandit.bandit.models import MODELS, model_bytes
from smcbandit.bandit.outcomes.factors import Factor, Factors
from smcbandit.bandit.outcomes.values import EventValues
from smcbandit.bandit.particles.restrictions import rules_for
from smcbandit.bandit.traffic import MOST_NEW_SEGMENTS, ColumnTraffic, TrafficMix, fair_sample
from smcbandit.checkpoint import format3
from smcbandit.checkpoint.envelope import as_live, as_stored
from smcbandit.serving.features import Encoder, Segment
from smcbandit.serving.rows import Rows
from smcbandit.wire.decisions import Importance
from smcbandit.wire.layers import layer_of
from smcbandit.wire.priors import Prior
from smcbandit.wire.spec import Spec

SegmentCount = tuple[str, Segment, float, float]  # arm, segment, exposure, clicks
SegmentValue = tuple[str, Segment, float | None]  # of one event

_FEW_SEGMENTS = 32  # a table would cost more than it saves
MAKE_ROOM_MS = 600_000  # how long a new level of a full feature has to show that it is busy


@dataclass(repr=False, eq=False)
class BanditState:
    """All that has been learned. The public `Bandit` holds one, and so does a worker's campaign.

    It trusts its arguments, and a `PosteriorView` reads from it.
    """

    spec: Spec
    encoder: Encoder
    model: Model
    arms: list[str] = field(default_factory=list)  # in the model's order
    untried: dict[str, str] = field(default_factory=dict)  # arm: what is assumed of it
    traffic: TrafficMix = field(default_factory=TrafficMix)
    column_traffic: ColumnTraffic = field(default_factory=ColumnTraffic)
    horizon: Horizon = field(default_factory=Horizon)
    factors: Factors = field(default_factory=Factors)
    revision: int = 0  # rises whenever the posterior may have changed

    @classmethod
    def from_spec(cls, spec: Spec, rng: np.random.Generator) -> Self:
        state = cls(spec, Encoder(), MODELS[spec.model].live.from_spec(spec, rng))
        state.extend(spec)
        for name, arm in spec.arm_specs(spec.arm_ids).items():
            if arm.state != "retired":
                state.add_arm(name)
        return state

    @classmethod
    def restore(cls, stored: format3.BanditState) -> Self:
        spec = msgspec.convert(stored.spec, Spec)
        return cls(
            spec,
            as_live(stored.encoder, Encoder),
            as_live(stored.model, MODELS[spec.model].live),
            stored.arms.copy(),
            stored.untried.copy(),
            as_live(stored.traffic, TrafficMix),
            as_live(stored.column_traffic, ColumnTraffic),
            as_live(stored.horizon, Horizon),
            as_live(stored.factors, Factors),
        )

    def stored(self) -> format3.BanditState:
        return format3.BanditState(
            layer_of(self.spec),
            as_stored(self.encoder, format3.Encoder),
            as_stored(self.model, MODELS[self.spec.model].stored),
            self.arms,
            self.untried,
            format3.TrafficMix(self.traffic.impressions, self.traffic.as_of_ms),
            as_stored(self.column_traffic, format3.ColumnTraffic),
            as_stored(self.horizon, format3.Horizon),
            as_stored(self.factors, format3.Factors),
        )

    @property
    def policy(self) -> AllocationPolicy:
        return MODELS[self.spec.model].policy

    @property
    def num_bytes(self) -> int:
        return model_bytes(self.spec, len(self.arms), self.encoder.num_columns, self.factors.opened)

    @property
    def most_levels(self) -> int:
        return self.model.most_levels(len(self.arms))

    def rows(self, segments: Sequence[Segment]) -> Rows:
        if len(segments) > _FEW_SEGMENTS:
            return ContextTable.of_segments(segments, self.encoder).rows(self.encoder)
        return Rows.of_entries(list(map(self.encoder.entries_of, segments)))

    def traffic_rows(self) -> tuple[Rows, Floats]:
        """Rows that stand for the recent traffic, and their shares of it."""
        segments, shares = self.traffic.shares()
        return self.rows(segments), shares

    def busiest_columns(self, most: int, importances: Mapping[str, Importance]) -> Ints:
        """In order: the intercept, those of numbers and time, and then levels up to `most` in all.

        A level ranks by its traffic, and by how much its feature sets the arms apart.
        """
        encoder = self.encoder
        ranks = self.column_traffic.of_columns(encoder.num_columns)
        for name, importance in importances.items():
            ranks[list(encoder.levels.get(name, {}).values())] *= importance.arms
        ranks[needed := [0, *encoder.measure_columns()]] = np.inf
        return np.sort(np.argsort(-ranks, kind="stable")[: max(most, len(needed))])

    def rarest_levels(self, feature: str) -> list[tuple[str, str]]:
        """Those to drop when it is full: up to an eighth, of those with under half of the mean
        traffic. That is of its own levels and of all, so a narrow feature keeps its few."""
        levels = self.encoder.levels[feature]
        everyone = self.column_traffic.of_columns(self.encoder.num_columns)
        traffic, names = everyone[list(levels.values())], list(levels)
        rarest = np.argsort(traffic, kind="stable")[: -(-len(levels) // 8)]
        bar = min(traffic.mean(), everyone[1:].mean()) / 2
        return [(feature, names[each]) for each in rarest[traffic[rarest] < bar]]

    def unseen_levels(self, since_ms: int) -> list[tuple[str, str]]:
        """Of those that were discovered."""
        unseen = set(np.flatnonzero(self.column_traffic.seen_ms < since_ms).tolist()) - {0}
        return [
            (feature, level)
            for feature in sorted(self.encoder.discovering if unseen else ())
            for level, column in self.encoder.levels[feature].items()
            if column in unseen
        ]

    def extend(self, spec: Spec) -> None:
        """Takes up a spec with the same model, and gives columns to its new features and levels."""
        self.spec, known = spec, self.encoder.num_columns
        self.encoder.extend(spec.features, spec.timezone)
        for feature, is_level in self.encoder.column_kinds(known):
            self._add_column(feature, is_level)

    def add_arm(self, name: str, prior: Prior | None = None) -> None:
        """Raises ValueError if the floors leave no room for it."""
        self.spec.check_floors([*self.arms, name])
        assumed = self.spec.resolve(prior or self.spec.prior_of(name))
        self.revision += 1
        self.model.add_arm(assumed)
        self.arms.append(name)
        self.factors.add_arm(name)
        if self.spec.constraints:
            self.model.constrain(rules_for(self.spec, self.arms, self.encoder))
        else:
            self.untried[name] = repr(assumed.lift or assumed.mixture)

    def remove_arm(self, name: str) -> None:
        self.revision += 1
        self.model.remove_arm(self.arms.index(name))
        self.arms.remove(name)
        self.factors.remove_arm(name)
        self.untried.pop(name, None)

    def add_level(self, feature: str, level: str) -> None:
        self.encoder.add_level(feature, level)
        self._add_column(feature, is_level=True)

    def open_factor(self, name: Factor, rng: np.random.Generator) -> None:
        self.revision += 1
        self.factors.open(name, rng, self.encoder.column_kinds(1))

    def restart_factors(self, arm: str) -> None:
        self.revision += 1
        self.factors.remove_arm(arm)
        self.factors.add_arm(arm)

    def remove_levels(self, levels: Sequence[tuple[str, str]]) -> None:
        """Each is a feature and one of its levels."""
        if levels:
            self.revision += 1
            columns = self.encoder.remove_levels(levels)
            self.column_traffic.remove_columns(columns)
            for model in (self.model, *self.factors.models()):
                model.remove_columns(columns)

    def learn_scales(self, seen: Sequence[tuple[Segment, float]]) -> None:
        """Shows the numeric features that lack a grid some segments, each with its impressions."""
        self.revision += self.encoder.learn_scales(seen)

    def update(self, ts_ms: int, counts: Sequence[SegmentCount], pool_for_ms: int = 0) -> None:
        """The counts are pooled with the last ones, unless that pool is `pool_for_ms` old."""
        arms, segments, *numbers = fields_of(counts)
        table = ContextTable.of_segments(segments, self.encoder)
        self.update_table(
            ts_ms, self.positions_of(arms), table, np.column_stack(numbers), pool_for_ms
        )

    def positions_of(self, arms: Sequence[str]) -> Ints:
        return positions_in(list(self.arms), arms)

    def update_table(
        self, ts_ms: int, arms: Ints, table: ContextTable, counts: Floats, pool_for_ms: int = 0
    ) -> None:
        """`counts` is (counts, 2): exposure, clicks."""
        rows, counts = table.rows(self.encoder), counts.astype(np.float64)
        sample, impressions = fair_sample(counts[:, 0].copy(), MOST_NEW_SEGMENTS, ts_ms)
        if len(real := np.flatnonzero(counts.any(axis=1))) < len(counts):
            arms, rows, counts = arms[real], rows[real], counts[real]
        self.update_rows(ts_ms, arms, rows, counts, pool_for_ms)
        self.traffic.add(ts_ms, table.segments(sample), impressions)

    def update_rows(
        self, ts_ms: int, arms: Ints, rows: Rows, counts: Floats, pool_for_ms: int = 0
    ) -> None:
        self.revision += 1
        self.model.step(ts_ms, arms, rows, counts, pool_for_ms)
        self.column_traffic.add(ts_ms, rows, counts[:, 0], self.encoder.num_columns)
        self.horizon.add(ts_ms, float(counts[:, 1].sum()), self.model.fading)
        for arm in set(arms.tolist()) if self.untried else ():
            self.untried.pop(self.arms[arm], None)

    def update_conversions(self, ts_ms: int, counts: Sequence[SegmentCount]) -> None:
        """Exposure is in clicks here. This and the next pass over a factor that is not open."""
        if rates := self.factors.conversions:
            self.revision += 1
            arms, segments, *numbers = fields_of(counts)
            pairs = np.column_stack(numbers).astype(np.float64)
            rates.update(ts_ms, self.factors.positions_of(arms), self.rows(segments), pairs)

    def update_values(self, ts_ms: int, name: Factor, events: Sequence[SegmentValue]) -> None:
        if name in self.factors.opened:
            arms, segments, values = zip(*events, strict=True) if events else ((), (), ())
            positions, rows = self.factors.positions_of(arms), self.rows(segments)
            self.update_value_rows(ts_ms, name, positions, rows, np.array(values, np.float64))

    def update_value_rows(
        self, ts_ms: int, name: Factor, arms: Ints, rows: Rows, values: Floats
    ) -> None:
        """`arms` are positions among the factors' arms."""
        if isinstance(factor := self.factors.opened.get(name), EventValues):
            self.revision += 1
            factor.update(ts_ms, arms, rows, values)

    @contextmanager
    def undoing_failure(self, part: Literal["model", "factors"]) -> Iterator[None]:
        """If an update within it raises, that part is left as it was."""
        before = backup(getattr(self, part))
        try:
            yield
        except Exception:
            setattr(self, part, before)
            raise

    def _add_column(self, feature: str, is_level: bool) -> None:
        self.revision += 1
        for model in (self.model, *self.factors.models()):
            model.add_column(feature, is_level)


def fields_of(counts: Iterable[Sequence[object]]) -> list[list[Any]]:
    """The arms, contexts, exposures and clicks. `zip(*counts)` would take five times as long."""
    flat = list(chain.from_iterable(counts := list(counts)))
    if set(map(len, counts)) - {4}:
        raise ValueError("each count must be (arm, context, impressions, clicks)")
    return [flat[start::4] for start in range(4)]
