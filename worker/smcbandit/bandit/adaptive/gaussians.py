"""Each particle's Gaussian over the level and the arms' intercepts.

Arms are independent given the shared block, so a count costs the same however many arms there are:

    shared ~ Normal(shared_mean, shared_covariance)
    arm    = offset + loading @ shared + Normal(0, residual)
    logit  = arm + design @ shared

The shared block is the anchor (see `drift_shared`), the daily cycle's two amplitudes, the level,
and the two rates of wear. An arm's `design` picks out the level, and its own share of the wear.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from smcbandit.arrays import Floats, Ints, grown
from smcbandit.bandit.adaptive.prior import Prior
from smcbandit.bandit.adaptive.transition import Blocks, move_shared

ANCHOR, CYCLE, LEVEL, WEAR = 0, (1, 2), 3, (4, 5)
SHARED_SIZE = 6
_JITTER = 1e-10  # keeps matrices invertible when no time has passed


def settled_block(prior: Prior) -> tuple[Floats, Floats]:
    """The shared block's means and variances with no data."""
    means = [0.0, 0.0, 0.0, prior.level_mean, *prior.wear_means]
    sds = [1.0, prior.cycle_sd, prior.cycle_sd, prior.level_sd, *prior.wear_sds]
    return np.array(means), np.square(sds)


@dataclass
class Gaussians:
    shared_mean: Floats  # (particles, shared)
    shared_covariance: Floats  # (particles, shared, shared)
    offset: Floats  # (particles, arms)
    loading: Floats  # (particles, arms, shared)
    residual: Floats  # (particles, arms)

    @classmethod
    def from_prior(cls, num_particles: int, prior: Prior) -> Self:
        """With no arms yet."""
        means, variances = settled_block(prior)
        return cls(
            shared_mean=np.tile(means, (num_particles, 1)),
            shared_covariance=np.tile(np.diag(variances), (num_particles, 1, 1)),
            offset=np.zeros((num_particles, 0)),
            loading=np.zeros((num_particles, 0, SHARED_SIZE)),
            residual=np.zeros((num_particles, 0)),
        )

    @property
    def blocks(self) -> Blocks:
        return self.shared_mean, self.shared_covariance, self.offset, self.loading, self.residual

    def add_arm(self, variance: Floats) -> None:
        """`variance` is (particles,)."""
        self.offset, self.loading = grown(self.offset, axis=1), grown(self.loading, axis=1)
        self.residual = np.column_stack([self.residual, variance])

    def remove_arm(self, arm: int) -> None:
        self.offset = np.delete(self.offset, arm, axis=1)
        self.loading = np.delete(self.loading, arm, axis=1)
        self.residual = np.delete(self.residual, arm, axis=1)

    def shift(self, common: float, moves: Floats) -> None:
        """Moves each arm's logit. The level takes the part that they have in `common`."""
        self.shared_mean[:, LEVEL] += common
        self.offset += moves - common * (1 + self.loading[:, :, LEVEL])

    def map_logits(self, arms: Ints, design: Floats, shifts: Floats, scales: Floats) -> None:
        """For each of `arms`, the logit becomes shift + scale * logit."""
        self.offset[:, arms] = shifts + scales * self.offset[:, arms]
        whole = scales[:, None] * (self.loading[:, arms] + design[arms])
        self.loading[:, arms] = whole - design[arms]
        self.residual[:, arms] *= scales**2

    def copy_particles(self, sources: Ints, targets: Ints) -> None:
        for block in self.blocks:
            block[targets] = block.take(sources, axis=0)

    def drift_shared(self, transition: Floats, shift: Floats, noise: Floats) -> None:
        """shared = transition @ shared + shift + Normal(0, noise), in all but the anchor's entry.

        The arms leaned on the old level, and the new one does not reveal it. Left to the residuals,
        that common doubt would look like arms drifting apart. So the anchor is set to the part of
        the old block that the arms have in common, and carries the doubt for them all.
        """
        transition, noise = transition.copy(), noise + _JITTER
        transition[:, ANCHOR], noise[:, ANCHOR] = self._common_loading(), _JITTER
        move_shared(self.blocks, transition, shift, noise)

    def _common_loading(self) -> Floats:
        """The mean loading of the arms, in which the best-known count most."""
        precision = 1.0 / self.residual[:, None]
        common: Floats = (precision @ self.loading)[:, 0] / np.maximum(
            precision.sum(axis=2), _JITTER
        )
        return common
