"""The public `Bandit`: counts in, allocations out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Self

import numpy as np

from smcbandit.arrays import Bools, Floats, Ints
from smcbandit.bandit import posterior
from smcbandit.bandit.adaptive.model import MOST_LEVELS
from smcbandit.bandit.context_table import ContextTable
from smcbandit.bandit.links import LINKS
from smcbandit.bandit.outcomes.factors import Factor
from smcbandit.bandit.posterior import Diagnostics, Estimate, Worth
from smcbandit.bandit.state import MAKE_ROOM_MS, BanditState, SegmentValue, fields_of
from smcbandit.bandit.view import PosteriorView
from smcbandit.serving.features import Context, Value
from smcbandit.serving.rows import Rows
from smcbandit.serving.terms import terms_for
from smcbandit.wire import strict
from smcbandit.wire.arms import ArmSpec
from smcbandit.wire.events import checked_value
from smcbandit.wire.spec import Spec, parse_spec

ArmCount = tuple[str | int, Context | None, float, float]  # arm, context, impressions, clicks
ArmEvent = tuple[str | int, Context | None, float | None]  # arm, context, value

_MAX_COUNT = 1e12
_DISORDER_MS = 3_600_000


class Bandit:
    """Learns which arm earns most in each context, while that changes.

    Make one with `from_spec`. It is not thread-safe.
    """

    def __init__(self, state: BanditState, rng: np.random.Generator) -> None:
        """`rng` is apart from the model's, so that choosing changes no learning."""
        self.state = state
        self._rng = rng
        self._last_chosen: str | None = None
        self._latest_ms: int | None = None  # on the model's own clock, which never turns back
        self._set_back_ms = 0  # how far the caller's clock is behind that
        self._made_room = 0  # the period in which rare levels last gave way
        self._view: tuple[int, PosteriorView] | None = None  # with the state's revision

    @classmethod
    def from_spec(cls, spec: Mapping[str, object] | Spec, seed: int | None = None) -> Self:
        """The same seed and the same calls give the same allocations."""
        spec = spec if isinstance(spec, Spec) else parse_spec(spec)
        rng = np.random.default_rng(seed)
        return cls(BanditState.from_spec(spec, rng), rng.spawn(1)[0])

    @property
    def spec(self) -> Spec:
        return self.state.spec

    @property
    def arms(self) -> list[str]:
        return self.state.arms.copy()

    def add_arm(self, arm: str | int, prior: object = None) -> None:
        """`prior` is as in a spec. Without one here or there, the arm is taken to be typical."""
        if (name := str(arm)) in self.state.arms:
            raise ValueError(f"arm {arm!r} already exists")
        self.state.add_arm(name, strict.convert({"id": name, "prior": prior}, ArmSpec).prior)

    def remove_arm(self, arm: str | int) -> None:
        self.state.remove_arm(self._known(arm))

    def update(
        self,
        ts_ms: float,
        counts: Iterable[ArmCount],
        *,
        conversions: Iterable[ArmEvent] | None = None,
        click_values: Iterable[ArmEvent] | None = None,
    ) -> None:
        """Learns from the (arm, context, impressions, clicks) that came since the last update.

        Counts may be fractions, and clicks may exceed impressions when they answer earlier ones.
        With no counts, time still passes. A bad count raises ValueError and changes nothing.

        `conversions` has an (arm, context, value) for each that those clicks led to, and
        `click_values` one for each click. A value may be None.
        """
        if not math.isfinite(ts_ms):
            raise ValueError(f"ts_ms must be finite, not {ts_ms}")
        state, whole_ms = self.state, int(ts_ms)
        arms, contexts, *numbers = fields_of(counts)
        checked, names = _checked(arms, *numbers), {arm: self._known(arm) for arm in set(arms)}
        table = ContextTable.of_contexts(contexts, state.encoder, whole_ms)
        sales, clicks = (self._events(own, whole_ms) for own in (conversions, click_values))
        for feature, values, impressions in table.values(checked[:, 0]):
            self._discover(feature, values, impressions)
        owners, now_ms = list(map(names.__getitem__, arms)), self._steady(whole_ms)
        state.update_table(now_ms, state.positions_of(owners), table, checked)
        if conversions is not None or state.factors.conversions or state.spec.goal == "conversions":
            self._learn_conversions(now_ms, owners, table, checked[:, 1], sales)
        self._learn_values(now_ms, "conversion_values", sales)
        self._learn_values(now_ms, "click_values", clicks)
        if whole_ms // MAKE_ROOM_MS != self._made_room:
            self._made_room = whole_ms // MAKE_ROOM_MS
            for feature in sorted(filter(self._is_full, state.encoder.discovering)):
                state.remove_levels(state.rarest_levels(feature))

    def allocation(self, context: Context | None = None) -> dict[str, float]:
        """Each arm's share of traffic in `context`; without one, over the recent traffic."""
        return self._current().allocation(*self._traffic_in(context))

    def choose(self, context: Context | None = None, switching_cost: float = 0.0) -> str:
        """One arm, by a single Thompson draw, for a program that serves alone.

        `switching_cost` is taken off the CTR of every arm but the one that was chosen last.
        """
        if not self._current().served:
            raise ValueError("there is no arm to choose")
        if not switching_cost >= 0:
            raise ValueError(f"switching_cost must be 0 or more, not {switching_cost}")
        if switching_cost and not self._current().is_plain:
            raise ValueError(
                "switching_cost needs arms that are alike in state, floor and value, "
                "and the goal of clicks"
            )
        rows, shares = self._traffic_in(context)
        row = rows[np.array([self._rng.choice(len(rows), p=shares)])]
        self._last_chosen = self.state.arms[self._choose_for(row, switching_cost)]
        return self._last_chosen

    def estimates(self, context: Context | None = None) -> dict[str, Estimate]:
        """Each arm's current CTR in `context`; without one, over the recent traffic."""
        if not self.state.arms:
            return {}
        return dict(zip(self.state.arms, posterior.estimates(self._rates(context)), strict=True))

    def worth(self, context: Context | None = None) -> dict[str, Worth]:
        """What an impression of each arm adds to the goal, in `context` or over recent traffic."""
        if not self.state.arms:
            return {}
        return dict(zip(self.state.arms, posterior.worths(self._worths(context)), strict=True))

    def probability_best(self, context: Context | None = None) -> dict[str, float]:
        """Each arm's posterior probability of being the best, in `context` or over recent traffic.

        The allocation is sharper than this, so its shares are no measure of certainty.
        """
        if not self.state.arms:
            return {}
        view = self._current()
        return view.by_arm(view.probability_best(self._worths(context)))

    def diagnostics(self) -> Diagnostics:
        return self.state.model.diagnostics()

    # For experiments: arms by position, and contexts as encoded rows.

    def learn_click_values(self, ts_ms: int, arms: Ints, rows: Rows, values: Floats) -> None:
        self._open("click_values")
        self.state.update_value_rows(ts_ms, "click_values", arms, rows, values)

    def allocate_rows(self, rows: Rows, eligible: Bools | None = None) -> Floats:
        """Both `eligible` and the result are (rows, arms)."""
        view, shares = self._current(), np.zeros((len(rows), len(self.state.arms)))
        among = None if eligible is None else eligible[:, view.positions]
        shares[:, view.positions] = view.allocate(rows, among)
        return shares

    def choose_for_row(self, row: Floats) -> int:
        return self._choose_for(Rows.of_dense(row[None]), switching_cost=0.0)

    def _choose_for(self, row: Rows, switching_cost: float) -> int:
        view = self._current()
        if not view.is_plain:
            return int(self._rng.choice(len(self.state.arms), p=self.allocate_rows(row)[0]))
        if self._rng.random() < view.floors[0] * len(self.state.arms):
            return int(self._rng.integers(len(self.state.arms)))
        sample = partial(self.state.model.sample, self._rng, view.drawn_columns)
        [drawn], [effects] = view.split(row)
        merit = self.state.policy.one_merit(sample, lambda: view.merits, self._rng)
        parts = merit @ drawn + effects
        merits = parts[0] + parts[1:]
        if switching_cost and self._last_chosen in self.state.arms:
            merits = LINKS[self.state.model.link].rate(merits)
            merits[self.state.arms.index(self._last_chosen)] += switching_cost
        return int(merits.argmax())

    def _events(self, events: Iterable[ArmEvent] | None, ts_ms: int) -> list[SegmentValue]:
        segment, events = self.state.encoder.segment, list(events or ())
        if set(map(len, events)) - {3}:
            raise ValueError(
                "each event must be (arm, context, value), with None for what it lacks"
            )
        return [
            (self._known(arm), segment(context or {}, ts_ms), checked_value(value))
            for arm, context, value in events
        ]

    def _learn_conversions(
        self,
        now_ms: int,
        arms: list[str],
        table: ContextTable,
        clicks: Floats,
        sales: list[SegmentValue],
    ) -> None:
        clicked = np.flatnonzero(clicks)
        trials = zip(clicked.tolist(), table.segments(clicked), strict=True)
        counts = [(arms[row], segment, clicks[row], 0.0) for row, segment in trials]
        self._open("conversions")
        self.state.update_conversions(now_ms, counts + [(k, own, 0.0, 1.0) for k, own, _ in sales])

    def _learn_values(self, now_ms: int, name: Factor, events: list[SegmentValue]) -> None:
        if any(value is not None for *_, value in events):
            self._open(name)
        self.state.update_values(now_ms, name, events)

    def _open(self, name: Factor) -> None:
        if name not in self.state.factors.opened:
            self.state.open_factor(name, self._rng.spawn(1)[0])

    def _discover(self, feature: str, values: list[Value | None], impressions: Floats) -> None:
        state = self.state
        if feature in state.encoder.numerics:
            seen = zip(values, impressions.tolist(), strict=True)
            state.learn_scales([(((feature, v),), n) for v, n in seen if v is not None and n])
        for value in values:
            if state.encoder.is_new_level(feature, value) and not self._is_full(feature):
                state.add_level(feature, str(value))

    def _is_full(self, feature: str) -> bool:
        return len(self.state.encoder.levels[feature]) >= MOST_LEVELS

    def _steady(self, ts_ms: int) -> int:
        """Updates may be a little out of order. Far back, a wrong clock has been set right."""
        now_ms = ts_ms + self._set_back_ms
        if self._latest_ms is None or now_ms > self._latest_ms:
            self._latest_ms = now_ms
        elif now_ms < self._latest_ms - _DISORDER_MS:
            self._set_back_ms = self._latest_ms - ts_ms
        return self._latest_ms

    def _known(self, arm: str | int) -> str:
        if str(arm) not in self.state.arms:
            raise strict.unknown("arm", str(arm), self.state.arms)
        return str(arm)

    def _traffic_in(self, context: Context | None) -> tuple[Rows, Floats]:
        if context is None:
            return self._current().traffic
        if self.state.encoder.times and self._latest_ms is not None:
            context = {
                **self.state.encoder.times_at(self._latest_ms - self._set_back_ms),
                **context,
            }
        return self.state.rows([self.state.encoder.segment(context)]), np.ones(1)

    def _rates(self, context: Context | None) -> Floats:
        return self._current().rates(*self._traffic_in(context))

    def _worths(self, context: Context | None) -> Floats:
        return self._current().worths(*self._traffic_in(context), self._rates(context))

    def _current(self) -> PosteriorView:
        state = self.state
        if self._view is None or self._view[0] != state.revision:
            end_ms = state.spec.end_ms and state.spec.end_ms + self._set_back_ms
            view = PosteriorView(state, terms_for(state.spec, state.arms), end_ms)
            self._view = state.revision, view
        return self._view[1]


def _checked(
    arms: Sequence[object], impressions: Sequence[float], clicks: Sequence[float]
) -> Floats:
    counts = np.column_stack(
        [np.fromiter(each, np.float64, len(arms)) for each in (impressions, clicks)]
    )
    if not (is_usable := (counts >= 0) & (counts <= _MAX_COUNT)).all():
        bad = int(is_usable.all(axis=1).argmin())
        raise ValueError(
            f"arm {arms[bad]!r} has {impressions[bad]} impressions and {clicks[bad]} clicks; "
            f"each must be from 0 to {_MAX_COUNT:.0e}"
        )
    return counts
