"""Choosing particles by weight. The uniform draw is an argument, so a test can pass the worst."""

import numpy as np

from smcbandit.arrays import Bools, Floats, Ints


def systematic(weights: Floats, count: int, uniform: float) -> Ints:
    """`count` indices in rising order; each appears within one of its expected number of times."""
    cumulative = np.cumsum(weights)
    points = (np.arange(count) + uniform) * (cumulative[-1] / count)
    # Rounding can carry the last point to the very end, past trailing weights of zero.
    points = np.minimum(points, np.nextafter(cumulative[-1], 0.0))
    chosen: Ints = np.searchsorted(cumulative, points, side="right")
    return chosen


def vacate_lightest(
    weights: Floats, count: int, uniform: float, spared: Bools | bool = False
) -> tuple[Floats, Ints]:
    """Frees `count` slots without bias, by resampling the `count + 1` lightest particles to one.

    Returns the new weights, which are zero in the freed slots, and those slots.
    """
    lightest = np.argsort(np.where(spared, np.inf, weights), kind="stable")[: count + 1]
    survivor = min(systematic(weights[lightest], 1, uniform)[0], count)  # all may weigh zero
    merged = weights.copy()
    merged[lightest] = 0.0
    merged[lightest[survivor]] = weights[lightest].sum()
    return merged, np.delete(lightest, survivor)
