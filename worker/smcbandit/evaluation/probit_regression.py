"""The regression behind the contextual baselines: a posterior mode, and the curvature there."""

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.bandit.links import LINKS

PRIOR_VARIANCE = 10.0  # as the paper gives its SMC bandit
_REFIT_GROWTH = 1.02  # every impression at first; later, 2% more data changes little
_PROBIT = LINKS["probit"]


class ProbitRegression:
    def __init__(self, num_columns: int) -> None:
        self.mode: Floats = np.zeros(num_columns)
        self.covariance: Floats = PRIOR_VARIANCE * np.eye(num_columns)
        self._rows: list[Floats] = []
        self._counts: list[Floats] = []
        self._shown = self._fitted_at = 0.0

    def add(self, rows: Floats, counts: Floats) -> None:
        self._rows.append(rows)
        self._counts.append(counts)
        self._shown += counts[:, 0].sum()
        if self._shown >= _REFIT_GROWTH * self._fitted_at:
            self._rows, self._counts = [np.vstack(self._rows)], [np.vstack(self._counts)]
            self._fit(self._rows[0], *self._counts[0].T)
            self._fitted_at = self._shown

    def _fit(self, rows: Floats, shown: Floats, clicks: Floats) -> None:
        """Newton's method, from the last mode."""
        misses = shown - clicks
        for _ in range(50):
            scores = rows @ self.mode
            up, down = (
                np.exp(_PROBIT.log_slope(s) - _PROBIT.log_rate(s)) for s in (scores, -scores)
            )
            gradient = (clicks * up - misses * down) @ rows - self.mode / PRIOR_VARIANCE
            curvature = clicks * up * (up + scores) + misses * down * (down - scores)
            precision = (rows.T * curvature) @ rows + np.eye(len(self.mode)) / PRIOR_VARIANCE
            self.covariance = np.linalg.inv(precision).astype(np.float64)
            step = self.covariance @ gradient
            self.mode = self.mode + step / max(1.0, np.abs(step).max() / 2)
            if step @ gradient < 1e-4:
                return
