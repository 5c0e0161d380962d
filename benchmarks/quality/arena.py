"""Plays one policy in one world."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from benchmarks.quality.late_clicks import LateClicks
from benchmarks.quality.roughness import BURST_CLICKS, Wear, clumped_clicks
from benchmarks.quality.worlds import DAY, RECIPES, Setting, build
from smcbandit.arrays import Floats, Ints

START_MS = 1_767_225_600_000


class Policy(Protocol):
    def allocate(self, live: Ints) -> Floats:
        """(segments, live arms): the shares of the next step's traffic."""

    def learn(self, ts_ms: int, exposure: Floats, clicks: Floats) -> None:
        """Each is (segments, arms), over all the arms."""


class Entrant(Protocol):
    def __call__(self, setting: Setting, rng: np.random.Generator) -> Policy: ...


class Loss(NamedTuple):
    """Expected clicks lost to an oracle that knows each segment's best arm at each step."""

    own: float
    even: float


def play(entrant: Entrant, name: str, seed: int) -> Loss:
    recipe, world = RECIPES[name], build(name, seed)
    rng, policy_rng = np.random.default_rng(seed).spawn(2)
    policy = entrant(recipe.setting, policy_rng)
    join = LateClicks(rng) if recipe.late_clicks else None
    own = even = 0.0
    wear = Wear(recipe) if recipe.half_worn_after < math.inf else None
    for step, (rates, is_live, traffic) in enumerate(zip(*world, strict=True)):
        live = np.flatnonzero(is_live)
        shares = policy.allocate(live)
        shown = np.zeros(rates.shape, np.int64)
        shown[:, live] = rng.multinomial(traffic, shares / shares.sum(axis=1, keepdims=True))
        if wear:
            rates, best, evenly = wear.step(rates[0], live, shown[0])
            own += best - float(traffic @ (shares * rates[:, live]).sum(axis=1))
            even += best - evenly
        else:
            shortfall = traffic[:, None] * (rates.max(axis=1, keepdims=True) - rates[:, live])
            own += float((shares * shortfall).sum())
            even += float(shortfall.sum()) / len(live)

        clicks = clumped_clicks(rng, shown, rates, recipe.dispersion)
        if recipe.bursts_a_day and rng.random() < recipe.bursts_a_day * recipe.step_ms / DAY:
            target = 0, rng.choice(live)
            shown[target] += BURST_CLICKS
            clicks[target] += BURST_CLICKS
        start_ms, end_ms = (START_MS + recipe.step_ms * edge for edge in (step, step + 1))
        if join:
            policy.learn(end_ms, *join.serve(start_ms, end_ms, shown[0], clicks[0]))
        else:
            policy.learn(end_ms, shown.astype(np.float64), clicks.astype(np.float64))
    return Loss(own, even)
