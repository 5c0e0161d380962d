import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smcbandit import Bandit
from smcbandit.serving.bounds import bounded


def best_first(arms):
    return [float(arm == min(arms)) for arm in arms]


def test_a_floor_is_exact():
    assert bounded(best_first, [0.05] * 5, [1.0] * 5) == pytest.approx([0.8] + [0.05] * 4)


def test_what_a_cap_takes_goes_to_the_next_best_arm():
    assert bounded(best_first, [0.1] * 4, [0.5, 0.25, 1, 1]) == pytest.approx(
        [0.5, 0.25, 0.15, 0.1]
    )


def test_caps_that_cannot_cover_the_traffic_are_passed_evenly():
    assert bounded(best_first, [0, 0], [0.1, 0.3]) == pytest.approx([0.4, 0.6])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.floats(0, 1)] * 3), min_size=1, max_size=8))
def test_any_possible_floors_and_caps_hold(arms):
    floor, share, weight = np.array(arms).T
    floors = floor / max(floor.sum(), 1)
    caps = np.minimum(np.maximum(floors, share) + max(1 - share.sum(), 0), 1)

    def wins(among):
        return (weight[among] + 1e-9) / (weight[among] + 1e-9).sum()

    shares = np.array(bounded(wins, floors.tolist(), caps.tolist()))
    assert shares.sum() == pytest.approx(1)
    assert all(shares >= floors - 1e-12)
    assert all(shares <= caps + 1e-12)


def trained(model="adaptive", **spec):
    """Its arms' CTRs fall from a's 5% to e's 1%."""
    listed = {arm["id"]: arm for arm in spec.pop("arms", [])}
    arms = [listed.get(name, name) for name in "abcde"]
    bandit = Bandit.from_spec({"arms": arms, "model": model, **spec}, seed=1)
    rates = dict(zip("abcde", [0.05, 0.04, 0.03, 0.02, 0.01], strict=True))
    bandit.update(0, [(arm, None, 1e5, 1e5 * rates[arm]) for arm in bandit.arms])
    return bandit


@pytest.mark.parametrize("model", ["adaptive", "beta"])
@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"floor": 0.05}, {"a": 0.8, "b": 0.05, "c": 0.05, "d": 0.05, "e": 0.05}),
        ({"floor": 0.05, "cap": 0.4}, {"a": 0.4, "b": 0.4, "c": 0.1, "d": 0.05, "e": 0.05}),
        (
            {"floor": 0, "arms": [{"id": "a", "state": "paused"}, {"id": "e", "floor": 0.3}]},
            {"b": 0.7, "c": 0, "d": 0, "e": 0.3},
        ),
        (
            {
                "floor": 0.1,
                "arms": [{"id": "d", "state": "pinned"}, {"id": "a", "state": "retired"}],
            },
            {"b": 0, "c": 0, "d": 1, "e": 0},
        ),
        (
            {"floor": 0, "arms": [{"id": "d", "value": 2.8}]},
            {"a": 0, "b": 0, "c": 0, "d": 1, "e": 0},
        ),
        (
            {"floor": 0, "arms": [{"id": "d", "value": 2.2}]},
            {"a": 1, "b": 0, "c": 0, "d": 0, "e": 0},
        ),
        ({"arms": [{"id": "e", "floor": 1}]}, {"a": 0, "b": 0, "c": 0, "d": 0, "e": 1}),
    ],
)
def test_a_bandit_keeps_its_arms_terms(model, spec, expected):
    bandit = trained(model, **spec)
    assert bandit.allocation() == pytest.approx(expected, abs=1e-12)
    chosen = [bandit.choose() for _ in range(400)]
    assert {arm: chosen.count(arm) / 400 for arm in expected} == pytest.approx(expected, abs=0.08)


def test_values_weigh_rates_and_not_odds():
    bandit = Bandit.from_spec({"arms": ["a", {"id": "b", "value": 2.2}]}, seed=1)
    bandit.update(0, [("a", None, 1e5, 60_000), ("b", None, 1e5, 30_000)])
    assert bandit.allocation()["b"] > 0.99
    assert bandit.probability_best()["b"] > 0.99


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"arms": list(range(30)), "floor": 0.05}, "30 arms cannot each have a floor of 0.05"),
        (
            {"arms": [{"id": "a", "floor": 0.7}, {"id": "b", "floor": 0.4}]},
            "'a', 'b' add up to 1.1",
        ),
        ({"arms": ["a", "b", "c"], "cap": 0.3}, "caps of arms 'a', 'b', 'c' add up to 0.9"),
        ({"arms": [{"id": "a", "cap": 0.1}], "floor": 0.2}, "'a' has a floor of 0.2 above its cap"),
        ({"arms": [{"id": n, "state": "pinned"} for n in "ab"]}, "'a', 'b' are pinned"),
        ({"start": "2027-01-02T00:00:00Z", "end": "2027-01-01T00:00:00Z"}, "`end` must be after"),
        ({"end": "2027-01-01T00:00:00"}, "`end` must be a time with its zone"),
        ({"arms": [{"id": "a", "cap": 0}, "b"]}, "a cap of 0: pause it"),
        ({"features": {"holdout": 0.1}}, r"put `holdout` above \[features]"),
        ({"timezone": "Europe/Berln"}, "did you mean 'Europe/Berlin'"),
        ({"timezone": "../../etc/passwd"}, "unknown timezone"),
    ],
)
def test_impossible_terms_are_refused_by_name(spec, message):
    with pytest.raises(ValueError, match=message):
        Bandit.from_spec(spec)
