"""What posterior draws say about the arms. Draws are (draws, 1 + arms, columns), shared first."""

from functools import cache
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.links import LINKS
from smcbandit.wire.priors import Mixture, pseudo_counts
from smcbandit.wire.spec import Link

INTERVAL = (0.05, 0.95)


class Estimate(NamedTuple):
    """An arm's click-through rate: the posterior mean, and a 90% interval."""

    ctr: float
    low: float
    high: float


class Diagnostics(NamedTuple):
    effective_sample_size: float
    particles: int
    steps: int
    resamples: int


def prior_as_count(prior: Mixture, arm: int, num_columns: int) -> tuple[Ints, Floats, Floats]:
    """An arm's prior as a step's arms, rows and counts: impressions of the average visitor."""
    return np.array([arm]), np.eye(1, num_columns), np.array([pseudo_counts(prior)])


def fixed_noise(size: int) -> Floats:
    """(draws, size) standard normal values that are the same at every call.

    They serve as integration nodes: the allocation then moves only when the posterior does.
    """
    num_draws = 2048 if size <= 256 else 512
    return _normals((num_draws * size).bit_length())[: num_draws * size].reshape(num_draws, size)


@cache
def _normals(log2_count: int) -> Floats:
    return np.random.default_rng(0).standard_normal(1 << log2_count)


def shrink(draws: Floats, shrinkage: float) -> Floats:
    mean: Floats = draws.mean(axis=0)
    return shrinkage * draws + (1 - shrinkage) * mean


def win_shares(draws: Floats, rows: Floats) -> Floats:
    """(rows, arms): how often each arm is the best."""
    effects = draws[:, 1:]
    num_draws, num_arms, num_columns = effects.shape
    flat = effects.reshape(-1, num_columns)
    winners = [(flat @ row).reshape(num_draws, num_arms).argmax(axis=1) for row in rows]
    wins = np.array([np.bincount(won, minlength=num_arms) for won in winners], np.float64)
    return wins / len(draws)


def estimates(draws: Floats, rows: Floats, shares: Floats, link: Link) -> list[Estimate]:
    """Each arm's rate over traffic that is made of `rows` in the given `shares`."""
    coefficients = (draws[:, :1] + draws[:, 1:]).reshape(-1, draws.shape[2])
    rates = np.zeros(len(coefficients))
    for row, share in zip(rows, shares, strict=True):
        rates += share * LINKS[link].rate(coefficients @ row)
    by_arm = np.sort(rates.clip(max=1.0).reshape(len(draws), -1).T)
    low, high = (by_arm[:, int(quantile * len(draws))] for quantile in INTERVAL)
    return [Estimate(*arm) for arm in np.column_stack([by_arm.mean(axis=1), low, high]).tolist()]
