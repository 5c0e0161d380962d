"""smcbandit as a policy, through the public `Bandit` alone."""

import numpy as np

from benchmarks.quality.arena import START_MS
from benchmarks.quality.worlds import Setting
from smcbandit import Bandit
from smcbandit.arrays import Floats, Ints


class Ours:
    def __init__(
        self, setting: Setting, rng: np.random.Generator, told_end: bool = False, **spec: object
    ) -> None:
        if told_end:
            spec["end"] = START_MS + setting.duration_ms
        spec["features"] = setting.features
        self._bandit = Bandit.from_spec(spec, seed=int(rng.integers(2**32)))
        self._bandit.update(START_MS, [])
        self._contexts = setting.contexts

    def allocate(self, live: Ints) -> Floats:
        bandit, names = self._bandit, [str(arm) for arm in live]
        for name in [name for name in bandit.arms if name not in names]:
            bandit.remove_arm(name)
        for name in [name for name in names if name not in bandit.arms]:
            bandit.add_arm(name)
        allocations = map(bandit.allocation, self._contexts)
        return np.array([[shares[name] for name in names] for shares in allocations])

    def learn(self, ts_ms: int, exposure: Floats, clicks: Floats) -> None:
        counts = [
            (arm, self._contexts[segment], exposure[segment, arm], clicks[segment, arm])
            for segment, arm in np.argwhere(exposure + clicks).tolist()
        ]
        self._bandit.update(ts_ms, counts)
