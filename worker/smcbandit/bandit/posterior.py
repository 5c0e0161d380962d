"""What posterior draws say about the arms. Draws are (draws, 1 + arms, columns), shared first."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.smc.compiled import indices, kernel

INTERVAL = (0.05, 0.95)
_SCORES_AT_ONCE = 12_000  # larger arrays leave the cache, and take fresh pages from the system


class Estimate(NamedTuple):
    """An arm's click-through rate: the posterior mean, and a 90% interval."""

    ctr: float
    low: float
    high: float


class Worth(NamedTuple):
    """What an impression adds to the goal: the posterior median, and a 90% interval."""

    estimate: float
    low: float
    high: float


class Diagnostics(NamedTuple):
    effective_sample_size: float
    particles: int
    steps: int
    resamples: int
    drift: float | None = None  # the sd that an arm's logit gains in a day, where that is learned
    dispersion: float | None = None  # the clicks' variance over the binomial's, likewise


def fixed_noise(size: int) -> Floats:
    """(draws, size) standard normal values that are the same at every call.

    They serve as integration nodes: the allocation then moves only when the posterior does.
    """
    return paired_noise(size, 2048 if size <= 256 else 512, stream=0).T


def paired_noise(size: int, num_draws: int, stream: int) -> Floats:
    """(size, draws). Each `stream` is independent of the others."""
    normals = _normals((num_draws * size).bit_length(), stream)
    return normals[: num_draws * size].reshape(size, num_draws)


@cache
def _normals(log2_count: int, stream: int) -> Floats:
    """In opposite pairs, so that the draws' mean is exact. A short horizon is almost greedy, and
    would take an error in it for a difference between the arms."""
    return np.outer(
        np.random.default_rng(stream).standard_normal(2**log2_count // 2), [1, -1]
    ).ravel()


def win_shares(draws: Floats, rows: Floats, offsets: Floats) -> Floats:
    """(rows, arms): how often each arm is the best. `offsets`, of that shape, add to the scores."""
    by_arm = np.ascontiguousarray(draws[:, 1:].transpose(1, 2, 0))
    return count_wins(by_arm, rows, np.ascontiguousarray(offsets)) / len(draws)


@kernel
def count_wins(effects: Floats, rows: Floats, offsets: Floats) -> Floats:
    """`effects` is (arms, columns, draws)."""
    num_arms, _, num_draws = effects.shape
    wins = np.zeros((len(rows), num_arms))
    merit, best, winner = np.empty(num_draws), np.empty(num_draws), np.zeros(num_draws, np.int64)
    for row in range(len(rows)):
        best[:], used = -np.inf, np.flatnonzero(rows[row])
        for arm in range(num_arms):
            merit[:] = offsets[row, arm]
            for column in used:
                value, own = rows[row, column], effects[arm, column]
                for draw in indices(num_draws):
                    merit[draw] += value * own[draw]
            for draw in indices(num_draws):
                winner[draw] = arm if merit[draw] > best[draw] else winner[draw]
                best[draw] = max(best[draw], merit[draw])
        for won in winner:
            wins[row, won] += 1
    return wins


def rates(
    draws: Floats, rows: Floats, offsets: Floats, shares: Floats, rate: Callable[[Floats], Floats]
) -> Floats:
    """(arms, draws): each arm's rate over traffic that is made of `rows` in the given `shares`."""
    shared, *arms = draws.transpose(1, 2, 0)
    by_arm = np.zeros((len(arms), len(draws)))
    step = max(_SCORES_AT_ONCE // len(draws), 1)
    for total, own, offset in zip(by_arm, arms, offsets.T, strict=True):
        whole = shared + own
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            total += np.dot(shares[part], rate(np.dot(rows[part], whole) + offset[part, None]))
    return by_arm


def estimates(by_arm: Floats) -> list[Estimate]:
    ordered = np.sort(by_arm)
    low, high = (ordered[:, int(quantile * ordered.shape[1])] for quantile in INTERVAL)
    return [Estimate(*arm) for arm in np.column_stack([ordered.mean(axis=1), low, high]).tolist()]


def worths(by_arm: Floats) -> list[Worth]:
    """The median, since a young campaign's draws have a long tail."""
    places = [int(quantile * by_arm.shape[1]) for quantile in (0.5, *INTERVAL)]
    return [Worth(*arm) for arm in np.sort(by_arm)[:, places].tolist()]
