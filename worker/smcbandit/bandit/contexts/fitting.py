"""Turns new counts into evidence on each group of columns, by Gauss-Seidel sweeps over the groups.

The evidence is Gaussian, so it must be taken near the posterior's mode. Old evidence stays as it
was taken, and only the new counts are looked at again in each sweep.
"""

import math
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.contexts.importance import learned_spread
from smcbandit.bandit.contexts.solving import PRECISION, RIDGE, SHIFT, WEIGHT, Solution, solve
from smcbandit.smc.compiled import indices, kernel
from smcbandit.smc.elementary import exp

_MOST_SWEEPS = 25
_SETTLED = 1.0  # a sweep's change to the new counts' fit, in deviance
_LONGEST_MOVE = 1.0  # in logits; a Newton step overshoots on a count far above its expectation
_MOST_RESPREADS, _NOTABLE_RESPREAD = 4, 0.1  # in logs


class Tables(NamedTuple):
    """`ContextEffects` describes them."""

    evidence: Floats
    means: Floats
    totals: Floats
    spreads: Floats
    roots: Floats


class Batch(NamedTuple):
    arms: Ints  # (counts,)
    columns: Ints  # (groups, counts); 0 where a count has none of a group's
    values: Floats  # (groups, counts)
    counts: Floats  # (counts, 2)
    logits: Floats  # (counts,), as they are fitted so far


@kernel
def fit(
    old: Tables, new: Tables, batch: Batch, members: Ints, starts: Ints, priors: Floats
) -> Floats:
    """Fills `new`, which starts as a copy of `old`. A group's columns are a slice of `members`.

    Returns how far the effects have moved each arm's old counts, on average.
    """
    num_groups, _, num_arms = old.totals.shape
    moved, intercepts = np.zeros((num_groups, num_arms)), np.zeros((num_groups, num_arms))
    level = np.zeros(num_arms)  # the move of each arm's old counts, with its intercept's too
    weights = np.empty(len(batch.arms))
    for _ in range(_MOST_SWEEPS):
        change = 0.0
        for group in range(num_groups):
            columns, before = members[starts[group] : starts[group + 1]], level - moved[group]
            _weigh(old, new, batch, group, before, weights)
            solution = _solve_with_spreads(new, group, columns, priors)
            change += _move(new, batch, group, columns, solution, before, weights)
            intercepts[group] = before + solution.intercepts
            moved[group] = _mean_move(old, new, group, columns)
            level = intercepts[group] + moved[group]
        if change < _SETTLED:
            break
    for group in range(num_groups):
        _rebase(new, group, members[starts[group] : starts[group + 1]], intercepts[group])
    total: Floats = moved.sum(axis=0)
    return total


@kernel
def _weigh(
    old: Tables, new: Tables, batch: Batch, group: int, intercepts: Floats, weights: Floats
) -> None:
    """Sets the group's evidence to the old, plus the batch's at its present fit."""
    evidence, totals, means = new.evidence, new.totals[group], new.means
    arms, columns, values = batch.arms, batch.columns[group], batch.values[group]
    surplus = np.empty(len(arms))
    for row in indices(len(arms)):
        rate, exposure = 1 / (1 + exp(-batch.logits[row])), batch.counts[row, 0]
        weights[row] = exposure * rate * (1 - rate)
        surplus[row] = batch.counts[row, 1] - exposure * rate
    for part in range(3):
        for arm in range(len(intercepts)):
            totals[part, arm] = old.totals[group, part, arm]
        for row in indices(len(arms)):
            evidence[columns[row], part, arms[row]] = old.evidence[columns[row], part, arms[row]]
    for row in indices(len(arms)):
        arm, column, value, weight = arms[row], columns[row], values[row], weights[row]
        effect = intercepts[arm] + value * (means[column, 0] + means[column, 1 + arm])
        shift = surplus[row] + weight * effect
        evidence[column, PRECISION, arm] += weight * value * value
        evidence[column, WEIGHT, arm] += weight * value
        evidence[column, SHIFT, arm] += shift * value
        totals[WEIGHT, arm] += weight
        totals[SHIFT, arm] += shift


@kernel
def _solve_with_spreads(new: Tables, group: int, columns: Ints, priors: Floats) -> Solution:
    spreads = new.spreads[group]
    for tries_left in range(_MOST_RESPREADS, -1, -1):
        solution, has_changed = solve(new.evidence, new.totals[group], columns, spreads), False
        for kind in range(2 if tries_left else 0):
            learned = learned_spread(solution.tallies[kind], priors[kind, 0], priors[kind, 1])
            if abs(math.log(learned / spreads[kind])) > _NOTABLE_RESPREAD:
                spreads[kind], has_changed = learned, True
        if not has_changed:
            break
    for arm in range(len(solution.root)):
        for other in range(arm + 1):
            new.roots[group, arm, other] = solution.root[arm, other]
    return solution


@kernel
def _move(
    new: Tables,
    batch: Batch,
    group: int,
    columns: Ints,
    solution: Solution,
    before: Floats,
    weights: Floats,
) -> float:
    """Takes the group towards the solution, whose intercepts become their moves from `before`.

    Returns the change to the batch's fit.
    """
    means, moves, arms = new.means, solution.intercepts, batch.arms
    own_columns, values = batch.columns[group], batch.values[group]
    was = np.empty(len(arms))
    for row in indices(len(arms)):
        was[row] = means[own_columns[row], 0] + means[own_columns[row], 1 + arms[row]]
    for arm in range(len(moves)):
        moves[arm] = _clipped(moves[arm] - before[arm])
    for index, column in enumerate(columns):
        aim, old_shared = solution.means[index, 0], means[column, 0]
        means[column, 0] += _clipped(aim - old_shared)
        for block in range(1, means.shape[1]):
            effect = old_shared + means[column, block]
            effect += _clipped(aim + solution.means[index, block] - effect)
            means[column, block] = effect - means[column, 0]
    change = 0.0
    for row in indices(len(arms)):
        effect = means[own_columns[row], 0] + means[own_columns[row], 1 + arms[row]]
        move = moves[arms[row]] + values[row] * (effect - was[row])
        batch.logits[row] += move
        change += max(weights[row], batch.counts[row, 1] * (abs(move) > 0.5)) * move * move
    return change


@kernel
def _mean_move(old: Tables, new: Tables, group: int, columns: Ints) -> Floats:
    moves = np.zeros(old.totals.shape[2])
    for column in columns:
        shared = new.means[column, 0] - old.means[column, 0]
        for arm in indices(len(moves)):
            own = new.means[column, 1 + arm] - old.means[column, 1 + arm]
            moves[arm] += old.evidence[column, WEIGHT, arm] * (shared + own)
    moves /= old.totals[group, WEIGHT] + RIDGE
    return moves


@kernel
def _rebase(new: Tables, group: int, columns: Ints, intercepts: Floats) -> None:
    """The filter owns the intercepts, so the evidence is kept relative to where they now are."""
    for arm in range(len(intercepts)):
        new.totals[group, SHIFT, arm] -= new.totals[group, WEIGHT, arm] * intercepts[arm]
    for column in columns:
        for arm in indices(len(intercepts)):
            new.evidence[column, SHIFT, arm] -= new.evidence[column, WEIGHT, arm] * intercepts[arm]


@kernel
def fade(evidence: Floats, totals: Floats, groups: Ints, noise: Floats) -> None:
    """Each effect has taken a random step whose variance is in `noise`: (groups, arms).

    So a busy level soon forgets, and a rare one keeps the little that it knows.
    """
    for column in range(1, len(groups)):
        group = groups[column]
        for arm in indices(noise.shape[1]):
            kept = 1 / (1 + evidence[column, PRECISION, arm] * noise[group, arm])
            lost = kept * noise[group, arm] * evidence[column, WEIGHT, arm]
            totals[group, WEIGHT, arm] -= lost * evidence[column, WEIGHT, arm]
            totals[group, SHIFT, arm] -= lost * evidence[column, SHIFT, arm]
            for part in range(3):
                evidence[column, part, arm] *= kept


@kernel
def _clipped(move: float) -> float:
    return min(max(move, -_LONGEST_MOVE), _LONGEST_MOVE)
