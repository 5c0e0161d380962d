"""How worn each arm is: "Wear" in docs/model.md."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from smcbandit.arrays import Floats, grown
from smcbandit.bandit.adaptive.gaussians import LEVEL, SHARED_SIZE, WEAR

_HALF_WORN_DAYS = 2.0
_LONGEST_ROUND_DAYS = 1.0  # the rest of a longer one was a gap


@dataclass
class Wear:
    days: Floats  # (arms, 2): its age, and its airtime, which is time weighted by its share

    @classmethod
    def unworn(cls, num_arms: int) -> Self:
        return cls(np.zeros((num_arms, 2)))

    def design(self) -> Floats:
        """(arms, shared): how much of each shared coefficient is in an arm's logit."""
        design = np.zeros((len(self.days), SHARED_SIZE))
        design[:, LEVEL], design[:, WEAR[0] :] = 1.0, self.days / (1 + self.days / _HALF_WORN_DAYS)
        return design

    def add_arm(self) -> None:
        self.days = grown(self.days)

    def remove_arm(self, arm: int) -> None:
        self.days = np.delete(self.days, arm, axis=0)

    def add_round(self, days: float, exposure: Floats) -> None:
        if total := exposure.sum():
            self.days[:, 0] += (days := min(days, _LONGEST_ROUND_DAYS))
            self.days[:, 1] += days * exposure / total
