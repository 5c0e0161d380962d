"""The exact Gaussian posterior of one group of columns, given the other groups.

    logit = ... + intercept[arm] + x * (shared[column] + own[column, arm])

The intercepts are free here, so that the effects are learned only from how one arm does in several
contexts. Otherwise an arm that is mostly shown in a good context would be credited with it.
"""

import math
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.contexts.importance import NUM_BINS, tally
from smcbandit.smc.compiled import indices, inlined, kernel
from smcbandit.smc.matrices import back_substitute, cholesky, inverse_from

# The evidence on a column and an arm is three sums over their counts, where a count has a weight w
# and suggests a logit z. An arm's totals are the last two, over all its counts, with x = 1.
PRECISION, WEIGHT, SHIFT = range(3)  # w x x, w x, w x z
RIDGE = 0.1  # keeps an intercept finite while its arm has no clicks


class Solution(NamedTuple):
    intercepts: Floats  # (arms,)
    root: Floats  # (arms, arms): the Cholesky factor of their precision
    means: Floats  # (the group's columns, 1 + arms): shared, then own
    tallies: Floats  # (2, bins, 3): what the shared and the own effects say of their spreads


@kernel
def solve(evidence: Floats, totals: Floats, columns: Ints, spreads: Floats) -> Solution:
    """`evidence` is (all columns, 3, arms), `totals` is (3, arms), and `spreads` is shared, own."""
    num_arms, shared_prior, own_prior = totals.shape[1], spreads[0] ** 2, spreads[1] ** 2
    root, shifts = _integrate_effects(evidence, totals, columns, spreads)
    covariance = inverse_from(root)
    intercepts = (covariance * shifts).sum(axis=1)

    means, tallies = np.zeros((len(columns), 1 + num_arms)), np.zeros((2, NUM_BINS, 3))
    kept, leaning, spill = np.empty(num_arms), np.empty(num_arms), np.empty(num_arms)
    for index, column in enumerate(columns):
        precision, shift = _integrate_own(evidence, column, own_prior, kept, leaning)
        variance, doubt = 1 / (1 / shared_prior + precision), 0.0
        for arm in indices(num_arms):
            shift -= leaning[arm] * intercepts[arm]
            total = 0.0
            for other in indices(num_arms):
                total += covariance[arm, other] * leaning[other]
            spill[arm], doubt = total, doubt + total * leaning[arm]
        means[index, 0] = shared = variance * shift
        left = 1 - precision * variance
        information = left * (precision - left * doubt)
        tally(tallies, 0, precision, shared_prior, shared / shared_prior, information)
        for arm in indices(num_arms):
            own, weight = kept[arm] * evidence[column, PRECISION, arm], leaning[arm]
            score = kept[arm] * evidence[column, SHIFT, arm] - own * shared
            score -= weight * intercepts[arm]
            means[index, 1 + arm] = own_prior * score
            taken = own * own * variance * (1 + variance * doubt)
            taken += weight * (weight * covariance[arm, arm] - 2 * own * variance * spill[arm])
            tally(tallies, 1, evidence[column, PRECISION, arm], own_prior, score, own - taken)
    return Solution(intercepts, root, means, tallies)


@kernel
def _integrate_effects(
    evidence: Floats, totals: Floats, columns: Ints, spreads: Floats
) -> tuple[Floats, Floats]:
    """The root of the intercepts' precision, and their shifts, with every effect integrated out."""
    num_arms, own_prior = totals.shape[1], spreads[1] ** 2
    precisions, shifts = np.zeros((num_arms, num_arms)), totals[SHIFT].copy()
    diagonal, kept, leaning = totals[WEIGHT] + RIDGE, np.empty(num_arms), np.empty(num_arms)
    for column in columns:
        precision, shift = _integrate_own(evidence, column, own_prior, kept, leaning)
        variance = 1 / (1 / spreads[0] ** 2 + precision)
        for arm in indices(num_arms):
            diagonal[arm] -= leaning[arm] * own_prior * evidence[column, WEIGHT, arm]
            explained = own_prior * evidence[column, SHIFT, arm] + variance * shift
            shifts[arm] -= leaning[arm] * explained
            pull = variance * leaning[arm]
            if pull:
                for other in indices(num_arms):
                    precisions[arm, other] -= pull * leaning[other]
    for arm in range(num_arms):
        precisions[arm, arm] += diagonal[arm]
    root = np.zeros((num_arms, num_arms))
    cholesky(precisions, root)
    return root, shifts


@inlined
def _integrate_own(
    evidence: Floats, column: int, own_prior: float, kept: Floats, leaning: Floats
) -> tuple[float, float]:
    """The precision and the shift of a column's shared effect, past the arms' own effects.

    Fills in the share of each arm's evidence that is `kept` for it, and its `leaning` on that arm's
    intercept.
    """
    precision = shift = 0.0
    for arm in indices(len(kept)):
        kept[arm] = 1 / (1 + own_prior * evidence[column, PRECISION, arm])
        leaning[arm] = kept[arm] * evidence[column, WEIGHT, arm]
        precision += kept[arm] * evidence[column, PRECISION, arm]
        shift += kept[arm] * evidence[column, SHIFT, arm]
    return precision, shift


@kernel
def draw_group(
    evidence: Floats, columns: Ints, root: Floats, spreads: Floats, noise: Floats
) -> Floats:
    """Joint draws of some of a group's effects, less their means: (1 + arms, columns, draws).

    `noise` is (arms + columns * (1 + arms), draws).
    """
    num_arms, count, own_prior = len(root), noise.shape[1], spreads[1] ** 2
    intercepts = back_substitute(root, noise[:num_arms])
    draws = np.empty((1 + num_arms, len(columns), count))
    kept, leaning, shared = np.empty(num_arms), np.empty(num_arms), np.empty(count)
    for index, column in enumerate(columns):
        precision, _ = _integrate_own(evidence, column, own_prior, kept, leaning)
        variance, first = 1 / (1 / spreads[0] ** 2 + precision), num_arms + index * (1 + num_arms)
        for draw in indices(count):
            shared[draw] = math.sqrt(variance) * noise[first, draw]
        for arm in range(num_arms):
            for draw in indices(count):
                shared[draw] -= variance * leaning[arm] * intercepts[arm, draw]
        for arm in range(num_arms):
            own_sd = math.sqrt(own_prior * kept[arm])
            on_shared = own_prior * kept[arm] * evidence[column, PRECISION, arm]
            on_intercept, own = own_prior * leaning[arm], noise[first + 1 + arm]
            for draw in indices(count):
                explained = on_shared * shared[draw] + on_intercept * intercepts[arm, draw]
                draws[1 + arm, index, draw] = own_sd * own[draw] - explained
        for draw in indices(count):
            draws[0, index, draw] = shared[draw]
    return draws
