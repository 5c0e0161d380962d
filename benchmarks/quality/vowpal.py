"""Vowpal Wabbit's SquareCB."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from vowpalwabbit import Workspace

from benchmarks.quality.wide_worlds import WideRecipe
from benchmarks.quality.worlds import Setting
from smcbandit.arrays import Bools, Floats, Ints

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


class WideSquareCB:
    """One example for each impression, through files, which is faster than the bindings."""

    def __init__(
        self, recipe: WideRecipe, rng: np.random.Generator, rate: float, gamma: float
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._examples, self._shares, self._model = (Path(self._folder.name, n) for n in "esm")
        self._options = f"-l {rate} --power_t 0 --gamma_scale {gamma} --gamma_exponent 0"
        self._arms = range(recipe.num_arms)
        self._run("", f"--cb_explore_adf --squarecb -q UA -b 21 -f {self._model}")

    def allocate(self, levels: Ints) -> Floats:
        arms = self._arm_lines(None, False)
        text = "".join(shared + arms for shared in self._shared_lines(levels))
        self._run(text, f"-i {self._model} -t -p {self._shares}")
        pairs = np.array(re.split("[:,\n]+", self._shares.read_text().strip()), np.float64)
        order, shares = pairs.reshape(len(levels), -1, 2).transpose(2, 0, 1)
        return np.take_along_axis(shares, order.argsort(axis=1), axis=1)

    def learn(self, ts_ms: int, levels: Ints, arms: Ints, clicked: Bools) -> None:
        lines = [[self._arm_lines(arm, won) for won in (False, True)] for arm in self._arms]
        rows = zip(self._shared_lines(levels), arms.tolist(), clicked.tolist(), strict=True)
        text = "".join(shared + lines[arm][won] for shared, arm, won in rows)
        self._run(text, f"-i {self._model} -f {self._model}")

    def _shared_lines(self, levels: Ints) -> list[str]:
        line = "shared |U all " + " ".join(f"f{n}=%d" for n in range(levels.shape[1])) + "\n"
        return [line % tuple(row) for row in levels.tolist()]

    def _arm_lines(self, shown: int | None, is_clicked: bool) -> str:
        label = f"0:{-is_clicked}:1 "
        return "".join(f"{label * (arm == shown)}|A arm{arm}\n" for arm in self._arms) + "\n"

    def _run(self, examples: str, options: str) -> None:
        self._examples.write_text(examples)
        Workspace(f"{options} {self._options} -d {self._examples} --quiet").finish()
