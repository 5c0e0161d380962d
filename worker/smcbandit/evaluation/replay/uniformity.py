"""Whether a log was served uniformly. Algorithm 3 is biased if it was not."""

import numpy as np
from scipy.stats import chi2

from smcbandit.arrays import Ints
from smcbandit.evaluation.replay.log import Log

_SIGNIFICANCE = 1e-3
_TOLERANCE = 0.02  # shares that are off by less than this part of themselves do no harm
_DISPERSION = 2.0  # real logs vary more than chance, as when a reload repeats an arm
_PERIODS = 10


def why_not_uniform(log: Log) -> str | None:
    num_arms = len(log.arm_names)
    if log.propensities is not None and np.abs(log.propensities * num_arms - 1).max() > _TOLERANCE:
        low, high = log.propensities.min(), log.propensities.max()
        return f"its propensities run from {low:.3g} to {high:.3g}, and are not 1/{num_arms}"
    if _is_uneven(log.arms, np.zeros_like(log.arms), num_arms):
        shown = np.bincount(log.arms)
        most, least = log.arm_names[shown.argmax()], log.arm_names[shown.argmin()]
        return f"arm {most!r} was shown {shown.max():,} times, and arm {least!r} {shown.min():,}"
    if _is_uneven(log.arms, np.arange(len(log.arms)) * _PERIODS // len(log.arms), num_arms):
        return "the arms' shares change over time"
    for name in log.features:
        if _is_uneven(log.arms, _groups(log, name), num_arms):
            return f"the arms' shares depend on {name!r}"
    return None


def _groups(log: Log, feature: str) -> Ints:
    """A level's rows, or a quarter of a number's."""
    values = [dict(segment).get(feature) for segment in log.segments]
    if log.features[feature] == "numeric":
        numbers = np.array(values, np.float64)[log.contexts]
        ordered = np.sort(numbers)
        return np.searchsorted(ordered[np.arange(1, 4) * len(ordered) // 4], numbers)
    groups: Ints = np.unique(list(map(str, values)), return_inverse=True)[1][log.contexts]
    return groups


def _is_uneven(arms: Ints, groups: Ints, num_arms: int) -> bool:
    """Pearson's test, in the groups that are large enough for it."""
    table = np.zeros((groups.max() + 1, num_arms))
    np.add.at(table, (groups, arms), 1)
    table = table[table.sum(axis=1) >= 2 * num_arms]
    expected = table.mean(axis=1, keepdims=True)
    statistic, freedom = ((table - expected) ** 2 / expected).sum(), len(table) * (num_arms - 1)
    is_large = statistic - freedom > _TOLERANCE**2 * table.sum()
    return bool(is_large and chi2.sf(statistic / _DISPERSION, freedom) < _SIGNIFICANCE)
