"""The wide worlds' table. Vowpal Wabbit takes a minute a run, so there are few seeds."""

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
_WITHOUT_VOWPAL = list(_ENTRANTS)[:-1]
_TRIALS = {
    "wide": (list(_ENTRANTS), range(3)),
    "wide, idle": (list(_ENTRANTS), range(3)),
    "50,000 sites": (_WITHOUT_VOWPAL, range(1)),
    "50 arms": (_WITHOUT_VOWPAL, range(1)),
    "20 features": (_WITHOUT_VOWPAL, range(1)),
}


def table(runner: Runner) -> str:
    rows = []
    for world, (names, seeds) in _TRIALS.items():
        jobs = [
            partial(play_wide, _ENTRANTS[name], world, seed) for name in names for seed in seeds
        ]
        own, even = np.reshape(list(runner(jobs)), (len(names), len(seeds), 2)).sum(axis=1).T
        losses = dict(zip(names, map("{:.3f}".format, own / even), strict=True))
        rows.append([world, str(len(seeds)), *(losses.get(name, "") for name in _ENTRANTS)])
    return markdown(["World", "Seeds", *_ENTRANTS], rows)
