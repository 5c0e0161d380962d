"""bayesianbandits: Thompson sampling from a logistic model with empirical Bayes and forgetting."""

import warnings

import numpy as np
from bayesianbandits import EmpiricalBayesGLM, LaplaceApproximator, StabilizedForgetting

from benchmarks.quality.arena import START_MS
from benchmarks.quality.beta import DRAWS, win_shares
from benchmarks.quality.worlds import HOUR, Setting
from smcbandit.arrays import Floats, Ints


class BayesianBandits:
    """One prior precision serves all coefficients. A `level_scale` above 1 keeps the large
    intercept from setting it, so that it follows the spread between the arms instead."""

    def __init__(
        self,
        setting: Setting,
        rng: np.random.Generator,
        half_life_hours: float = np.inf,
        level_scale: float = 1.0,
    ) -> None:
        self._model = EmpiricalBayesGLM(
            alpha=1.0, link="logit", approximator=LaplaceApproximator(n_iter=25), random_state=rng
        )
        self._forgetting = StabilizedForgetting(0.5 ** (1 / half_life_hours))
        self._now_ms = START_MS
        levels = [(name, level) for name, own in setting.features.items() for level in own]
        contexts = [
            [1.0, *(context[name] == level for name, level in levels)]
            for context in setting.contexts
        ]
        arms = np.column_stack([np.ones(setting.num_arms), np.eye(setting.num_arms)])
        self._rows = np.array([np.kron(arms, context) for context in contexts])
        self._rows[:, :, 0] = level_scale

    def allocate(self, live: Ints) -> Floats:
        rows = self._rows[:, live]
        draws = self._model.sample(rows.reshape(-1, rows.shape[2]), DRAWS)
        return win_shares(draws.reshape(DRAWS, *rows.shape[:2]))

    def learn(self, ts_ms: int, exposure: Floats, clicks: Floats) -> None:
        if self._now_ms > START_MS and self._forgetting.rate < 1:
            self._model.decay(self._forgetting, steps=(ts_ms - self._now_ms) / HOUR)
        self._now_ms = ts_ms
        weights = np.array([exposure - clicks, clicks])
        outcomes, segments, arms = seen = np.nonzero(weights > 0)
        if not len(outcomes):
            return
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Posterior approximation did not converge")
            self._model.partial_fit(self._rows[segments, arms], outcomes * 1.0, weights[seen])
