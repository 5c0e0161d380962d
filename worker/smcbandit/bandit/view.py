"""What a model says at one moment, under the arms' terms. Each part is worked out once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit import posterior
from smcbandit.bandit.links import LINKS, LinkFunction
from smcbandit.bandit.state import BanditState
from smcbandit.serving.bounds import bounded
from smcbandit.serving.draws import most_columns
from smcbandit.serving.rows import Rows
from smcbandit.serving.terms import Terms
from smcbandit.wire.decisions import SERVED_STATES, Allocation, Importance

_MOST_SCORES, _FEWEST_DRAWS = 2_000_000, 64


class PosteriorView:
    """It holds only until the state changes. Its draws outweigh the model, so keep few."""

    def __init__(self, state: BanditState, terms: Mapping[str, Terms], end_ms: int | None) -> None:
        """`terms` has at least the state's arms."""
        self._state, self._end_ms = state, end_ms
        own = {name: terms[name] for name in state.arms}
        served = {name: each for name, each in own.items() if each.state in SERVED_STATES}
        self.served = list(served)
        self.positions = [index for index, name in enumerate(own) if name in served]
        self.floors = [each.floor for each in served.values()]
        self._caps = [each.cap for each in served.values()]
        self._values = np.array([each.value for each in served.values()])
        self.is_plain = len(set(own.values())) == 1 and self._caps[:1] == [1.0]

    @cached_property
    def drawn_columns(self) -> Ints:
        """The others count at their means: "Wide features" in docs/model.md."""
        state, most = self._state, most_columns(len(self.served))
        if state.encoder.num_columns <= most:
            return np.arange(state.encoder.num_columns)
        return state.busiest_columns(most, self.importances)

    @cached_property
    def draws(self) -> Floats:
        return self._state.model.draws(self.drawn_columns)

    @cached_property
    def means(self) -> Floats:
        return self._state.model.means()

    @cached_property
    def importances(self) -> dict[str, Importance]:
        return self._state.model.importances()

    @cached_property
    def traffic(self) -> tuple[Rows, Floats]:
        return self._state.traffic_rows()

    @cached_property
    def merits(self) -> Floats:
        """The draws that decide the allocation: (draws, 1 + served arms, drawn columns)."""
        state, merits = self._state, self._of_served(self.draws)
        if self._worth:
            merits = self._worth.of_draws(merits)
        clicks_ahead = state.horizon.clicks_ahead(self._end_ms)
        dispersion = state.model.diagnostics().dispersion or 1.0  # a clumped click says less
        return state.policy.merits(merits, self._typical_row, clicks_ahead / dispersion)

    def merit_of(self, effects: Floats) -> Floats:
        """What fixed `effects`, (any, 1 + arms), add to the served arms' merits."""
        effects = self._of_served(effects)
        return self._worth.of_effects(effects) if self._worth else effects[:, 1:]

    def split(self, rows: Rows) -> tuple[Floats, Floats]:
        """Their values in the drawn columns, and what the rest add: (rows, 1 + arms)."""
        return self._split(rows, self.drawn_columns)

    def by_arm(self, shares: Floats) -> Allocation:
        return dict(zip(self.served, shares.clip(max=1.0).tolist(), strict=True))

    def allocation(self, rows: Rows, shares: Floats) -> Allocation:
        """Over traffic that is made of `rows` in the given `shares`."""
        return self.by_arm(shares @ self.allocate(rows))

    def allocate(self, rows: Rows) -> Floats:
        """(rows, served arms)."""
        if not self.served:
            return np.zeros((len(rows), 0))
        merits, (drawn, effects) = _thinned(self.merits, len(rows)), self.split(rows)
        offsets = self.merit_of(effects)

        def wins_in(row: int, arms: Sequence[int]) -> list[float]:
            among = merits[:, [0, *(1 + arm for arm in arms)]]
            wins = posterior.win_shares(among, drawn[[row]], offsets[[row]][:, arms])
            return list(self._evened(wins, arms)[0].tolist())

        wins = self._evened(posterior.win_shares(merits, drawn, offsets), range(len(self.served)))
        shares: Floats = self.floors + max(1.0 - sum(self.floors), 0.0) * wins
        for row in np.flatnonzero((shares > self._caps).any(axis=1)).tolist():
            shares[row] = bounded(partial(wins_in, row), self.floors, self._caps)
        return shares

    def rates(self, rows: Rows, shares: Floats) -> Floats:
        """(arms, draws), of every arm. One context has the doubt of all its columns."""
        model, columns, draws = self._state.model, self.drawn_columns, self.draws
        if len(rows) == 1 and len(own := np.union1d(columns, rows.columns)) > len(columns):
            columns, draws = own, model.draws(own)
        drawn, effects = self._split(rows, columns)
        offsets = effects[:, :1] + effects[:, 1:]
        return posterior.rates(_thinned(draws, len(rows)), drawn, offsets, shares, model.link)

    def probability_best(self, rates: Floats) -> Floats:
        """Of each served arm."""
        if not self.served:
            return np.zeros(0)
        worths, row = self._worths(rates)[:, None], np.ones((1, 1))
        wins = posterior.count_wins(worths, row, np.zeros((1, len(worths)))) / rates.shape[1]
        return self._evened(wins, range(len(self.served))).ravel()

    def leader(self, rates: Floats) -> tuple[str | None, float]:
        """The arm that is worth most, and the share of value that serving only it would lose."""
        if not self.served:
            return None, 0.0
        worths = self._worths(rates)
        means, best = worths.mean(axis=1), float(worths.max(axis=0).mean())
        return self.served[means.argmax()], max(1 - float(means.max()) / best, 0.0) if best else 0.0

    def _worths(self, rates: Floats) -> Floats:
        worths: Floats = rates[self.positions] * self._values[:, None]
        return worths

    @cached_property
    def _typical_row(self) -> Floats:
        rows, shares = self.traffic
        return shares @ self.split(rows)[0]

    @cached_property
    def _worth(self) -> "_LogWorth | None":
        if not np.ptp(self._values):
            return None
        means = self._of_served(self.draws).mean(axis=0) @ self._typical_row
        return _LogWorth.about(means[0] + means[1:], self._values, LINKS[self._state.model.link])

    def _of_served(self, coefficients: Floats) -> Floats:
        if len(self.served) == len(self._state.arms):
            return coefficients
        return coefficients[:, [0, *(1 + position for position in self.positions)]]

    def _split(self, rows: Rows, drawn: Ints) -> tuple[Floats, Floats]:
        if len(drawn) == self._state.encoder.num_columns:
            return rows.dense(len(drawn)), np.zeros((len(rows), 1 + len(self._state.arms)))
        places = np.searchsorted(drawn, rows.columns).clip(max=len(drawn) - 1)
        is_drawn = drawn[places] == rows.columns
        effects = np.einsum("rw,rwa->ra", rows.values * ~is_drawn, self.means[rows.columns])
        return Rows(places * is_drawn, rows.values).dense(len(drawn)), effects

    def _evened(self, wins: Floats, arms: Sequence[int]) -> Floats:
        """Nothing tells untried arms with one prior apart, so any difference is sampling noise."""
        groups = defaultdict(list)
        for column, arm in enumerate(arms if self._state.untried else ()):
            if assumed := self._state.untried.get(self.served[arm]):
                groups[assumed, self._values[arm]].append(column)
        for alike in groups.values():
            wins[:, alike] = wins[:, alike].mean(axis=1, keepdims=True)
        return wins


class _LogWorth(NamedTuple):
    """The log of value times CTR, made linear about each arm's mean so that any row can use it."""

    slopes: Floats
    intercepts: Floats

    @classmethod
    def about(cls, scores: Floats, values: Floats, link: LinkFunction) -> Self:
        slopes = np.exp(link.log_slope(scores) - link.log_rate(scores))
        return cls(slopes, np.log(values) + link.log_rate(scores) - slopes * scores)

    def of_effects(self, effects: Floats) -> Floats:
        return self.slopes * (effects[:, :1] + effects[:, 1:])

    def of_draws(self, draws: Floats) -> Floats:
        worth = np.zeros_like(draws)
        worth[:, 1:] = self.slopes[:, None] * (draws[:, :1] + draws[:, 1:])
        worth[:, 1:, 0] += self.intercepts
        return worth


def _thinned(draws: Floats, num_rows: int) -> Floats:
    """Fewer draws for many rows, which bounds the work."""
    most = max(_MOST_SCORES // (max(num_rows, 1) * draws.shape[1]), _FEWEST_DRAWS)
    return draws[:: max(len(draws) // most, 1)]
