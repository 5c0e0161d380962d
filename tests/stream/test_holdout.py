"""The lift's interval is looked at hundreds of times in each run."""

import numpy as np
import pytest
from scipy.stats import binomtest

from smcbandit.stream.campaigns import lift as holdout
from smcbandit.stream.campaigns.lift import Comparison, Part


def serve(comparison, rng, rate, lift, values=(1.0,), dispersion=1):
    """1,000 impressions, of which the holdout is a tenth. A visitor's clicks come together."""
    held_out, each, visitors = int(rng.binomial(1000, 0.1)), (dispersion + 1) / 2, []
    for in_holdout, shown in ((True, held_out), (False, 1000 - held_out)):
        comparison.group(in_holdout).impressions += shown
        visitors += [in_holdout] * rng.binomial(
            shown, rate * (1 if in_holdout else 1 + lift) / each
        )
    for in_holdout in rng.permutation(visitors).tolist():
        for _ in range(rng.geometric(1 / each)):
            comparison.add_click(values[rng.integers(len(values))], Part(in_holdout))


def ever_misses(seed, lift, looks=150, **clicks):
    """The CTR swings threefold."""
    rng, comparison = np.random.default_rng(seed), Comparison()
    for look in range(looks):
        serve(comparison, rng, 0.01 * (2 + np.sin(look / 10)), lift, **clicks)
        found = comparison.lift(holdout_share=0.1)
        if not found.low <= lift <= (np.inf if found.high is None else found.high):
            return True
    return False


def miss_rate(runs, **world):
    return np.mean([ever_misses(seed, **world) for seed in range(runs)])


@pytest.mark.parametrize(
    ("runs", "world"),
    [
        (200, {"lift": 0}),
        (100, {"lift": 0.3}),
        (100, {"lift": 0, "values": (1.0, 1.0, 8.0)}),
        (100, {"lift": 0, "dispersion": 3}),
        (200, {"lift": 0, "dispersion": 5}),
    ],
)
@pytest.mark.slow
def test_the_interval_holds_at_every_look_in_nineteen_runs_of_twenty(runs, world):
    assert miss_rate(runs, **world) <= 0.05


def test_an_interval_made_for_one_look_is_caught(monkeypatch):
    def one_look(heads, tails, _):
        interval = binomtest(int(heads), int(heads + tails)).proportion_ci(method="wilson")
        return tuple(edge / max(1 - edge, 1e-12) for edge in interval)

    monkeypatch.setattr(holdout, "odds_interval", one_look)
    monkeypatch.setattr(holdout, "_clump", lambda _, click: click)
    assert miss_rate(30, lift=0, looks=80) > 0.15


def test_an_interval_that_takes_clicks_to_be_independent_is_caught(monkeypatch):
    monkeypatch.setattr(holdout, "_clump", lambda _, click: click)
    assert miss_rate(20, lift=0, looks=80, dispersion=5) > 0.3


def test_a_real_lift_is_shown_and_the_interval_is_not_needlessly_wide():
    rng, comparison = np.random.default_rng(1), Comparison()
    for _ in range(1000):
        serve(comparison, rng, 0.01, lift=0.2)
    found = comparison.lift(holdout_share=0.1)
    standard_error = np.hypot(1000**-0.5, 10_800**-0.5)
    assert found.estimate == pytest.approx(0.2, abs=3 * standard_error)
    assert 1.96 < np.log((1 + found.high) / (1 + found.low)) / 2 / standard_error < 3.8
    assert found.low > 0


def test_with_no_clicks_it_says_nothing():
    found = Comparison(holdout.Group(90), holdout.Group(10)).lift(holdout_share=0.1)
    assert (found.estimate, found.low, found.high) == (None, -1, None)


def test_a_value_too_small_to_square_counts_for_nothing():
    comparison = Comparison(holdout.Group(90), holdout.Group(10))
    comparison.shadow.add_impressions(100, 1.0)
    comparison.add(1e-200, Part(in_holdout=True, weight=1.0))
    assert (comparison.lift(0.1).estimate, comparison.shadow.describe().gain) == (None, None)


def alarms_on_orders(most_a_click, log_sd):
    """Of 150 campaigns with no lift, each looked at 20 times. A click's orders come far apart."""
    alarms = 0
    for seed in range(150):
        rng, comparison = (
            np.random.default_rng(seed),
            Comparison(holdout.Group(9000), holdout.Group(1000)),
        )
        in_holdout, lifts = (rng.random(1200 // most_a_click) < 0.1).tolist(), []
        for ordinal in range(1, most_a_click + 1):
            for group, value in zip(
                in_holdout, rng.lognormal(3, log_sd, len(in_holdout)), strict=True
            ):
                comparison.add(value, Part(group), ordinal)
                lifts += [comparison.lift(0.1)] if rng.random() < 1 / 60 else []
        alarms += any(each.low > 0 or (each.high or 0) < 0 for each in lifts)
    return alarms


@pytest.mark.parametrize(("most_a_click", "log_sd"), [(1, 2.0), (12, 0.0)])
def test_heavy_tails_and_repeat_buyers_keep_the_false_alarm_rate(most_a_click, log_sd, monkeypatch):
    assert alarms_on_orders(most_a_click, log_sd) <= 0.05 * 150
    monkeypatch.setattr(holdout, "_clump", lambda *_: 20.0)  # each is one usual order
    assert alarms_on_orders(most_a_click, log_sd) > 0.2 * 150
