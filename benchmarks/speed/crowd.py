"""Campaigns with very many kinds of impression."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np
from scipy.special import expit, logit

from benchmarks.speed.traffic import ComingClicks, Packet, pack_clicks
from smcbandit.arrays import Floats
from smcbandit.wire.events import Impression
from smcbandit.wire.inputs import Input
from smcbandit.wire.spec import Spec, parse_spec

PER_SECOND = 10_000
_LEVELS = [f"level-{number}" for number in range(10)]


@dataclass
class Crowd:
    """Arms differ by 0.25 in the logit, and by 0.15 more with each feature."""

    name: str
    has_levels: bool  # three features of ten levels; otherwise one number that never repeats
    seed: int = 0

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.seed)
        self._arms = [f"arm-{number}" for number in range(50 if self.has_levels else 10)]
        if self.has_levels:
            picks = np.indices((10, 10, 10)).reshape(3, -1).T
            self._contexts = [
                {k: _LEVELS[n] for k, n in zip("abc", own, strict=True)} for own in picks
            ]
            rows = np.eye(10)[picks].reshape(-1, 30)
        else:
            rows = np.linspace(-1.7, 1.7, 200)[:, None]
            self._contexts = [{"score": value} for value in rows[:, 0].tolist()]
        effects = self._rng.normal(0, 0.15, (rows.shape[1], len(self._arms)))
        own = self._rng.normal(0, 0.25, len(self._arms))
        self._rates: Floats = expit(logit(0.01) + own + rows @ effects)
        self._clicks = ComingClicks(self._rng)

    @property
    def spec(self) -> Spec:
        features = dict.fromkeys("abc", _LEVELS) if self.has_levels else {"score": "numeric"}
        return parse_spec({"arms": self._arms, "features": features})

    def between(self, start_ms: int, end_ms: int) -> Iterator[Packet]:
        """Served evenly, which makes the most kinds."""
        count = PER_SECOND * (end_ms - start_ms) // 1000
        visitors = self._rng.integers(len(self._contexts), size=count)
        arms = self._rng.integers(len(self._arms), size=count)
        times = np.sort(self._rng.integers(start_ms, end_ms, count)).tolist()
        clicked = self._rng.random(count) < self._rates[visitors, arms]
        for number, (visitor, arm, ts_ms) in enumerate(zip(visitors, arms, times, strict=True)):
            context = self._contexts[visitor]
            if not self.has_levels:
                context = {"score": context["score"] + 0.01 * self._rng.random()}
            shown = Impression(f"{start_ms}-{number}", self.name, self._arms[arm], ts_ms, context)
            if clicked[number]:
                self._clicks.add(shown, ts_ms)
            yield Packet(Input.IMPRESSIONS, self.name, ts_ms, msgspec.msgpack.encode(shown), 1)
        yield from pack_clicks(self._clicks.until(end_ms), per_record=1)
