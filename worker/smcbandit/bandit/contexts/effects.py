"""What each column adds to the logit: for all arms, and for each arm beside that.

There is one Gaussian posterior, which all the particles share. It is kept as evidence apart from
the prior, so that learning a feature's spread changes how all of its past is read.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from smcbandit.arrays import Bools, Floats, Ints, grown
from smcbandit.bandit.adaptive.prior import Prior
from smcbandit.bandit.contexts.fitting import Batch, Tables, fade, fit
from smcbandit.bandit.contexts.importance import NUM_BINS, learned_spread
from smcbandit.bandit.contexts.solving import PRECISION, RIDGE, WEIGHT, draw_group
from smcbandit.serving.rows import Rows
from smcbandit.smc.compiled import indices, kernel
from smcbandit.wire.decisions import Importance

# A fit visits every column and arm. So counts wait until they are enough to pay for that, or until
# they or time would change what is known by this share.
_EFFECTS_A_COUNT = 32
_NOTABLE = 0.02
_MOST_WAITING = 64  # steps; more are joined


class Step(NamedTuple):
    arms: Ints
    rows: Rows
    counts: Floats  # (counts, 2), divided by their dispersion
    logits: Floats  # what was expected of each


class Moves(NamedTuple):
    """Of the filter's logits, so that its old counts fit as they did before the effects changed."""

    common: Floats
    arms: Floats


@dataclass
class ContextEffects:
    """A group is the levels of one feature, or one other column, so a row has at most one of each.

    Column 0 is the intercept's, and stays empty. Arrays may have spare columns at their end.
    """

    prior: Prior
    features: list[str]  # of each group
    groups: Ints  # (columns,)
    num_columns: int
    evidence: Floats  # (columns, 3, arms): `solving.py` describes it, and the next
    totals: Floats  # (groups, 3, arms)
    means: Floats  # (columns, 1 + arms): shared, then own
    spreads: Floats  # (groups, 2): of the shared effects, and of the arms' own
    roots: Floats  # (groups, arms, arms)
    # Since the last fit:
    drifted: Floats  # (arms, 2): the variance gained, as a share of each of `spreads` squared
    waiting: list[Step] = field(default_factory=list)
    waiting_clicks: float = 0.0  # seen or expected

    @classmethod
    def empty(cls, prior: Prior) -> Self:
        return cls(
            prior,
            features=[],
            groups=np.zeros(1, np.int64),
            num_columns=1,
            evidence=np.zeros((1, 3, 0)),
            totals=np.zeros((0, 3, 0)),
            means=np.zeros((1, 1)),
            spreads=np.zeros((0, 2)),
            roots=np.zeros((0, 0, 0)),
            drifted=np.zeros((0, 2)),
        )

    @property
    def num_arms(self) -> int:
        return len(self.drifted)

    def add_arm(self) -> None:
        self.evidence, self.totals = grown(self.evidence, axis=2), grown(self.totals, axis=2)
        self.means, self.drifted = grown(self.means, axis=1), grown(self.drifted)
        self.roots = grown(grown(self.roots, axis=1), axis=2)
        self.roots[:, -1, -1] = RIDGE**0.5

    def remove_arm(self, arm: int) -> None:
        """Call `refit` before and after."""
        self.evidence = np.delete(self.evidence, arm, axis=2)
        self.totals = np.delete(self.totals, arm, axis=2)
        self.means = np.delete(self.means, 1 + arm, axis=1)
        self.drifted = np.delete(self.drifted, arm, axis=0)
        self.roots = np.zeros((len(self.features), self.num_arms, self.num_arms))

    def add_column(self, feature: str, is_level: bool) -> None:
        if not (is_level and feature in self.features):
            self._add_group(feature)
        if self.num_columns == len(self.groups):
            spare = 1 + self.num_columns // 8
            self.evidence, self.means = grown(self.evidence, by=spare), grown(self.means, by=spare)
            self.groups = np.concatenate([self.groups, np.zeros(spare, np.int64)])
        group = self.features.index(feature) if is_level else len(self.features) - 1
        self.groups[self.num_columns], self.num_columns = group, self.num_columns + 1

    def remove_columns(self, columns: Ints) -> None:
        """Call `refit` before and after. Their counts become those of a missing value."""
        self.evidence = np.delete(self.evidence, columns, axis=0)
        self.means = np.delete(self.means, columns, axis=0)
        self.groups = np.delete(self.groups, columns)
        self.num_columns -= len(columns)

    def predict(self, arms: Ints, rows: Rows) -> tuple[Floats, Floats]:
        """What each row adds to its arm's logit, and roughly the variance of that."""
        return _predict(self._tables, self.groups, arms, rows.columns, rows.values)

    def pass_time(self, level_variance: float, arm_fading: float, has_jumped: Bools) -> None:
        """Given what the level and the arms' intercepts have gone through."""
        prior = self.prior
        ratio = prior.shared_context_drift / prior.shared_context_spread.median
        self.drifted += level_variance * ratio**2, math.expm1(min(arm_fading, 30.0))
        self.drifted[has_jumped] += prior.context_jump

    def add(self, step: Step, clicks: float) -> None:
        self.waiting.append(step)
        self.waiting_clicks += clicks
        if len(self.waiting) > _MOST_WAITING:
            self.waiting = [_joined(self.waiting)]

    @property
    def is_due(self) -> bool:
        work = self.means.size + self.roots.size * self.num_arms // 64
        return bool(self.features) and bool(
            sum(len(step.arms) for step in self.waiting) * _EFFECTS_A_COUNT >= work
            or self.waiting_clicks > _NOTABLE * self.totals[:, WEIGHT].sum(axis=1).max()
            or self.drifted.max(initial=0.0) > _NOTABLE
        )

    def refit(self) -> Moves:
        groups = self.groups[: self.num_columns]
        if self.drifted.any():
            fade(self.evidence, self.totals, groups, self.spreads**2 @ self.drifted.T)
            self.drifted[:] = 0.0
        members = 1 + np.argsort(groups[1:], kind="stable")
        starts = np.searchsorted(groups[members], np.arange(len(self.features) + 1))
        old, trust = self._tables, self._trust()
        new = Tables(*(table.copy() for table in old))
        moved = fit(old, new, self._take_batch(), members, starts, self._priors)
        self.evidence, self.means, self.totals, self.spreads, self.roots = new
        return self._leaning(-moved, trust)

    def noise_size(self, columns: Ints) -> int:
        num_groups = len(set(self.groups[columns].tolist()))
        return num_groups * self.num_arms + len(columns) * (1 + self.num_arms)

    def draw(self, columns: Ints, noise: Floats, draws: Floats) -> None:
        """Fills `draws`, (1 + arms, 1 + columns, draws), whose first column has the intercepts.

        The filter knows each arm's logit in the contexts that it was shown in. So the higher a
        draw of their effects, the lower that of the arm's intercept.
        """
        groups, start = self.groups[columns], 0
        typical = np.zeros((self.num_arms, noise.shape[1]))
        for group in dict.fromkeys(groups.tolist()):
            own = columns[places := np.flatnonzero(groups == group)]
            part = noise[start : (start := start + self.noise_size(own))]
            gaps = draw_group(self.evidence, own, self.roots[group], self.spreads[group], part)
            shares = self.evidence[own, WEIGHT] / (self.totals[group, WEIGHT] + RIDGE)
            _place(gaps, self.means[own], shares, 1 + places, draws, typical)
        moves = self._leaning(-typical, self._trust())
        draws[0, 0] += moves.common
        draws[1:, 0] += moves.arms - moves.common

    def importances(self) -> dict[str, Importance]:
        """The spreads, scaled by the values that their columns have had."""
        used = slice(1, self.num_columns)
        squares = self.evidence[used, PRECISION].sum(axis=1)
        squares = np.bincount(self.groups[used], squares, len(self.features))
        shares = squares / (self.totals[:, WEIGHT].sum(axis=1) + RIDGE)
        variances = {name: np.zeros(2) for name in self.features}
        for name, share, spreads in zip(self.features, shares, self.spreads, strict=True):
            variances[name] += share * spreads**2
        return {k: Importance(*np.sqrt(v).round(3).tolist()) for k, v in variances.items()}

    @property
    def _tables(self) -> Tables:
        return Tables(self.evidence, self.means, self.totals, self.spreads, self.roots)

    @property
    def _priors(self) -> Floats:
        return np.array([self.prior.shared_context_spread, self.prior.context_spread])

    def _add_group(self, feature: str) -> None:
        self.features.append(feature)
        self.totals, self.spreads, self.roots = map(grown, (self.totals, self.spreads, self.roots))
        self.spreads[-1] = [learned_spread(np.zeros((NUM_BINS, 3)), *own) for own in self._priors]
        self.roots[-1] = RIDGE**0.5 * np.eye(self.num_arms)

    def _take_batch(self) -> Batch:
        nothing = Step(np.zeros(0, np.int64), Rows.blank(0), np.zeros((0, 2)), np.zeros(0))
        arms, rows, counts, logits = _joined(self.waiting or [nothing])
        self.waiting, self.waiting_clicks = [], 0.0
        by_group = _by_group(self.groups, len(self.features), rows.columns, rows.values)
        return Batch(arms, *by_group, counts, logits.copy())

    def _trust(self) -> Floats:
        """How far each arm's logit rests on its own counts, rather than on the other arms'."""
        gained = self.totals[:, WEIGHT].max(axis=0) * self.prior.arm_spread.median**2
        trust: Floats = gained / (1 + gained)
        return trust

    def _leaning(self, moves: Floats, trust: Floats) -> Moves:
        """From the `moves` of each arm's own counts: (arms,) or (arms, draws)."""
        ratio = self.prior.arm_spread.median / self.prior.level_sd
        common = trust @ moves / (trust.sum() + ratio**2)
        return Moves(common, common + (trust * (moves - common).T).T)


def _joined(steps: list[Step]) -> Step:
    if len(steps) == 1:
        return steps[0]
    arms, rows, counts, logits = zip(*steps, strict=True)
    return Step(
        np.concatenate(arms), Rows.end_to_end(rows), np.concatenate(counts), np.concatenate(logits)
    )


@kernel
def _by_group(groups: Ints, num_groups: int, columns: Ints, values: Floats) -> tuple[Ints, Floats]:
    own_columns = np.zeros((num_groups, len(columns)), np.int64)
    own_values = np.zeros((num_groups, len(columns)))
    for row in indices(len(columns)):
        for place in range(columns.shape[1]):
            column = columns[row, place]
            if column:
                own_columns[groups[column], row] = column
                own_values[groups[column], row] = values[row, place]
    return own_columns, own_values


@kernel
def _predict(
    tables: Tables, groups: Ints, arms: Ints, columns: Ints, values: Floats
) -> tuple[Floats, Floats]:
    offsets, variances = np.zeros(len(arms)), np.zeros(len(arms))
    evidence, means, spreads = tables.evidence, tables.means, tables.spreads
    for row in indices(len(arms)):
        for place in range(columns.shape[1]):
            column = columns[row, place]
            if column:
                value, arm, group = values[row, place], arms[row], groups[column]
                prior = spreads[group, 0] ** 2 + spreads[group, 1] ** 2
                offsets[row] += value * (means[column, 0] + means[column, 1 + arm])
                variances[row] += value**2 * prior / (1 + prior * evidence[column, PRECISION, arm])
    return offsets, variances


@kernel
def _place(
    gaps: Floats, means: Floats, shares: Floats, places: Ints, draws: Floats, typical: Floats
) -> None:
    """Puts a group's draws in their `places`, and adds their `gaps` to the arms' typical rows."""
    for block in range(len(gaps)):
        for index, place in enumerate(places):
            for draw in indices(gaps.shape[2]):
                draws[block, place, draw] = means[index, block] + gaps[block, index, draw]
            if block:
                share = shares[index, block - 1]
                for draw in indices(gaps.shape[2]):
                    whole = gaps[0, index, draw] + gaps[block, index, draw]
                    typical[block - 1, draw] += share * whole
