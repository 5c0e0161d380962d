"""The baselines, and `Bandit` behind the same interface."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.bandit import Bandit
from smcbandit.evaluation.probit_regression import ProbitRegression
from smcbandit.serving.rows import Rows


class Problem(NamedTuple):
    arms: list[str]
    features: Mapping[str, object]  # as in a spec
    num_columns: int


class Policy:
    """Serves at random. The others override what they do differently."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._num_arms = len(problem.arms)
        self._rng = np.random.default_rng(seed)

    def probabilities(self, rows: Floats) -> Floats:
        """(rows, arms)."""
        return np.full((len(rows), self._num_arms), 1 / self._num_arms)

    def choose(self, row: Floats) -> int:
        cumulative = self.probabilities(row[None])[0].cumsum()
        return int(cumulative.searchsorted(self._rng.random() * cumulative[-1], side="right"))

    def learn(self, ts_ms: int, arms: Ints, rows: Floats, counts: Floats) -> None:
        """`counts` is (rows, 2): impressions, clicks."""


PolicyMaker = Callable[[Problem, int], Policy]


class Ucb1(Policy):
    """Auer, Cesa-Bianchi and Fischer's index, which ignores context."""

    def __init__(self, problem: Problem, seed: int) -> None:
        super().__init__(problem, seed)
        self._counts = np.zeros((self._num_arms, 2))

    def probabilities(self, rows: Floats) -> Floats:
        shown, clicks = self._counts.T
        index = (shown == 0).astype(np.float64)
        if shown.all():
            index = clicks / shown + np.sqrt(2 * np.log(shown.sum()) / shown)
        return _all_on_the_best(np.tile(index, (len(rows), 1)))

    def learn(self, ts_ms: int, arms: Ints, rows: Floats, counts: Floats) -> None:
        np.add.at(self._counts, arms, counts)


class GlmPolicy(Policy):
    """A probit regression for each arm: epsilon-greedy, or by the top of a confidence interval."""

    def __init__(
        self, problem: Problem, seed: int, epsilon: float = 0.0, confidence: float = 0.0
    ) -> None:
        super().__init__(problem, seed)
        self._epsilon, self._optimism = epsilon, float(ndtri((1 + confidence) / 2))
        self._fits = [ProbitRegression(problem.num_columns) for _ in problem.arms]

    def probabilities(self, rows: Floats) -> Floats:
        scores = rows @ np.array([fit.mode for fit in self._fits]).T
        if self._optimism:
            covariances = np.array([fit.covariance for fit in self._fits])
            scores += self._optimism * np.sqrt(((rows @ covariances) * rows).sum(axis=2)).T
        return self._epsilon / self._num_arms + (1 - self._epsilon) * _all_on_the_best(scores)

    def learn(self, ts_ms: int, arms: Ints, rows: Floats, counts: Floats) -> None:
        for arm in set(arms.tolist()):
            self._fits[arm].add(rows[arms == arm], counts[arms == arm])


class BanditPolicy(Policy):
    def __init__(self, problem: Problem, seed: int, spec: Mapping[str, object]) -> None:
        whole = {"arms": problem.arms, **spec, "features": problem.features}
        self.bandit = Bandit.from_spec(whole, seed)

    def probabilities(self, rows: Floats) -> Floats:
        return self.bandit.allocate_rows(Rows.of_dense(rows))

    def choose(self, row: Floats) -> int:
        return self.bandit.choose_for_row(row)

    def learn(self, ts_ms: int, arms: Ints, rows: Floats, counts: Floats) -> None:
        self.bandit.learn_rows(ts_ms, arms, rows, counts)


def from_spec(**spec: object) -> PolicyMaker:
    return partial(BanditPolicy, spec=spec)


BASELINES: dict[str, PolicyMaker] = {
    "random": Policy,
    "greedy-0.1": partial(GlmPolicy, epsilon=0.1),
    "greedy-0.01": partial(GlmPolicy, epsilon=0.01),
    "glm-ucb-90": partial(GlmPolicy, confidence=0.90),
    "glm-ucb-95": partial(GlmPolicy, confidence=0.95),
    "ucb1": Ucb1,
    "beta": from_spec(model="beta", floor=0),
}


def _all_on_the_best(scores: Floats) -> Floats:
    best = scores == scores.max(axis=1, keepdims=True)
    shares: Floats = best / best.sum(axis=1, keepdims=True)
    return shares
