"""A bot's burst, through the join and the delay curve."""

import heapq

import numpy as np
import pytest

from tests.support import defects
from tests.support.events import NOW, SECOND, Driver, click, impression

pytestmark = pytest.mark.slow

RATES = {"a": 0.03, "b": 0.015}


def after_a_burst(median_delay_s, bot_delay_s):
    """The most traffic that the worse arm gets, and its total of the bot's clicks."""
    rng, driver, coming, most = np.random.default_rng(1), Driver(), [], 0.0
    for start in [*range(0, 7200, 60), *range(7200, 7320), *range(7320, 7920, 10)]:
        seconds = 60 if start < 7200 else 1 if start < 7320 else 10
        shares = driver.draft().allocation if start >= 600 else dict.fromkeys(RATES, 0.5)
        arms = rng.choice(list(shares), 10 * seconds, p=list(shares.values())).tolist()
        visits = [
            (arm, median_delay_s * rng.lognormal() if rng.random() < RATES[arm] else None)
            for arm in arms
        ]
        visits += [("b", bot_delay_s)] * 4 * (7200 <= start < 7230)
        shown = []
        for number, (arm, delay_s) in enumerate(visits):
            at_ms = int(SECOND * (start + seconds * number / len(visits)))
            shown.append(impression(name := f"{start}-{number}", at_ms, arm))
            if delay_s:
                heapq.heappush(coming, (at_ms + int(SECOND * delay_s), name))
        driver.impressions(shown)
        while coming and coming[0][0] < SECOND * (start + seconds):
            at_ms, name = heapq.heappop(coming)
            driver.clicks(click(name, at_ms))
        driver.tick(NOW + SECOND * (start + seconds))
        if start >= 7200:
            most = max(most, driver.draft().allocation["b"])
    return most, driver.totals()["b"][1]


@pytest.mark.parametrize(("median_delay_s", "bot_delay_s"), [(1, 0.5), (1, 5), (30, 1), (30, 30)])
def test_it_is_counted_but_does_not_take_the_lead(median_delay_s, bot_delay_s):
    most, clicks = after_a_burst(median_delay_s, bot_delay_s)
    assert (most < 0.3, clicks > 120) == (True, True)


def test_believing_it_is_caught(monkeypatch):
    defects.no_surges(monkeypatch)
    assert after_a_burst(30, 1)[0] > 0.5
