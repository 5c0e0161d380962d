"""Walks one policy through a log, and gives each row the weight that it has for that policy."""

from typing import Literal, NamedTuple

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.evaluation.policies import PolicyMaker
from smcbandit.evaluation.replay.log import Log

Method = Literal["uniform", "ips"]


class Walk(NamedTuple):
    weights: Floats  # (rows,)
    shares: Floats  # (bins, arms): the policy's mean allocation


def bins_of(log: Log) -> Ints:
    """Each row's bin. They hold 1,000 rows, as in the paper, but number from 10 to 100."""
    count = len(log.arms)
    return np.arange(count) * min(max(count // 1000, 10), 100, count) // count


def walk(log: Log, make_policy: PolicyMaker, method: Method, batch: int, seed: int) -> Walk:
    """The policy acts on `batch` rows, and only then learns from them.

    Under "uniform", which is Algorithm 3, it keeps the rows where it picks the logged arm, and
    learns from those alone. Under "ips" it learns from every row.
    """
    rng, bins, encoder = np.random.default_rng(seed), bins_of(log), log.encoder
    policy = make_policy(log.problem, int(rng.integers(2**62)))
    weights, shares = np.zeros(len(bins)), np.zeros((bins[-1] + 1, len(log.arm_names)))
    for start in range(0, len(bins), batch):
        part = slice(start, start + batch)
        arms = log.arms[part]
        contexts, context_of = np.unique(log.contexts[part], return_inverse=True)
        encoded = np.array([encoder.row(log.segments[context]) for context in contexts])
        rows, row_of = np.unique(encoded, axis=0, return_inverse=True)
        row_of = row_of.ravel()[context_of]
        chances = policy.probabilities(rows)[row_of]
        np.add.at(shares, bins[part], chances)

        logged = chances[np.arange(len(arms)), arms]
        if method == "uniform":
            kept = weights[part] = rng.random(len(arms)) < logged
        else:
            kept, weights[part] = np.full(len(arms), True), logged / propensities_of(log)[part]
        cells, cell_of = np.unique(arms[kept] * len(rows) + row_of[kept], return_inverse=True)
        counts = np.column_stack(
            [np.bincount(cell_of), np.bincount(cell_of, log.clicks[part][kept])]
        )
        policy.learn(
            int(log.times_ms[part][-1]),
            cells // len(rows),
            rows[cells % len(rows)],
            counts.astype(np.float64),
        )
    return Walk(weights, shares / np.bincount(bins)[:, None])


def propensities_of(log: Log) -> Floats:
    return (
        np.full(len(log.arms), 1 / len(log.arm_names))
        if log.propensities is None
        else log.propensities
    )
