"""Simulated campaigns. A seed fixes the click rates and the traffic, whatever a policy does."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, logit

from smcbandit.arrays import Bools, Floats, Ints

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
SPREAD = 0.25  # between arms, in logits
FEATURES = {"device": ["phone", "tablet", "desktop"], "visitor": ["new", "returning"]}
_SEGMENT_SHARES = np.outer([0.55, 0.1, 0.35], [0.6, 0.4]).ravel()

Rng = np.random.Generator


class World(NamedTuple):
    rates: Floats  # (steps, segments, arms)
    live: Bools  # (steps, arms)
    traffic: Ints  # (steps, segments)


class Setting(NamedTuple):
    """What a policy may know of a campaign. Only one that is told the end reads `duration_ms`."""

    num_arms: int  # ever
    features: dict[str, list[str]]
    duration_ms: int
    impressions_a_step: float

    @property
    def contexts(self) -> list[dict[str, str]]:
        levels = product(*self.features.values())
        return [dict(zip(self.features, each, strict=True)) for each in levels]


@dataclass(frozen=True)
class Recipe:
    """`effects` takes the steps' times in days and the arms; NaN marks an arm that is away."""

    effects: Callable[[Rng, Floats, int], Floats]
    num_arms: int = 8
    ctr: float = 0.008
    duration_ms: int = 7 * DAY
    step_ms: int = HOUR
    impressions_an_hour: float = 6000
    features: dict[str, list[str]] = field(default_factory=dict)
    late_clicks: bool = False
    dispersion: float = 1.0  # the clicks' variance, as a multiple of the binomial's
    bursts_a_day: float = 0.0  # of a bot, on any arm
    half_worn_after: float = math.inf  # of an arm's own impressions

    @property
    def setting(self) -> Setting:
        a_step = self.impressions_an_hour * self.step_ms / HOUR
        return Setting(self.num_arms, self.features, self.duration_ms, a_step)


def build(name: str, seed: int) -> World:
    recipe, rng = RECIPES[name], np.random.default_rng([zlib.crc32(name.encode()), seed])
    days = np.arange(0, recipe.duration_ms, recipe.step_ms) / DAY
    shares = _SEGMENT_SHARES if recipe.features else np.ones(1)
    effects = recipe.effects(rng, days, recipe.num_arms).reshape(len(days), len(shares), -1)
    traffic = rng.poisson(recipe.setting.impressions_a_step * shares, effects.shape[:2])
    live = ~np.isnan(effects[:, 0])
    return World(np.nan_to_num(expit(logit(recipe.ctr) + effects)), live, traffic)


def static(rng: Rng, days: Floats, num_arms: int, spread: float = SPREAD) -> Floats:
    return np.tile(rng.normal(0, spread, num_arms), (len(days), 1))


def outliers(rng: Rng, days: Floats, num_arms: int) -> Floats:
    return np.tile(0.2 * rng.standard_t(3, num_arms).clip(-8, 8), (len(days), 1))


def drift(memory_days: float, spread: float = SPREAD) -> Callable[[Rng, Floats, int], Floats]:
    def effects(rng: Rng, days: Floats, num_arms: int) -> Floats:
        kept = np.exp(-days[1] / memory_days)
        noise = rng.normal(0, spread, (len(days), num_arms))
        noise[1:] *= np.sqrt(1 - kept**2)
        return np.asarray(lfilter([1.0], [1.0, -kept], noise, axis=0), np.float64)

    return effects


def switches(count: int, spread: float = SPREAD) -> Callable[[Rng, Floats, int], Floats]:
    def effects(rng: Rng, days: Floats, num_arms: int) -> Floats:
        times = (np.arange(1, count + 1) + rng.uniform(-0.3, 0.3, count)) / (count + 1)
        return rng.normal(0, spread, (count + 1, num_arms))[np.searchsorted(times * days[-1], days)]

    return effects


def daily_cycle(rng: Rng, days: Floats, num_arms: int) -> Floats:
    cycle: Floats = 0.4 * np.sin(2 * np.pi * (days + rng.random()))
    return static(rng, days, num_arms) + cycle[:, None]


def own_hours(rng: Rng, days: Floats, num_arms: int) -> Floats:
    """Each arm has its best time of day, and the policies are not told the hour."""
    cycles: Floats = 0.15 * np.sin(2 * np.pi * (days[:, None] + rng.random(num_arms)))
    return daily_cycle(rng, days, num_arms) + cycles


def fatigue(rng: Rng, days: Floats, num_arms: int) -> Floats:
    """Each arm wears out as it ages."""
    ages = days[:, None] - (np.arange(num_arms) - 5)
    worn = 0.6 * -np.expm1(-ages.clip(0) / rng.uniform(2, 6, num_arms))
    effects: Floats = in_turn(rng, days, num_arms) - worn
    return effects


def ageing_story(rng: Rng, days: Floats, num_arms: int) -> Floats:
    """Every headline fades to a fraction of its first rate, each at a pace of its own."""
    fading: Floats = np.log1p(8 * days)[:, None] * rng.normal(0.7, 0.1, num_arms)
    return static(rng, days, num_arms) - fading


def in_turn(rng: Rng, days: Floats, num_arms: int) -> Floats:
    """Six arms at a time, of which the oldest is replaced every day."""
    ages = days[:, None] - (np.arange(num_arms) - 5)
    return np.where((ages >= 0) & (ages < 6), static(rng, days, num_arms), np.nan)


def context_switch(rng: Rng, days: Floats, num_arms: int) -> Floats:
    is_early = days < rng.uniform(0.35, 0.65) * days[-1]
    return np.where(is_early[:, None, None], *(context(0.2)(rng, days, num_arms) for _ in range(2)))


def context(arm_by_context: float) -> Callable[[Rng, Floats, int], Floats]:
    def effects(rng: Rng, days: Floats, num_arms: int) -> Floats:
        device, visitor = (
            rng.normal(0, 0.3, (len(levels), 1))
            + rng.normal(0, arm_by_context, (len(levels), num_arms))
            for levels in FEATURES.values()
        )
        by_segment = (device[:, None] + visitor).reshape(-1, num_arms)
        return static(rng, days, num_arms)[:, None] + by_segment

    return effects


CLEAN = {
    "static": Recipe(static),
    "slow drift": Recipe(drift(memory_days=20)),
    "fast drift": Recipe(drift(memory_days=2, spread=0.5), step_ms=30 * MINUTE),
    "switches": Recipe(switches(2), step_ms=30 * MINUTE),
    "daily cycle": Recipe(daily_cycle),
    "fatigue": Recipe(fatigue, num_arms=12),
    "context": Recipe(context(0.2), num_arms=6, features=FEATURES),
    "idle context": Recipe(context(0.0), num_arms=6, features=FEATURES),
    "thin": Recipe(static, 3, 0.001, 21 * DAY, 4 * HOUR, 1000),
    "heavy": Recipe(drift(memory_days=3, spread=0.05), 2, 0.003, 2 * DAY, 15 * MINUTE, 2e6),
    "many arms": Recipe(outliers, 50, 0.02, DAY, 15 * MINUTE, 20_000),
    "own hours": Recipe(own_hours, 5, 0.015),
    "ageing story": Recipe(ageing_story, 5, 0.05, 12 * HOUR, 5 * MINUTE, 6000),
    "late clicks": Recipe(static, 4, 0.04, HOUR, 15 * SECOND, 12_000, late_clicks=True),
    "live": Recipe(static, 5, 0.02, 10 * MINUTE, SECOND, 360_000),
    "live switch": Recipe(switches(1, spread=0.35), 4, 0.03, 15 * MINUTE, SECOND, 720_000),
}

_CLUMPED = Recipe(static, 6, 0.012, 2 * DAY, 10 * MINUTE, 18_000, dispersion=3)
ROUGH = {
    "clumps 2": replace(_CLUMPED, dispersion=2),
    "clumps 3": _CLUMPED,
    "clumps 5": replace(_CLUMPED, dispersion=5),
    "clumps 3, short steps": replace(_CLUMPED, duration_ms=4 * HOUR, step_ms=10 * SECOND),
    "clumps 3, long steps": replace(_CLUMPED, step_ms=2 * HOUR),
    "clumps 3, switch": replace(_CLUMPED, effects=switches(1)),
    "bots": replace(_CLUMPED, dispersion=2, bursts_a_day=4),
    "wear": Recipe(static, half_worn_after=150_000),
    "wear, new arms": Recipe(in_turn, num_arms=12, half_worn_after=150_000),
    "context switch": Recipe(context_switch, num_arms=6, features=FEATURES),
}
RECIPES = CLEAN | ROUGH
