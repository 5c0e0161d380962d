"""Figures with their errors. Policies share seeds, so the bootstrap resamples seeds in pairs."""

from typing import NamedTuple

import numpy as np

from benchmarks.quality.runs import Runs, Trial
from smcbandit.arrays import Floats

_RESAMPLES = 2000


class Figure(NamedTuple):
    value: float
    replicates: Floats  # from the bootstrap

    def __truediv__(self, other: "Figure") -> "Figure":
        return Figure(self.value / other.value, self.replicates / other.replicates)

    @property
    def interval(self) -> tuple[float, float]:
        low, high = np.quantile(self.replicates, [0.025, 0.975])
        return float(low), float(high)

    def with_error(self) -> str:
        return f"{self.value:.3f} ± {self.replicates.std():.3f}"

    def with_interval(self) -> str:
        return "{:.2f} ({:.2f}-{:.2f})".format(self.value, *self.interval)


def ratio_of_sums(pairs: Floats, stream: str) -> Figure:
    """Figures from one `stream` and of one length are resampled alike, and so can be divided."""
    rng = np.random.default_rng(list(stream.encode()))
    above, below = pairs[rng.integers(len(pairs), size=(_RESAMPLES, len(pairs)))].sum(axis=1).T
    return Figure(float(pairs[:, 0].sum() / pairs[:, 1].sum()), above / below)


def loss_share(runs: Runs, trial: Trial) -> Figure:
    return ratio_of_sums(runs.losses(trial), trial.world)


def geometric_mean(figures: list[Figure]) -> Figure:
    values, replicates = zip(*figures, strict=True)
    return Figure(float(np.exp(np.log(values).mean())), np.exp(np.log(replicates).mean(axis=0)))
