"""Vowpal Wabbit's SquareCB."""

from typing import Any

import numpy as np
from vowpalwabbit import Workspace

from benchmarks.quality.worlds import Setting
from smcbandit.arrays import Floats, Ints

_EXAMPLES_A_STEP = 100


class SquareCB:
    """It learns one example at a time, which is too slow for billions of impressions.

    So an example stands for a bundle of impressions, with their mean cost, and the learning rate is
    as many times higher. At a constant rate, that moves the weights as the impressions would.
    """

    def __init__(
        self,
        setting: Setting,
        rng: np.random.Generator,
        rate: float,
        gamma: float,
        bundle: int | None = None,
    ) -> None:
        self._rng = rng
        self._bundle = bundle or max(1, int(setting.impressions_a_step / _EXAMPLES_A_STEP))
        self._workspace = Workspace(
            f"--cb_explore_adf --squarecb --power_t 0 -q UA -l {rate * self._bundle} "
            f"--gamma_scale {gamma} --gamma_exponent 0 --quiet"
        )
        self._shared = [
            "shared |U all " + " ".join(f"{name}={level}" for name, level in context.items())
            for context in setting.contexts
        ]
        self._unbundled = np.zeros((2, len(self._shared), setting.num_arms))  # exposure, clicks
        self._live: list[int] = []
        self._parsed: dict[tuple[int, int | None, int], Any] = {}

    def __del__(self) -> None:
        self._free_examples()
        self._workspace.finish()

    def allocate(self, live: Ints) -> Floats:
        if live.tolist() != self._live:
            self._free_examples()
            self._live = live.tolist()
        segments = range(len(self._shared))
        return np.array([self._workspace.predict(self._example(each)) for each in segments])

    def learn(self, ts_ms: int, exposure: Floats, clicks: Floats) -> None:
        self._unbundled += exposure, clicks
        bundles: list[tuple[int, int, int]] = []
        for segment, arm in np.argwhere(self._unbundled[0] >= self._bundle).tolist():
            waiting = self._unbundled[:, segment, arm]
            count, rest = divmod(waiting[0], self._bundle)
            shares = np.append(np.full(int(count), self._bundle), rest) / waiting[0]
            *taken, left = self._rng.multinomial(int(waiting[1]), shares).tolist()
            waiting[:] = rest, left
            bundles += [(segment, arm, each) for each in taken]
        self._rng.shuffle(bundles)
        for bundle in bundles:
            self._workspace.learn(self._example(*bundle))

    def _free_examples(self) -> None:
        while self._parsed:
            self._workspace.finish_example(self._parsed.popitem()[1])

    def _example(self, segment: int, shown: int | None = None, clicks: int = 0) -> Any:
        if (key := (segment, shown, clicks)) not in self._parsed:
            label = f"0:{-clicks / self._bundle}:1 "  # SquareCB takes no account of the propensity
            arms = [f"{label * (arm == shown)}|A arm{arm}" for arm in self._live]
            self._parsed[key] = self._workspace.parse([self._shared[segment], *arms])
        return self._parsed[key]
