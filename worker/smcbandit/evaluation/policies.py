"""The baselines, and `Bandit` behind the same interface."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from smcbandit.arrays import Bools, Floats, Ints
from smcbandit.bandit.bandit import Bandit
from smcbandit.evaluation.probit_regression import ProbitRegression
from smcbandit.serving.rows import Rows


class Problem(NamedTuple):
    arms: list[str]
    features: Mapping[str, object]  # as in a spec
    num_columns: int
    has_values: bool = False  # of clicks, which are then the goal


class Policy:
    """Serves at random. The others override what they do differently."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._num_arms, self._num_columns = len(problem.arms), problem.num_columns
        self._rng = np.random.default_rng(seed)

    def probabilities(self, rows: Rows, eligible: Bools) -> Floats:
        """Both `eligible` and the result are (rows, arms)."""
        return _evenly(eligible)

    def choose(self, row: Floats) -> int:
        everyone = np.ones((1, self._num_arms), bool)
        cumulative = self.probabilities(Rows.of_dense(row[None]), everyone)[0].cumsum()
        return int(cumulative.searchsorted(self._rng.random() * cumulative[-1], side="right"))

    def learn(self, ts_ms: int, arms: Ints, rows: Rows, counts: Floats) -> None:
        """`counts` is (rows, 2): impressions, clicks."""

    def learn_values(self, ts_ms: int, arms: Ints, rows: Rows, values: Floats) -> None:
        """One for each click. The baselines go by clicks alone."""


PolicyMaker = Callable[[Problem, int], Policy]


class Ucb1(Policy):
    """Auer, Cesa-Bianchi and Fischer's index, which ignores context."""

    def __init__(self, problem: Problem, seed: int) -> None:
        super().__init__(problem, seed)
        self._counts = np.zeros((self._num_arms, 2))

    def probabilities(self, rows: Rows, eligible: Bools) -> Floats:
        shown, clicks = self._counts.T
        tried = np.maximum(shown, 1)
        index = clicks / tried + np.sqrt(2 * np.log(max(shown.sum(), 1)) / tried)
        return _all_on_the_best(np.where(shown > 0, index, np.inf), eligible)

    def learn(self, ts_ms: int, arms: Ints, rows: Rows, counts: Floats) -> None:
        np.add.at(self._counts, arms, counts)


class GlmPolicy(Policy):
    """A probit regression for each arm: epsilon-greedy, or by the top of a confidence interval."""

    def __init__(
        self, problem: Problem, seed: int, epsilon: float = 0.0, confidence: float = 0.0
    ) -> None:
        super().__init__(problem, seed)
        self._epsilon, self._optimism = epsilon, float(ndtri((1 + confidence) / 2))
        self._fits = [ProbitRegression(problem.num_columns) for _ in problem.arms]

    def probabilities(self, rows: Rows, eligible: Bools) -> Floats:
        dense = rows.dense(self._num_columns)
        scores = dense @ np.array([fit.mode for fit in self._fits]).T
        for arm, fit in enumerate(self._fits if self._optimism else ()):
            scores[:, arm] += self._optimism * np.sqrt((dense @ fit.covariance * dense).sum(axis=1))
        best = _all_on_the_best(scores, eligible)
        return self._epsilon * _evenly(eligible) + (1 - self._epsilon) * best

    def learn(self, ts_ms: int, arms: Ints, rows: Rows, counts: Floats) -> None:
        dense = rows.dense(self._num_columns)
        for arm in set(arms.tolist()):
            self._fits[arm].add(dense[arms == arm], counts[arms == arm])


class BanditPolicy(Policy):
    def __init__(self, problem: Problem, seed: int, spec: Mapping[str, object]) -> None:
        whole = {"arms": problem.arms, **spec, "features": problem.features}
        goal = {"goal": "value", "value": 0} if problem.has_values else {}
        self.bandit = Bandit.from_spec(whole | goal, seed)

    def probabilities(self, rows: Rows, eligible: Bools) -> Floats:
        return self.bandit.allocate_rows(rows, eligible)

    def choose(self, row: Floats) -> int:
        return self.bandit.choose_for_row(row)

    def learn(self, ts_ms: int, arms: Ints, rows: Rows, counts: Floats) -> None:
        self.bandit.state.update_rows(ts_ms, arms, rows, counts)

    def learn_values(self, ts_ms: int, arms: Ints, rows: Rows, values: Floats) -> None:
        self.bandit.learn_click_values(ts_ms, arms, rows, values)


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


def _evenly(among: Bools) -> Floats:
    shares: Floats = among / among.sum(axis=1, keepdims=True)
    return shares


def _all_on_the_best(scores: Floats, eligible: Bools) -> Floats:
    scores = np.where(eligible, scores, -np.inf)
    return _evenly(scores == scores.max(axis=1, keepdims=True))
