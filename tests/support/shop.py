"""Visitors who click and buy, through the production task."""

import heapq
from dataclasses import dataclass

import numpy as np

from smcbandit.service.config.settings import OptionalEventTopic, Settings
from smcbandit.wire.spec import parse_spec
from tests.support.events import HOUR, MINUTE, SECOND, T0, Driver, click, conversion, impression


def selling(spec=None, **settings):
    """Settings with the conversions input on."""
    topic = OptionalEventTopic("conversions")
    return Settings(conversions=topic, default_spec=parse_spec(spec or {}), **settings)


@dataclass
class Offer:
    ctr: float = 0.5
    rate: float = 0.1  # conversions a click
    order: float | None = None
    delay_ms: int = MINUTE  # the median of a log-normal
    jitter: float = 0.7  # the sd of its log


class Shop:
    """`offers` are by arm, or by device and arm."""

    def __init__(self, offers, seed=1, visits=200, **spec):
        self.offers, self.visits, self.rng = offers, visits, np.random.default_rng(seed)
        self.driver = Driver(selling({"particles": 16} | spec, seed=seed))
        self.now, self.sent, self.coming = 0, 0, []
        self.feed = "up"  # or "stalled", or "losing"

    def run(self, hours, shares=None, holdout=0.0, step_ms=HOUR):
        keys = list(self.offers)
        for _ in range(round(hours * HOUR / step_ms)):
            is_held = self.rng.random(self.visits) < holdout
            chosen = self.rng.choice(len(keys), self.visits, p=shares)
            chosen[is_held] = self.rng.integers(len(keys), size=is_held.sum())
            self._serve([keys[each] for each in chosen], is_held.tolist(), step_ms)
        return self

    def share(self, arm):
        return self.driver.draft().allocation[arm]

    def worth(self, arm):
        return self.driver.draft().arms[arm].worth

    def _serve(self, keys, holdouts, step_ms):
        shown, clicked, after = [], [], self.now + step_ms // 2
        for key, is_held in zip(keys, holdouts, strict=True):
            offer, self.sent = self.offers[key], self.sent + 1
            device, arm = key if isinstance(key, tuple) else (None, key)
            more = {"context": {"device": device}} if device else {}
            shown.append(impression(self.sent, after - SECOND, arm, holdout=is_held, **more))
            if self.rng.random() < offer.ctr:
                clicked.append(click(self.sent, after))
                if self.rng.random() < offer.rate:
                    delay_ms = int(offer.delay_ms * self.rng.lognormal(0, offer.jitter))
                    heapq.heappush(self.coming, (after + delay_ms, self.sent, offer.order))
        self.now, bought = self.now + step_ms, []
        while self.feed != "stalled" and self.coming and self.coming[0][0] < self.now:
            after, number, value = heapq.heappop(self.coming)
            bought += [conversion(number, after, value=value)] * (self.feed == "up")
        self.driver.impressions(shown).clicks(clicked).conversions(bought).tick(T0 + self.now)
