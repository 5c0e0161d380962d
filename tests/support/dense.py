"""A filter with one full covariance over all its coefficients, as an answer to compare with."""

import numpy as np

from smcbandit.bandit.adaptive.moments import match_moments


class DenseFilter:
    def __init__(self, means, variances):
        self.mean, self.covariance = np.array(means, float), np.diag(variances)

    def absorb(self, design, exposure, clicks):
        across = self.covariance @ design
        mean, variance = design @ self.mean, design @ across
        given = (np.array([float(each)]) for each in (mean, variance, exposure, clicks))
        [new_mean], [new_variance], _ = match_moments(*given)
        self.mean += across * (new_mean - mean) / variance
        self.covariance -= np.outer(across, across) * (variance - new_variance) / variance**2

    def moments(self, designs):
        """The mean and the sd of each of `designs` times the coefficients."""
        return designs @ self.mean, np.sqrt(np.diag(designs @ self.covariance @ designs.T))
