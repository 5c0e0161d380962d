"""Campaigns with too many contexts to list, so each impression has a row of its own."""

import zlib
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logit

from benchmarks.quality.arena import START_MS, Loss
from benchmarks.quality.worlds import MINUTE, SPREAD
from smcbandit.arrays import Bools, Floats, Ints

STEPS, STEP_MS, IMPRESSIONS_A_STEP, CTR = 72, 20 * MINUTE, 20_000, 0.01
_SHARED_SD = 0.3


class WideRecipe(NamedTuple):
    num_arms: int
    levels: tuple[int, ...]  # of each feature; their traffic follows Zipf's law
    arm_effects: tuple[float, ...]  # the sd of each feature's effects on single arms


WIDE = {
    "wide": WideRecipe(10, (3, 200, 5000), (0.2, 0.2, 0.2)),
    "wide, idle": WideRecipe(10, (3, 200, 5000), (0.0, 0.0, 0.0)),
    "50,000 sites": WideRecipe(10, (3, 200, 50_000), (0.2, 0.2, 0.2)),
    "50 arms": WideRecipe(50, (3, 200, 5000), (0.2, 0.2, 0.2)),
    "20 features": WideRecipe(
        10, (3, 200, 5000, *[4, 12, 50] * 5, 2, 1000), (0.2,) * 3 + (0,) * 17
    ),
}


class WidePolicy(Protocol):
    def allocate(self, levels: Ints) -> Floats:
        """(impressions, arms) from (impressions, features)."""

    def learn(self, ts_ms: int, levels: Ints, arms: Ints, clicked: Bools) -> None: ...


WideEntrant = Callable[[WideRecipe, np.random.Generator], WidePolicy]


def play_wide(entrant: WideEntrant, name: str, seed: int) -> Loss:
    recipe = WIDE[name]
    world_rng, rng, policy_rng = np.random.default_rng([zlib.crc32(name.encode()), seed]).spawn(3)
    intercepts = logit(CTR) + world_rng.normal(0, SPREAD, recipe.num_arms)
    shared_sd = _SHARED_SD * (3 / len(recipe.levels)) ** 0.5
    effects = [
        world_rng.normal(0, shared_sd, (size, 1)) + world_rng.normal(0, sd, (size, recipe.num_arms))
        for size, sd in zip(recipe.levels, recipe.arm_effects, strict=True)
    ]
    policy = entrant(recipe, policy_rng)
    own = even = 0.0
    for step in range(1, STEPS + 1):
        levels = np.column_stack([zipf(world_rng, size) for size in recipe.levels])
        rates = expit(intercepts + sum(e[own] for e, own in zip(effects, levels.T, strict=True)))
        shares, shortfall = policy.allocate(levels), rates.max(axis=1, keepdims=True) - rates
        own, even = own + (shares * shortfall).sum(), even + shortfall.sum() / recipe.num_arms
        bounds = shares.cumsum(axis=1)
        arms = (rng.random((len(levels), 1)) * bounds[:, -1:] > bounds).sum(axis=1)
        clicked = rng.random(len(arms)) < rates[np.arange(len(arms)), arms]
        policy.learn(START_MS + step * STEP_MS, levels, arms, clicked)
    return Loss(float(own), float(even))


def zipf(rng: np.random.Generator, size: int) -> Ints:
    weights = 1 / np.arange(1, size + 1)
    return rng.choice(size, IMPRESSIONS_A_STEP, p=weights / weights.sum())
