"""A normal distribution that is fitted to particles, in the directions in which they differ."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.smc.moves import wander


class Gaussian(NamedTuple):
    mean: Floats  # (dimensions,)
    axes: Floats  # (rank, dimensions), orthonormal
    sds: Floats  # (rank,)

    @classmethod
    def fit(cls, particles: Floats, weights: Floats) -> "Gaussian":
        mean = weights @ particles
        _, sds, axes = np.linalg.svd((particles - mean) * np.sqrt(weights)[:, None], False)
        kept = sds > 1e-10
        return cls(mean, axes[kept].astype(np.float64), sds[kept].astype(np.float64))

    def log_density(self, points: Floats) -> Floats:
        """Up to a constant."""
        misfit: Floats = (self._scores(points) ** 2).sum(axis=1)
        return -0.5 * misfit

    def wander(self, rng: np.random.Generator, points: Floats) -> Floats:
        """A long step that is reversible under this distribution."""
        scores = self._scores(points)
        moved: Floats = points + ((wander(rng, scores, 0.7) - scores) * self.sds) @ self.axes
        return moved

    def walk(self, rng: np.random.Generator, points: Floats) -> Floats:
        """A symmetric step of this shape."""
        steps = rng.standard_normal((len(points), len(self.sds))) * self.sds
        moved: Floats = points + 2.4 / max(len(self.sds), 1) ** 0.5 * steps @ self.axes
        return moved

    def _scores(self, points: Floats) -> Floats:
        scores: Floats = (points - self.mean) @ self.axes.T / self.sds
        return scores


def move_like(
    rng: np.random.Generator, points: Floats, log_target: Callable[[Floats], Floats], times: int
) -> Floats:
    """Metropolis moves that are shaped like the equally weighted `points` themselves.

    Long steps mix in many dimensions, but cannot leave the cloud. Random-walk steps can.
    """
    points, heights = points.copy(), log_target(points)
    shape = Gaussian.fit(points, np.full(len(points), 1 / len(points)))
    for step in range(2 * times):
        proposed = shape.wander(rng, points) if step % 2 else shape.walk(rng, points)
        new_heights = log_target(proposed)
        log_ratio = new_heights - heights
        if step % 2:
            log_ratio += shape.log_density(points) - shape.log_density(proposed)
        moved = log_ratio > -rng.standard_exponential(len(points))
        points[moved], heights[moved] = proposed[moved], new_heights[moved]
    return points
