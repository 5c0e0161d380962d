"""The allocation explores less than Thompson sampling does, and must stay safe and honest."""

import numpy as np
import pytest
from scipy import stats

from smcbandit import Bandit
from smcbandit.bandit import exploration
from smcbandit.bandit.adaptive import dynamics, watchers
from smcbandit.bandit.exploration import Horizon
from tests.support import defects
from tests.support.worlds import DAY_MS, HOUR_MS, MINUTE_MS, serve

pytestmark = pytest.mark.slow

START_MS = 1_767_225_600_000


def hours_to_find_the_worst_arm_turned_best(seed, limit=120):
    """No other arm changes, so nothing but exploring can show it."""
    rng = np.random.default_rng(seed)
    bandit = Bandit.from_spec({"arms": list("abcd")}, seed=seed)
    for hour in range(0, 168, 2):
        serve(bandit, rng, hour * HOUR_MS, [0.012, 0.010, 0.008, 0.005], 12_000)
    assert bandit.allocation()["d"] < 0.02
    for hour in range(limit):
        serve(bandit, rng, (168 + hour) * HOUR_MS, [0.012, 0.010, 0.008, 0.02], 6000)
        if bandit.allocation()["d"] > 0.5:
            return hour + 1
    return np.inf


def test_an_arm_that_was_worst_for_a_week_is_found_again():
    hours = [hours_to_find_the_worst_arm_turned_best(seed) for seed in range(12)]
    assert np.median(hours) <= 48
    assert max(hours) <= 120


def test_a_model_that_expects_no_change_is_caught(monkeypatch):
    defects.no_drift(monkeypatch)
    assert np.median([hours_to_find_the_worst_arm_turned_best(seed) for seed in range(5)]) > 48


def test_merging_into_watchers_keeps_each_particles_expected_weight():
    rng = np.random.default_rng(1)
    weights, arms = rng.dirichlet(np.full(32, 0.7)), rng.integers(-1, 6, 32)
    merges = [watchers.appoint_watchers(weights, arms, rng.random(32)) for _ in range(20_000)]
    assert np.mean([merged for merged, _ in merges], axis=0) == pytest.approx(weights, abs=5e-4)
    assert {chosen.sum() for _, chosen in merges} == {4}


def after(clicks, impressions, minutes=10, **spec):
    bandit = Bandit.from_spec({"arms": ["a", "b"], **spec}, seed=1)
    bandit.update(START_MS, [])
    counts = [(arm, None, impressions, each) for arm, each in zip("ab", clicks, strict=True)]
    bandit.update(START_MS + minutes * MINUTE_MS, counts)
    return bandit


def test_the_probability_of_being_best_is_the_posteriors_and_not_the_allocation(monkeypatch):
    defects.no_dispersion(monkeypatch)
    bandit = after(clicks=(1040, 1000), impressions=50_000)
    # With so many clicks the prior hardly matters, and a normal approximation is close.
    expected = stats.norm.cdf(40 / np.sqrt(2040 * 0.98))
    assert bandit.probability_best()["a"] == pytest.approx(expected, abs=0.035)
    assert bandit.allocation()["a"] > expected + 0.1
    assert sum(bandit.probability_best().values()) == pytest.approx(1)


def test_a_nearer_end_means_less_exploring():
    ends = [START_MS + minutes * MINUTE_MS for minutes in (10, 15, 30, 10_000)]
    shares = [after((14, 11), 1000, end=end).allocation()["b"] for end in ends]
    assert shares == sorted(set(shares))
    assert shares[0] == pytest.approx(0.005)  # the floor
    assert shares[1] < after((14, 11), 1000).allocation()["b"] < shares[2]


def test_the_horizon_is_the_traffic_so_far_or_the_traffic_left():
    horizon = Horizon()
    for day in range(5):
        horizon.add(day * DAY_MS, clicks=1000 if day else 0, fading=0.0)
    assert horizon.clicks_ahead(end_ms=None) == pytest.approx(4000, rel=0.01)
    assert horizon.clicks_ahead(end_ms=5 * DAY_MS) == pytest.approx(1000, rel=0.01)
    assert horizon.clicks_ahead(end_ms=0) == 0


def test_the_horizon_is_no_longer_than_what_is_learned_will_last():
    horizon = Horizon()
    for minute in range(0, 14_400, 5):
        horizon.add(minute * MINUTE_MS, clicks=5, fading=2.0)
    for end_ms in (None, 1000 * DAY_MS):
        assert horizon.clicks_ahead(end_ms) == pytest.approx(1440 / 2, rel=0.02)


def new_arms_share():
    bandit = after(clicks=(2200, 1800), impressions=100_000)
    bandit.add_arm("new")
    return bandit.allocation()["new"] - bandit.probability_best()["new"]


def test_a_new_arm_gets_more_than_its_chance_of_being_best(monkeypatch):
    assert new_arms_share() > 0.03
    monkeypatch.setattr(exploration, "OPTIMISM", 0.0)
    assert new_arms_share() < 0


def forecast_error_over_a_night_without_traffic():
    def rate(hour):
        return 0.02 * np.exp(0.5 * np.sin(2 * np.pi * hour / 24 + 1))

    rng, bandit = np.random.default_rng(1), Bandit.from_spec({"arms": ["a"]}, seed=1)
    for hour in range(99):
        serve(bandit, rng, START_MS + hour * HOUR_MS, [rate(hour)], 20_000)
    bandit.update(START_MS + 110 * HOUR_MS, [])
    return abs(np.log(bandit.estimates()["a"].ctr / rate(110)))


def test_the_daily_cycle_is_learned_well_enough_to_forecast(monkeypatch):
    assert forecast_error_over_a_night_without_traffic() < 0.1
    monkeypatch.setattr(dynamics, "_waves", lambda ts_ms: np.zeros(2))
    assert forecast_error_over_a_night_without_traffic() > 0.5
