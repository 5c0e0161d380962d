import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit

from smcbandit import Bandit

FEATURES = {"device": ["phone", "desktop"], "age": "numeric"}


def two_arms(**spec):
    return Bandit.from_spec({"arms": ["a", "b"], **spec}, seed=1)


def test_a_new_bandit_splits_evenly():
    allocation = Bandit.from_spec({"arms": ["a", "b", 3], "features": FEATURES}).allocation()
    assert allocation == pytest.approx({"a": 1 / 3, "b": 1 / 3, "3": 1 / 3})


def test_a_bandit_without_arms_allocates_nothing_and_can_gain_some():
    bandit = Bandit.from_spec({})
    bandit.update(0, [])
    bandit.update(10**10, [])
    assert bandit.allocation() == bandit.estimates() == {}
    bandit.add_arm("a")
    assert bandit.allocation() == {"a": 1.0}


@pytest.mark.parametrize(("spec", "floor"), [({}, 0.005), ({"floor": 0.2}, 0.2), ({"floor": 0}, 0)])
def test_a_hopeless_arm_gets_exactly_its_floor(spec, floor):
    bandit = two_arms(**spec)
    bandit.update(0, [("a", None, 1e5, 5000), ("b", None, 1e5, 1000)])
    assert bandit.allocation() == pytest.approx({"a": 1 - floor, "b": floor})


@pytest.mark.parametrize("device", [["phone", "desktop"], "categorical"])
def test_a_categorical_context_changes_the_winner(device):
    bandit = two_arms(features={"device": device})
    phone, desktop = {"device": "phone"}, {"device": "desktop"}
    counts = [("a", phone, 9000, 270), ("b", phone, 9000, 90)]
    bandit.update(0, [*counts, ("a", desktop, 3000, 30), ("b", desktop, 3000, 90)])

    assert bandit.allocation(phone)["a"] > 0.95
    assert bandit.allocation(desktop)["b"] > 0.95
    assert bandit.allocation()["a"] == pytest.approx(0.75, abs=0.02)
    assert bandit.allocation({"device": "watch"}) == bandit.allocation({"colour": "red"})


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (40, 12), (2e6, 1e-2), (0, 1e-7)])
def test_a_numeric_context_changes_the_winner_in_any_unit(centre, unit):
    rng, bandit = np.random.default_rng(1), two_arms(features={"age": "numeric"})
    for step in range(10):
        counts = [
            (arm, {"age": centre + unit * z}, 100, rng.binomial(100, expit(-3.5 + slope * z)))
            for z in rng.standard_normal(30)
            for arm, slope in (("a", 0.4), ("b", -0.4))
        ]
        bandit.update(step * 60_000, counts)
    assert bandit.allocation({"age": centre + unit})["a"] > 0.95
    assert bandit.allocation({"age": centre - unit})["b"] > 0.95


def test_numeric_values_share_a_bounded_grid_that_outliers_do_not_move():
    rng, bandit = np.random.default_rng(1), two_arms(features={"price": "numeric"})
    prices = [1e30, *rng.normal(50, 10, 300)]
    bandit.update(0, [("a", {"price": price}, 1, 0) for price in prices])

    def segments(values):
        return {bandit.state.encoder.segment({"price": value}) for value in values}

    wild = segments(50 + 10 * rng.standard_cauchy(20_000))
    assert len(wild) <= 65
    assert len(segments(rng.normal(50, 10, 1000))) >= 12
    bandit.update(1, [("a", {"price": price * 1000}, 1, 0) for price in prices[1:]])
    assert segments(dict(segment)["price"] for segment in wild) == wild


def test_arms_come_and_go_without_disturbing_the_others():
    bandit = Bandit.from_spec({"arms": ["a", "b", "c"]}, seed=1)
    bandit.update(0, [("a", None, 2e4, 800), ("b", None, 2e4, 200), ("c", None, 2e4, 400)])
    bandit.remove_arm("a")
    bandit.add_arm("d")
    bandit.update(1000, [("c", None, 100, 2)])

    assert bandit.estimates()["b"].ctr == pytest.approx(0.01, rel=0.1)
    assert bandit.estimates()["c"].ctr == pytest.approx(0.02, rel=0.1)
    assert 0.25 < bandit.allocation()["d"] < 0.9
    bandit.update(2000, [("d", None, 2e4, 1000)])
    assert bandit.allocation()["d"] > 0.98


def test_clicks_that_answer_earlier_impressions_are_not_clipped():
    together, apart = two_arms(), two_arms()
    together.update(0, [("a", None, 1000.5, 20), ("b", None, 1000, 10)])
    apart.update(0, [("a", None, 1000, 0), ("b", None, 1000, 10)])
    apart.update(5000, [("a", None, 0.5, 20)])
    assert apart.estimates()["a"].ctr == pytest.approx(together.estimates()["a"].ctr, rel=0.02)


@pytest.mark.parametrize(
    "counts", [(1e6, 0), (1e6, 1e6), (0, 50), (1e12, 1e10), (1e-9, 0), (1, 1000), (1000, 900)]
)
def test_extreme_counts_give_valid_probabilities(counts):
    bandit = two_arms(features=FEATURES)
    for hour in range(30):
        context = {"device": "phone", "age": hour % 3}
        bandit.update(hour * 3_600_000, [("a", context, *counts), ("b", context, 1000, 10)])
        assert sum(bandit.allocation().values()) == pytest.approx(1)
        assert all(0 <= low <= high <= 1 for _, low, high in bandit.estimates().values())
    assert 0.003 < bandit.estimates()["b"].ctr < 0.02


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (("z", None, 1, 0), "unknown arm 'z'"),
        (("a", None, -1, 0), "must be from 0"),
        (("a", None, 1, float("nan")), "must be from 0"),
        (("a", {"age": float("inf")}, 1, 0), "'age' takes a finite number"),
        (("a", {"age": "old"}, 1, 0), "'age' takes a finite number"),
        (("a", {"device": ["phone"]}, 1, 0), "'device' takes a string"),
    ],
)
def test_a_bad_count_is_named_and_changes_nothing(count, message):
    bandit = two_arms(features=FEATURES)
    with pytest.raises(ValueError, match=message):
        bandit.update(0, [("a", None, 1000, 500), count])
    assert bandit.estimates() == two_arms(features=FEATURES).estimates()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"arm": ["a"]}, "did you mean 'arms'"),
        ({"arms": [1, "1"]}, "arm '1' is listed 2 times"),
        ({"arms": list(range(30)), "floor": 0.05}, "30 arms cannot each have a floor of 0.05"),
        ({"features": {"age": "number"}}, "'number'.*numeric"),
        ({"features": {"age": {"min": 3, "max": 3}}}, "`min` below.*features.age"),
        ({"features": {"age": {"min": 3, "maximum": 9}}}, "did you mean 'features.age.max'"),
    ],
)
def test_a_bad_spec_is_named(spec, message):
    with pytest.raises(ValueError, match=message):
        Bandit.from_spec(spec)


def test_asking_for_allocations_changes_nothing():
    asked, left_alone = two_arms(), two_arms()
    for hour in range(10):
        for bandit in (asked, left_alone):
            bandit.update(hour * 3_600_000, [("a", None, 1000, 20), ("b", None, 1000, 21)])
        assert asked.allocation() == asked.allocation()
    assert asked.allocation() == left_alone.allocation()


def test_reading_messages_does_not_load_the_model():
    code = "import sys, smcbandit.wire.codec; print({'numba', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
