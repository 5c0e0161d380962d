"""Compiles the kernels before the worker joins its group, where a long pause would be costly."""

import numpy as np

from smcbandit.bandit.adaptive.filter import AdaptiveFilter
from smcbandit.bandit.adaptive.kernels import swap_prior
from smcbandit.bandit.adaptive.rounds import LONGEST_COLD_ROUND_MS
from smcbandit.bandit.posterior import win_shares
from smcbandit.stream.id_table import IdTable
from smcbandit.wire.priors import Component


def compile_kernels() -> None:
    """Takes some seconds the first time. After that, Numba loads them from its cache."""
    model = AdaptiveFilter.from_prior(np.random.default_rng(0), num_particles=16)
    model.add_arm([Component(1.0, 1.0, 1.0)])
    win_shares(model.draws(), np.ones((1, 1)))
    nothing = np.zeros(0, np.int64), np.zeros((0, 1)), np.zeros((0, 2))
    for now_ms in (0, LONGEST_COLD_ROUND_MS):
        model.step(now_ms, *nothing, shortest_round_ms=0)
    variance = model.hyper.arm_variance(num_columns=1)
    swap_prior(model.gaussians.blocks, variance, variance)
    IdTable().find([0])
