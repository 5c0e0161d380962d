"""Simulated ad servers: they follow the latest decision, and log what their visitors do."""

import heapq
from dataclasses import dataclass, field

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.evaluation.demo_world import CLICK_DELAY, FOUR_ADS, World
from smcbandit.wire.decisions import UNSERVED_STATUSES, Decision
from smcbandit.wire.events import Click, Conversion, Impression

_ORDER_VALUE = 20.0


@dataclass
class Score:
    impressions: int = 0
    clicks: int = 0
    # What the same impressions would earn on average:
    even_split: float = 0.0
    best_possible: float = 0.0


@dataclass
class AdServers:
    rng: np.random.Generator
    start_ms: int
    duration_ms: int
    world: World = FOUR_ADS
    progress: float = 0.0
    decision: Decision | None = None
    score: Score = field(default_factory=Score)
    _coming: list[tuple[int, str]] = field(default_factory=list)  # heap: click time, impression id

    @property
    def shares(self) -> Floats:
        """Even, until a decision names every ad."""
        allocation, arms = self.decision.allocation if self.decision else {}, self.world.arms
        if not allocation.keys() >= set(arms):
            allocation = dict.fromkeys(arms, 1.0)
        shares: Floats = np.array([allocation[ad] for ad in arms])
        return shares / float(shares.sum())

    def follow(self, decision: Decision) -> None:
        if self.decision is None or decision.rank > self.decision.rank:
            self.decision = decision

    def serve_until(self, now_ms: int) -> tuple[list[Impression], list[Click]]:
        campaign_id, arms, traffic, click_rates = self.world
        previous, self.progress = self.progress, min((now_ms - self.start_ms) / self.duration_ms, 1)
        count = self.rng.poisson(traffic * max(self.progress - previous, 0.0))
        if self.decision and self.decision.status in UNSERVED_STATUSES:
            count = 0
        moments = previous + (self.progress - previous) * np.sort(self.rng.random(count))
        times = (self.start_ms + self.duration_ms * moments).astype(int).tolist()
        rates = click_rates(self.progress)
        ads = self.rng.choice(len(arms), count, p=self.shares)
        holdouts: list[bool | None] = [None] * count
        if self.decision and self.decision.holdout_share:
            held_out = self.rng.random(count) < self.decision.holdout_share
            ads = np.where(held_out, self.rng.integers(len(arms), size=count), ads)
            holdouts = held_out.tolist()
        ids = [f"{self.start_ms}-{self.score.impressions + index}" for index in range(count)]

        for index in np.flatnonzero(self.rng.random(count) < rates[ads]).tolist():
            delay_ms = int(self.duration_ms * CLICK_DELAY * self.rng.lognormal())
            heapq.heappush(self._coming, (times[index] + delay_ms, ids[index]))
        self.score.impressions += count
        self.score.even_split += count * float(rates.mean())
        self.score.best_possible += count * float(rates.max())
        impressions = [
            Impression(own_id, campaign_id, arms[ad], ts_ms, holdout=holdout)
            for own_id, ad, ts_ms, holdout in zip(ids, ads.tolist(), times, holdouts, strict=True)
        ]
        return impressions, self._clicks_until(now_ms)

    def _clicks_until(self, now_ms: int) -> list[Click]:
        clicks = []
        while self._coming and self._coming[0][0] <= now_ms:
            ts_ms, impression_id = heapq.heappop(self._coming)
            clicks.append(Click(impression_id, self.world.campaign_id, ts_ms))
        self.score.clicks += len(clicks)
        return clicks


def sales_of(clicks: list[Click]) -> list[Conversion]:
    """One in ten buys at once, whatever the ad, so that a dashboard has conversions to show."""
    buyers = (each for each in clicks if str(each.impression_id).endswith("0"))
    return [
        Conversion(each.impression_id, each.campaign_id, each.ts_ms, _ORDER_VALUE)
        for each in buyers
    ]
