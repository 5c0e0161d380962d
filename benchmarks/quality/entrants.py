"""Who takes part, and the grid that each peer is tuned over."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from benchmarks.quality.arena import Entrant, Policy
from benchmarks.quality.beta import DiscountedBeta, SharpenedBeta
from benchmarks.quality.glm import BayesianBandits
from benchmarks.quality.ours import Ours
from benchmarks.quality.ucb import DiscountedUCB
from benchmarks.quality.vowpal import SquareCB

_POLICIES: dict[str, Callable[..., Policy]] = {
    "smcbandit": Ours,
    "Beta Thompson": DiscountedBeta,
    "Beta Thompson by segment": partial(DiscountedBeta, by_segment=True),
    "Beta with our exploration": SharpenedBeta,
    "UCB": DiscountedUCB,
    "UCB by segment": partial(DiscountedUCB, by_segment=True),
    "bayesianbandits": BayesianBandits,
    "Vowpal Wabbit": SquareCB,
    "dynamic": partial(Ours, model="dynamic"),
}


class Contestant(NamedTuple):
    """A policy at one setting."""

    policy: str
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def entrant(self) -> Entrant:
        return partial(_POLICIES[self.policy], **dict(self.options))

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value:g}" for name, value in self.options)
        return f"{self.policy} ({options})" if options else self.policy


class Peer(NamedTuple):
    grid: list[Contestant]
    tuning_seeds: int  # fewer for a slow peer
    finalists: int  # settings that go on to the test seeds, in each world


def _grid(policy: str, **axes: list[float]) -> list[Contestant]:
    return [
        Contestant(policy, tuple(zip(axes, each, strict=True))) for each in product(*axes.values())
    ]


_HALF_LIVES = [math.inf, 168, 48, 12, 3, 0.05]

DEFAULT = Contestant("smcbandit")
TOLD_END = Contestant("smcbandit", (("told_end", True),))
PLAIN_BETA = Contestant("Beta Thompson")
ABLATION = Contestant("Beta with our exploration", (("prior_misses", 100),))
HEADLINE_UCB = _grid("UCB", width=[0.25, 0.5, 1.0])
COUNTING_PEERS = {
    **{
        name: Peer(_grid(name, half_life_hours=_HALF_LIVES, prior_misses=[1, 100]), 24, 3)
        for name in ("Beta Thompson", "Beta Thompson by segment")
    },
    **{
        name: Peer(_grid(name, half_life_hours=_HALF_LIVES, width=[0.25, 0.5, 1.0]), 24, 3)
        for name in ("UCB", "UCB by segment")
    },
}
PEERS = COUNTING_PEERS | {
    "bayesianbandits": Peer(
        _grid("bayesianbandits", half_life_hours=_HALF_LIVES, level_scale=[20])
        + _grid("bayesianbandits", half_life_hours=[math.inf, 48, 12], level_scale=[1]),
        10,
        2,
    ),
    "Vowpal Wabbit": Peer(
        _grid("Vowpal Wabbit", rate=[2e-4, 1e-3, 5e-3], gamma=[5e3, 3e4, 2e5]), 6, 1
    ),
    "dynamic": Peer(_grid("dynamic", drift=[0.01, 0.03, 0.1, 0.5]), 3, 1),
}
