"""Drift, jumps and gaps go by event time, and never by the number of steps."""

import numpy as np
import pytest
from scipy.special import logit
from scipy.stats import gmean

from smcbandit import Bandit
from smcbandit.bandit.adaptive import filter as driver
from smcbandit.bandit.adaptive.jumps import plan_jumps
from smcbandit.bandit.adaptive.prior import DEFAULT_PRIOR
from smcbandit.bandit.adaptive.rounds import Round
from tests.support import defects
from tests.support.worlds import DAY_MS, HOUR_MS, MINUTE_MS, reversal_loss, serve

pytestmark = pytest.mark.slow


def typical_loss(step_ms, seeds):
    """The geometric mean, because a few unlucky runs would swamp a plain one."""
    return gmean([reversal_loss(step_ms, seed) for seed in range(seeds)])


def test_short_and_long_steps_lose_alike_after_a_reversal():
    short, long = typical_loss(5000, seeds=40), typical_loss(10 * MINUTE_MS, seeds=160)
    assert 0.6 < short / long < 4 / 3  # waiting for a long step to end costs about 0.1 by itself
    assert long < 0.6  # never noticing loses nearly 2


def test_a_slow_clock_that_counts_steps_is_caught(monkeypatch):
    defects.rounds_counted_in_steps(monkeypatch)
    assert typical_loss(5000, seeds=10) / typical_loss(10 * MINUTE_MS, seeds=40) < 0.6


def test_many_moves_on_little_evidence_do_not_run_away(monkeypatch):
    monkeypatch.setattr(Round, "is_over", lambda *_: True)
    monkeypatch.setattr(driver, "RESAMPLE_BELOW", 1.0)
    assert 0 < reversal_loss(5000, seed=5) < 2  # without a bound on the spreads, this one diverges


def after_a_week():
    rng = np.random.default_rng(5)
    bandit = Bandit.from_spec({"arms": list("abcdef"), "features": {"device": [0, 1]}}, seed=5)
    rates = 0.02 * np.exp(rng.normal(0, 0.25, 6))
    for step in range(1008):
        rates *= np.exp(rng.normal(0, 0.03, 6))
        serve(bandit, rng, step * 10 * MINUTE_MS, rates, 2000, {"device": step % 2})
    hyper = bandit.state.model.filter.hyper
    scores = np.column_stack([hyper.spread_scores, hyper.rate_scores])
    return [len(set(column)) for column in scores.T]


def test_every_hyperparameter_stays_diverse_for_a_week():
    assert min(after_a_week()) >= 24


def test_hyperparameters_without_a_move_collapse(monkeypatch):
    defects.no_moves(monkeypatch)
    assert max(after_a_week()) <= 3


@pytest.mark.parametrize("gap_days", [30, 3650, 3_650_000])
def test_a_long_gap_is_one_step_to_wide_but_bounded_doubt(gap_days):
    bandit = Bandit.from_spec({"arms": ["a", "b"]}, seed=1)
    bandit.update(0, [("a", None, 1e6, 30_000), ("b", None, 1e6, 20_000)])
    assert bandit.allocation()["b"] < 0.01
    bandit.update(gap_days * DAY_MS, [])

    assert bandit.diagnostics().steps == 2
    assert 0.1 < bandit.allocation()["b"] < 0.6
    _, low, high = bandit.estimates()["a"]
    prior_width = 2 * 1.645 * np.hypot(DEFAULT_PRIOR.level_sd, 2 * DEFAULT_PRIOR.jump_sd)
    assert 1 < logit(high) - logit(low) < prior_width


@pytest.mark.parametrize("hazard", [0.001, 0.05, 1.0, 50.0])
def test_scouts_and_draws_together_give_each_jump_its_probability(hazard):
    rng = np.random.default_rng(1)
    weights = rng.dirichlet(np.ones(64))
    plans = [plan_jumps(rng, weights, np.full(64, hazard), 4, weights < 0.002) for _ in range(500)]
    assert all(plan.weights.sum() == pytest.approx(1) for plan in plans)
    level = np.mean([plan.weights @ plan.jumps.level for plan in plans])
    assert level == pytest.approx(1 - np.exp(-hazard), rel=0.05)


def test_one_update_from_a_wrong_clock_does_not_stop_time():
    bandit = Bandit.from_spec({"arms": ["a", "b"]}, seed=1)
    bandit.update(365 * DAY_MS, [])
    for hour in range(240):
        clicks = 300 if hour < 200 else 100
        bandit.update(hour * HOUR_MS, [("a", None, 10_000, clicks), ("b", None, 10_000, 200)])
    assert bandit.allocation()["b"] > 0.99


def test_a_daily_cycle_is_not_credited_to_the_arm_that_has_the_traffic():
    bandit = Bandit.from_spec({"arms": ["day", "night"]}, seed=1)
    for hour in range(24 * 5 + 7):
        rate = 0.02 * np.exp(0.5 * np.sin(2 * np.pi * hour / 24))
        day, night = (18_000, 2000) if rate > 0.02 else (2000, 18_000)
        counts = [("day", None, day, day * rate), ("night", None, night, night * rate * 1.1)]
        bandit.update(hour * HOUR_MS, counts)
    # Pooled over the days, the first arm has much the higher rate, though it is always the worse.
    assert bandit.allocation()["night"] > 0.9
