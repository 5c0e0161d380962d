"""Particle weights, kept as logarithms so that one strong observation cannot underflow them."""

import numpy as np

from smcbandit.arrays import Floats

_LIGHTEST = -200.0  # negligible, yet far enough from underflow to be scaled and summed


def normalise(log_weights: Floats) -> Floats:
    """Weights that sum to one, none of them zero."""
    weights: Floats = np.exp(np.maximum(log_weights - log_weights.max(), _LIGHTEST))
    return weights / float(weights.sum())


def effective_sample_size(weights: Floats) -> float:
    """From 1, when one particle has all the weight, to their number, when they share it."""
    return float(1.0 / (weights @ weights))
