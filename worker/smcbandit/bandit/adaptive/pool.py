"""The counts of the current round, pooled by arm.

Matching moments one impression at a time is biased while clicks are few. So each pooled count
keeps the site that stands for it, and new evidence refits that site rather than adding another.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from smcbandit.arrays import Floats, Ints, grown
from smcbandit.bandit.adaptive.gaussians import Gaussians
from smcbandit.bandit.adaptive.kernels import fit_sites
from smcbandit.smc.compiled import indices, kernel
from smcbandit.smc.elementary import exp, log

EXPOSURE, CLICKS, CONTEXT = range(3)
_MOST_ITERATIONS, _CLOSE_ENOUGH = 30, 0.02


@dataclass
class Pool:
    """What a removed arm's counts taught about the shared block stays in the Gaussians."""

    counts: Floats  # (arms, 3): exposure, clicks, and what their contexts add to the logit
    sites: Floats  # (arms, particles, 3)

    @classmethod
    def empty(cls, gaussians: Gaussians) -> Self:
        num_particles, num_arms = gaussians.offset.shape
        return cls(np.zeros((num_arms, 3)), np.zeros((num_arms, num_particles, 3)))

    def add_arm(self) -> None:
        self.counts, self.sites = grown(self.counts), grown(self.sites)

    def remove_arm(self, arm: int) -> None:
        self.counts, self.sites = np.delete(self.counts, arm, 0), np.delete(self.sites, arm, 0)

    def add(
        self, arms: Ints, offsets: Floats, counts: Floats, logits: tuple[Floats, Floats]
    ) -> None:
        """`offsets` are what each count's context adds. `logits` are means and variances."""
        _merge(self.counts, arms, offsets, counts, *logits)

    def fit(self, gaussians: Gaussians, design: Floats, dispersion: Floats, arms: Ints) -> Floats:
        """Fits those arms' sites, and returns what that adds to each particle's log likelihood."""
        return fit_sites(gaussians.blocks, design, self.counts, dispersion, self.sites, arms)

    def shift(self, moves: Floats) -> None:
        """The arms' logits have moved, and the contexts' part has moved the other way."""
        precision, shift, scale = self.sites.transpose(2, 1, 0)
        scale -= moves * (shift + precision * moves / 2)
        shift += precision * moves
        self.counts[:, CONTEXT] -= moves


@kernel
def _merge(
    pooled: Floats, arms: Ints, offsets: Floats, counts: Floats, means: Floats, variances: Floats
) -> None:
    """An arm's pooled offset is the one that expects as many clicks as its counts' own offsets do.

    While clicks are rare, that is the same at any logit. Otherwise it must be at the fitted one.
    """
    before, is_mixed = pooled[:, EXPOSURE].copy(), False
    for row in indices(len(arms)):
        pooled[arms[row], EXPOSURE] += counts[row, EXPOSURE]
        pooled[arms[row], CLICKS] += counts[row, CLICKS]
        is_mixed |= offsets[row] != pooled[arms[row], CONTEXT]
    if not is_mixed:
        return
    fitted, merged = means.copy(), pooled[:, CONTEXT].copy()
    for _ in range(_MOST_ITERATIONS):
        expected, largest = before / (1.0 + np.exp(-fitted - pooled[:, CONTEXT])), 0.0
        for row in indices(len(arms)):
            against = exp(-fitted[arms[row]] - offsets[row])
            expected[arms[row]] += counts[row, EXPOSURE] / (1.0 + against)
        for arm in range(len(pooled)):
            exposure, clicks = pooled[arm, EXPOSURE], pooled[arm, CLICKS]
            if 0 < expected[arm] < exposure:
                miss = 1 - expected[arm] / exposure
                merged[arm] = log(expected[arm] / exposure / miss) - fitted[arm]
                pull = (fitted[arm] - means[arm]) / variances[arm]
                slope = min(clicks, exposure) - expected[arm] - pull
                move = slope / (expected[arm] * miss + 1 / variances[arm])
                fitted[arm] += min(max(move, -1.0), 1.0)
                largest = max(largest, abs(move) * (1 - miss))
        if largest < _CLOSE_ENOUGH**2:
            break
    for arm in range(len(pooled)):
        pooled[arm, CONTEXT] = merged[arm]
