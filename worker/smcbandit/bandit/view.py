"""What a model says at one moment, under the arms' terms. Each part is worked out once."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np
from msgspec.structs import astuple

from smcbandit.arrays import Bools, Floats, Ints
from smcbandit.bandit import posterior
from smcbandit.bandit.links import LINKS
from smcbandit.bandit.outcomes.factors import ClickWorth
from smcbandit.bandit.outcomes.profiles import LogLinear, Profile, Sampling
from smcbandit.bandit.state import BanditState
from smcbandit.serving.bounds import bounded
from smcbandit.serving.draws import most_columns
from smcbandit.serving.rows import Rows
from smcbandit.serving.terms import Terms
from smcbandit.wire.decisions import SERVED_STATES, Allocation, Importance

_RULED_OUT = -1e9  # as a merit; the kernels do not expect an infinity
_MOST_SCORES, _FEWEST_DRAWS = 2_000_000, 64
_GOAL_DRAWS, _FEWER_GOAL_DRAWS, _MANY_ARMS = 512, 128, 40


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
        self._goal, self._values = state.spec.goal, {name: each.value for name, each in own.items()}
        self._num_goal_draws = _GOAL_DRAWS if len(own) < _MANY_ARMS else _FEWER_GOAL_DRAWS
        self._goes_by_ctr = self._goal == "clicks" and len({v.value for v in served.values()}) < 2
        self.is_plain = self._goes_by_ctr and len(set(own.values())) == 1 and self._caps[:1] == [1]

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
        """In the goal's terms."""
        found = self._state.model.importances()
        for model in self._state.factors.models(self._goal):
            for name, own in model.importances().items():
                pairs = zip(astuple(own), astuple(found.get(name, Importance(0, 0))), strict=True)
                found[name] = Importance(*(round(math.hypot(*pair), 3) for pair in pairs))
        return found

    @cached_property
    def click_worth(self) -> ClickWorth:
        """Of every arm."""
        return self._click_worth(self.drawn_columns)

    @cached_property
    def traffic(self) -> tuple[Rows, Floats]:
        return self._state.traffic_rows()

    @cached_property
    def merits(self) -> Floats:
        """The draws that decide the allocation: (draws, 1 + served arms, drawn columns)."""
        state, variance = self._state, self._state.model.diagnostics().dispersion or 1.0
        if self._goes_by_ctr:
            merits = self.draws
        else:
            merits, variance = self._log_worth.draws, variance + self.click_worth.variance
        # A click says less if it comes in a clump, or if only some clicks are worth much.
        clicks_ahead = state.horizon.clicks_ahead(self._end_ms) / variance
        return state.policy.merits(self._of_served(merits), self._typical_row, clicks_ahead)

    @cached_property
    def merit_means(self) -> Floats:
        """(columns, served arms): what a column that is not drawn adds to their merits."""
        means = self.means[:, 1:] if self._goes_by_ctr else self._log_worth.means
        return means if len(self.served) == len(self._values) else means[:, self.positions]

    def split(self, rows: Rows) -> tuple[Floats, Floats]:
        """Their values in the drawn columns, and what the rest add: (rows, 1 + arms)."""
        return _split(rows, self.drawn_columns, self.means)

    def by_arm(self, shares: Floats) -> Allocation:
        return dict(zip(self.served, shares.clip(max=1.0).tolist(), strict=True))

    def allocation(self, rows: Rows, shares: Floats) -> Allocation:
        """Over traffic that is made of `rows` in the given `shares`."""
        return self.by_arm(shares @ self.allocate(rows))

    def allocate(self, rows: Rows, eligible: Bools | None = None) -> Floats:
        """Both `eligible` and the result are (rows, served arms)."""
        if not self.served:
            return np.zeros((len(rows), 0))
        merits = _thinned(self.merits, len(rows))
        drawn, offsets = _split(rows, self.drawn_columns, self.merit_means)

        def wins_in(row: int, arms: Sequence[int]) -> list[float]:
            among = merits[:, [0, *(1 + arm for arm in arms)]]
            wins = posterior.win_shares(among, drawn[[row]], offsets[[row]][:, arms])
            own = None if eligible is None else eligible[[row]][:, arms]
            return list(self._evened(wins, arms, own)[0].tolist())

        floors = np.tile(self.floors, (len(rows), 1))
        if eligible is not None:
            floors, offsets = floors * eligible, np.where(eligible, offsets, _RULED_OUT)
        wins = posterior.win_shares(merits, drawn, offsets)
        wins = self._evened(wins, range(len(self.served)), eligible)
        shares: Floats = floors + (1.0 - floors.sum(axis=1, keepdims=True)).clip(min=0.0) * wins
        for row in np.flatnonzero((shares > self._caps).any(axis=1)).tolist():
            caps = self._caps if eligible is None else (self._caps * eligible[row]).tolist()
            shares[row] = bounded(partial(wins_in, row), floors[row].tolist(), caps)
        return shares

    def rates(self, rows: Rows, shares: Floats) -> Floats:
        """(arms, draws): the CTR of every arm."""
        columns, draws = self._draws_for(rows)
        drawn, effects = _split(rows, columns, self.means)
        offsets, rate = effects[:, :1] + effects[:, 1:], LINKS[self._state.model.link].rate
        rates = posterior.rates(_thinned(draws, len(rows)), drawn, offsets, shares, rate)
        return rates.clip(max=1.0)

    def worths(self, rows: Rows, shares: Floats, rates: Floats) -> Floats:
        """(arms, draws): what an impression of each adds to the goal. `rates` are for the same."""
        if self._goal == "clicks":
            values: Floats = np.array(list(self._values.values()))[:, None]
            return rates if (values == 1).all() else rates * values
        columns, draws = self._draws_for(rows)
        logs = self._log_worth
        if draws is not self.draws:
            logs = self._logs_of(draws, self._click_worth(columns))
        drawn, offsets = _split(rows, columns, logs.means)
        return posterior.rates(_thinned(logs.draws, len(rows)), drawn, offsets, shares, np.exp)

    def probability_best(self, worths: Floats) -> Floats:
        """Of each served arm."""
        if not self.served:
            return np.zeros(0)
        own, row = worths[self.positions][:, None], np.ones((1, 1))
        wins = posterior.count_wins(own, row, np.zeros((1, len(own)))) / worths.shape[1]
        return self._evened(wins, range(len(self.served))).ravel()

    def leader(self, worths: Floats) -> tuple[str | None, float]:
        """The arm that is worth most, and the share of value that serving only it would lose."""
        if not self.served:
            return None, 0.0
        own = worths[self.positions]
        if self._goal != "clicks":  # or a few huge draws would decide
            own = own / own.max(axis=0)
        means, best = own.mean(axis=1), float(own.max(axis=0).mean())
        return self.served[means.argmax()], max(1 - float(means.max()) / best, 0.0) if best else 0.0

    @cached_property
    def _typical_row(self) -> Floats:
        rows, shares = self.traffic
        return shares @ self.split(rows)[0]

    @cached_property
    def _log_worth(self) -> LogLinear:
        return self._logs_of(self.draws, self.click_worth)

    def _logs_of(self, draws: Floats, click: ClickWorth) -> LogLinear:
        if self._goal != "clicks":  # in pairs, which the model draws as opposites
            pairs = np.arange(half := self._num_goal_draws // 2) * (len(draws) // 2) // half
            draws = draws[np.column_stack([2 * pairs, 2 * pairs + 1]).ravel()]
        rates = Profile.of_scores(draws, self.means, LINKS[self._state.model.link].rate)
        return (rates * click.whole).logs()

    def _click_worth(self, columns: Ints) -> ClickWorth:
        sampling = Sampling(columns, self._num_goal_draws)
        return self._state.factors.click_worth(self._goal, sampling, self._values)

    def _draws_for(self, rows: Rows) -> tuple[Ints, Floats]:
        """One context has the doubt of all its columns."""
        columns = self.drawn_columns
        if len(rows) == 1 and len(own := np.union1d(columns, rows.columns)) > len(columns):
            return own, self._state.model.draws(own)
        return columns, self.draws

    def _of_served(self, coefficients: Floats) -> Floats:
        if len(self.served) == len(self._state.arms):
            return coefficients
        return coefficients[:, [0, *(1 + position for position in self.positions)]]

    def _evened(self, wins: Floats, arms: Sequence[int], eligible: Bools | None = None) -> Floats:
        """Nothing tells untried arms with one prior apart, so any difference is sampling noise."""
        groups = defaultdict(list)
        for column, arm in enumerate(arms if self._state.untried else ()):
            if assumed := self._state.untried.get(self.served[arm]):
                groups[assumed, self._values[self.served[arm]]].append(column)
        for alike in groups.values():
            among = np.ones((1, len(alike))) if eligible is None else eligible[:, alike]
            each = wins[:, alike].sum(axis=1) / among.sum(axis=1).clip(min=1)
            wins[:, alike] = among * each[:, None]
        return wins


def _split(rows: Rows, drawn: Ints, means: Floats) -> tuple[Floats, Floats]:
    """`means` has a row for each column, unless all are drawn."""
    if len(means) <= len(drawn):
        return rows.dense(len(drawn)), np.zeros((len(rows), means.shape[1]))
    places = np.searchsorted(drawn, rows.columns).clip(max=len(drawn) - 1)
    is_drawn = drawn[places] == rows.columns
    effects = np.einsum("rw,rwa->ra", rows.values * ~is_drawn, means[rows.columns])
    return Rows(places * is_drawn, rows.values).dense(len(drawn)), effects


def _thinned(draws: Floats, num_rows: int) -> Floats:
    """Fewer draws for many rows, which bounds the work."""
    most = max(_MOST_SCORES // (max(num_rows, 1) * draws.shape[1]), _FEWEST_DRAWS)
    return draws[:: max(len(draws) // most, 1)]
