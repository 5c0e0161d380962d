"""Clicks and misses by arm and context, and their likelihood under each particle."""

from dataclasses import dataclass

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.links import LinkFunction
from smcbandit.bandit.particles.cloud import Cloud

_CHUNK = 256  # cells scored at once, which bounds the memory


@dataclass
class Evidence:
    arms: Ints  # (cells,)
    rows: Floats  # (cells, columns)
    outcomes: Floats  # (cells, 2): clicks, misses

    def of_arm(self, arm: int) -> "Evidence":
        own = self.arms == arm
        return Evidence(self.arms[own], self.rows[own], self.outcomes[own])

    def log_likelihood(self, link: LinkFunction, cloud: Cloud) -> Floats:
        total = np.zeros(len(cloud.shared))
        for arm in set(self.arms.tolist()):
            total += self.of_arm(arm).fit(link, cloud.shared + cloud.effects[:, arm])
        return total

    def fit(self, link: LinkFunction, coefficients: Floats) -> Floats:
        """The log likelihood of one arm's evidence, given (particles, columns) coefficients."""
        total = np.zeros(len(coefficients))
        for start in range(0, len(self.rows), _CHUNK):
            part = slice(start, start + _CHUNK)
            total += link.log_likelihood(coefficients @ self.rows[part].T, self.outcomes[part])
        return total

    def information(self, link: LinkFunction, coefficients: Floats) -> Floats:
        """(columns, columns): Fisher's information in one arm's evidence, averaged over draws."""
        scores = (coefficients @ self.rows.T).clip(-30, 30)
        weights = link.information(scores).mean(axis=0) * self.outcomes.sum(axis=1)
        information: Floats = (self.rows.T * weights) @ self.rows
        return information
