"""Compiles the kernels before the worker joins its group, where a long pause would be costly."""

import numpy as np

from smcbandit.bandit.adaptive.filter import ArmFilter
from smcbandit.bandit.adaptive.kernels import swap_prior
from smcbandit.bandit.adaptive.prior import DEFAULT_PRIOR
from smcbandit.bandit.adaptive.rounds import LONGEST_COLD_ROUND_MS
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.join.id_table import IdTable
from smcbandit.stream.time.clock import InputClock
from smcbandit.wire.spec import Spec


def compile_kernels() -> None:
    """Takes half a minute the first time. After that, Numba loads them from its cache."""
    spec = Spec(arms=["a", "b"], features={"f": ["x"]}, particles=16)
    campaign = Campaign.open(spec, seed=0, deleted_ms=0)
    for now_ms in (0, LONGEST_COLD_ROUND_MS):
        campaign.update(now_ms, [("a", (("f", "x"),), 1, 0)], pool_for_ms=0)
    campaign.summarise()
    arms = ArmFilter.from_prior(np.random.default_rng(0), 16, DEFAULT_PRIOR)
    swap_prior(arms.gaussians.blocks, arms.hyper.arm_variance, arms.hyper.arm_variance)
    IdTable().find(np.zeros(1, np.uint64))
    IdTable().count_by_value()
    InputClock().observe(np.zeros(1, np.int64), wall_ms=0)
