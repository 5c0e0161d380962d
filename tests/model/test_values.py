"""Goals in the public `Bandit`, and above all heavy-tailed values."""

import math

import numpy as np
import pytest

from smcbandit import Bandit
from smcbandit.bandit.outcomes import tails
from tests.support.events import HOUR, T0


def usual(rng, count):
    return rng.lognormal(math.log(50) - 0.5, 1.0, count)


def scaled(factor):
    return lambda rng, count: factor * usual(rng, count)


def constant(value):
    return lambda rng, count: np.full(count, float(value))


def sometimes(share, value, otherwise):
    return lambda rng, count: np.where(rng.random(count) < share, float(value), otherwise)


def sell(orders, seed=1, steps=40, each=5, extra=(), bandit=None):
    """Every arm has the same clicks and conversions, and the true worth is its mean order."""
    rng = np.random.default_rng(seed)
    bandit = bandit or Bandit.from_spec({"arms": list(orders), "goal": "value", "value": 0}, seed)
    for step in range(steps):
        sales = [(arm, None, value) for arm, draw in orders.items() for value in draw(rng, each)]
        sales += [(arm, None, value) for at, arm, value in extra if at == step]
        counts = [(arm, None, 100 * each, 10 * each) for arm in orders]
        bandit.update(T0 + bandit.diagnostics().steps * HOUR, counts, conversions=sales)
    return bandit


def mean_orders(bandits):
    found = [{arm: 100 * own.estimate for arm, own in each.worth().items()} for each in bandits]
    return {arm: np.mean([each[arm] for each in found]) for arm in found[0]}


@pytest.mark.parametrize(("goal", "best"), [("clicks", "c"), ("conversions", "a"), ("value", "b")])
def test_one_update_is_enough(goal, best):
    bandit = Bandit.from_spec({"arms": ["a", "b", "c"], "goal": goal}, seed=1)
    counts = [("a", None, 10**5, 5000), ("b", None, 10**5, 5000), ("c", None, 10**5, 6000)]
    bandit.update(T0, counts, conversions=[("a", None, 5)] * 150 + [("b", None, 100)] * 50)
    assert bandit.allocation()[best] > 0.9
    assert bandit.probability_best()[best] > 0.9
    assert [bandit.choose() for _ in range(20)].count(best) >= 18
    truth = {"clicks": 0.06, "conversions": 0.0015, "value": 0.1}[goal]
    assert bandit.worth()[best].estimate == pytest.approx(truth, rel=0.1)


def test_a_click_without_a_value_counts_as_its_arms():
    arms = [{"id": "a", "value": 4}, "b", "c"]
    bandit = Bandit.from_spec({"arms": arms, "goal": "value"}, seed=1)
    clicks = [("a", None, None), ("a", None, 0), ("b", None, 0.5), ("b", None, 2.5)] * 500
    bandit.update(
        T0, [(k, None, 10_000, 1000) for k in "abc"], click_values=clicks + [("c", None, 0)] * 1000
    )
    found = [worth.estimate for worth in bandit.worth().values()]
    assert found == pytest.approx([0.2, 0.15, 0], abs=0.01)


@pytest.mark.parametrize("bad", [-1, math.inf, math.nan, "3", True])
def test_a_bad_value_changes_nothing(bad):
    bandit = Bandit.from_spec({"arms": ["a"], "goal": "value"})
    with pytest.raises(ValueError, match="`value` must be a number from 0"):
        bandit.update(T0, [("a", None, 10, 1)], conversions=[("a", None, 2), ("a", None, bad)])
    assert bandit.diagnostics().steps == 0


def captures(at):
    orders, extra = {"better": scaled(1.6), "lucky": usual}, [(at, "lucky", 50_000)]
    bandits = (sell(orders, seed, steps=30, each=3, extra=extra) for seed in range(8))
    return sum(bandit.allocation()["lucky"] > 0.5 for bandit in bandits)


@pytest.mark.parametrize("at", [0, 10, 29])
def test_one_order_of_a_thousand_times_the_usual_does_not_capture_the_campaign(at):
    assert captures(at) == 0


def test_nor_does_it_as_the_very_first_order():
    first = sell({"better": lambda *_: [], "lucky": constant(50_000)}, steps=1, each=1)
    bandit = sell({"better": scaled(2.5), "lucky": usual}, steps=25, each=1, bandit=first)
    assert bandit.allocation()["better"] > 0.9
    assert mean_orders([bandit]) == pytest.approx({"better": 125, "lucky": 50}, rel=0.5)


def test_a_model_that_believes_every_order_is_caught(monkeypatch):
    monkeypatch.setattr(tails, "_LONE_LEAD", math.inf)
    monkeypatch.setattr(tails, "_CLEAR_GAP", 0.0)
    monkeypatch.setattr(tails, "_EXCESS_GAP", 100.0)
    assert captures(29) >= 4


@pytest.mark.parametrize("each", [2, 600])
@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(scaled(2), id="larger"),
        pytest.param(scaled(1000), id="far larger"),
        pytest.param(scaled(0.001), id="far smaller"),
        pytest.param(constant(70), id="fixed price"),
        pytest.param(sometimes(0.05, 3000, 10), id="rare large orders"),
        pytest.param(sometimes(0.8, 0, 100), id="mostly zero"),
    ],
)
def test_an_arm_is_worth_the_plain_mean_of_its_orders(draw, each):
    rng = np.random.default_rng(1)
    sold = {"usual": usual(rng, 600), "other": draw(rng, 600)}
    batches = {arm: iter(own.reshape(-1, each)) for arm, own in sold.items()}
    orders = {arm: lambda *_, own=own: next(own) for arm, own in batches.items()}
    found = mean_orders([sell(orders, steps=600 // each, each=each)])
    assert found == pytest.approx({arm: own.mean() for arm, own in sold.items()}, rel=0.2)


def test_a_first_test_order_of_a_cent_does_no_harm():
    tested = [sell({"a": constant(0.01), "b": lambda *_: []}, steps=1, each=1) for _ in range(4)]
    orders = {"a": scaled(10), "b": scaled(20)}
    found = mean_orders(sell(orders, n, each=3, bandit=own) for n, own in enumerate(tested))
    assert found == pytest.approx({"a": 500, "b": 1000}, rel=0.25)


@pytest.mark.parametrize("factor", [0.2, 5])
def test_it_follows_a_change_of_price(factor):
    before = [sell({"a": usual, "b": usual}, seed, steps=60) for seed in range(4)]
    orders = {"a": usual, "b": scaled(factor)}
    found = mean_orders(sell(orders, 9 + n, steps=30, bandit=own) for n, own in enumerate(before))
    assert found == pytest.approx({"a": 50, "b": 50 * factor}, rel=0.25)


def coverage():
    """Of the 90% intervals, on worlds with no delay."""
    held = []
    for seed in range(40):
        rng, arms = np.random.default_rng(seed), list("abcd")
        ctrs, rates, orders = np.exp(rng.normal([[-3], [-2.5], [3]], 0.35, (3, 4)))
        bandit = Bandit.from_spec({"arms": arms, "goal": "value", "value": 0}, seed)
        for step in range(8):
            clicks = rng.binomial(2000, ctrs)
            buyers = np.repeat(range(4), rng.binomial(clicks, rates))
            sales = [(arms[k], None, orders[k] * rng.lognormal(-0.5, 1)) for k in buyers]
            counts = [(arm, None, 2000, own) for arm, own in zip(arms, clicks, strict=True)]
            bandit.update(T0 + step * HOUR, counts, conversions=sales)
        _, low, high = np.array(list(bandit.worth().values())).T
        held.append((low < ctrs * rates * orders) & (ctrs * rates * orders < high))
    return np.mean(held)


def test_the_intervals_are_calibrated(monkeypatch):
    assert 0.86 <= coverage() <= 0.98
    monkeypatch.setattr(tails.Tails, "draw", lambda self, *_: np.ones((len(self.sums), 1)))
    assert coverage() < 0.5


def test_the_most_extreme_values_leave_it_working():
    extremes = [(step, "a", 1e-320 if step < 8 else 1e15) for step in range(12)]
    bandit = sell({"a": lambda *_: [], "b": usual}, steps=12, extra=extremes)
    assert np.isfinite(list(bandit.worth().values())).all()
    assert bandit.allocation()["a"] > 0.9
