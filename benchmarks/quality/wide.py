"""The wide worlds' table. A run takes up to a few minutes, so there are few seeds."""

from functools import partial

import numpy as np

from benchmarks.quality.tables import markdown
from benchmarks.quality.vowpal import WideSquareCB
from benchmarks.quality.wide_ours import WideOurs, WideServed
from benchmarks.quality.wide_worlds import WideEntrant, play_wide
from smcbandit.evaluation.jobs import Runner

# Vowpal Wabbit's setting is the best on seed 10,000, in both worlds: docs/quality.md has the grid.
_ENTRANTS: dict[str, WideEntrant] = {
    "smcbandit": WideOurs,
    "As served": WideServed,
    "Ignoring context": partial(WideOurs, blind=True),
    "Vowpal Wabbit": partial(WideSquareCB, rate=1e-3, gamma=3e5),
}
# Each world's seeds, and Vowpal Wabbit's.
_SEEDS = {
    "wide": (4, 3),
    "wide, idle": (8, 3),
    "50,000 sites": (4, 0),
    "50 arms": (1, 0),
    "20 features": (1, 0),
}


def table(runner: Runner) -> str:
    rows = []
    for world, (ours, vowpals) in _SEEDS.items():
        seeds = dict.fromkeys(_ENTRANTS, ours) | {"Vowpal Wabbit": vowpals}
        losses = [_loss(runner, _ENTRANTS[name], world, count) for name, count in seeds.items()]
        rows.append([world, str(ours), *losses])
    return markdown(["World", "Seeds", *_ENTRANTS], rows)


def _loss(runner: Runner, entrant: WideEntrant, world: str, seeds: int) -> str:
    if not seeds:
        return ""
    jobs = [partial(play_wide, entrant, world, seed) for seed in range(seeds)]
    own, even = np.transpose(list(runner(jobs)))
    loss = own.sum() / even.sum()
    if seeds <= 3:
        return f"{loss:.3f}"
    error = np.std(own - loss * even, ddof=1) / even.mean() / seeds**0.5
    return f"{loss:.3f} ± {error:.3f}"
