"""Compiles the kernels before the worker joins its group, where a long pause would be costly."""

from smcbandit.bandit.adaptive.kernels import swap_prior
from smcbandit.bandit.bandit import Bandit
from smcbandit.stream.id_table import IdTable


def compile_kernels() -> None:
    """Takes some seconds the first time. After that, Numba loads them from its cache."""
    bandit = Bandit.from_spec({"arms": ["a"]}, seed=0)
    bandit.update(0, [("a", None, 1, 0)])
    bandit.allocation()
    variance = bandit.filter.hyper.arm_variance(num_columns=1)
    swap_prior(bandit.filter.gaussians.blocks, variance, variance)
    IdTable().find([0])
