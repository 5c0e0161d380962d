"""What a set of posterior draws says about the arms."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from smcbandit.arrays import Floats

# Plain Thompson sampling explores more than pays, so draws are drawn in towards their mean.
DRAW_SHRINKAGE = 0.7
INTERVAL = (0.05, 0.95)


class Estimate(NamedTuple):
    """An arm's click-through rate: the posterior mean, and a 90% interval."""

    ctr: float
    low: float
    high: float


def fixed_noise(size: int) -> Floats:
    """(draws, size) standard normal values that are the same at every call.

    They serve as integration nodes: the allocation then moves only when the posterior does.
    """
    num_draws = 2048 if size <= 256 else 512
    return _normals((num_draws * size).bit_length())[: num_draws * size].reshape(num_draws, size)


@cache
def _normals(log2_count: int) -> Floats:
    return np.random.default_rng(0).standard_normal(1 << log2_count)


def win_shares(draws: Floats, rows: Floats) -> Floats:
    """(rows, arms): how often each arm is the best, among the shrunken draws."""
    effects = draws[:, 1:]
    effects = DRAW_SHRINKAGE * effects + (1 - DRAW_SHRINKAGE) * effects.mean(axis=0)
    num_draws, num_arms, num_columns = effects.shape
    flat = effects.reshape(-1, num_columns)
    winners = [(flat @ row).reshape(num_draws, num_arms).argmax(axis=1) for row in rows]
    wins = np.array([np.bincount(won, minlength=num_arms) for won in winners], np.float64)
    return wins / len(draws)


def estimates(draws: Floats, rows: Floats, shares: Floats) -> list[Estimate]:
    """Each arm's rate over traffic that is made of `rows` in the given `shares`."""
    coefficients = (draws[:, :1] + draws[:, 1:]).reshape(-1, draws.shape[2])
    rates = np.zeros(len(coefficients))
    for row, share in zip(rows, shares, strict=True):
        rates += share * expit(coefficients @ row)
    by_arm = np.sort(rates.clip(max=1.0).reshape(len(draws), -1).T)
    low, high = (by_arm[:, int(quantile * len(draws))] for quantile in INTERVAL)
    return [Estimate(*arm) for arm in np.column_stack([by_arm.mean(axis=1), low, high]).tolist()]
