"""Algorithm 2 against a filter on a grid, and what both of the paper's models share."""

import numpy as np
import pytest
from scipy import stats

from smcbandit import Bandit
from smcbandit.bandit.particles.dynamic import DynamicFilter
from tests.support.worlds import HOUR_MS, all_draws

pytestmark = pytest.mark.slow


def tracking_errors(drift, impressions):
    """The worst errors along 150 steps of one arm: in the mean, in sds, and in the sd."""
    spec = {"model": "dynamic", "arms": ["a"], "link": "probit", "drift": drift, "particles": 5000}
    bandit = Bandit.from_spec(
        spec | {"hierarchical": False, "intercept_mean": 0, "coefficient_sd": 1}, 1
    )
    rng, grid = np.random.default_rng(2), np.linspace(-30, 30, 6001) * min(drift * 2.5, 1)
    belief, kernel = stats.norm.pdf(grid), stats.norm.pdf(grid, 0, drift)[2000:4001]
    worst = np.zeros(2)
    for hour in range(150):
        clicks = rng.binomial(impressions, 0.4 + 0.2 * np.sin(hour / 20))
        bandit.update(hour * HOUR_MS, [("a", None, impressions, clicks)])
        belief = np.convolve(belief, kernel, "same") if hour else belief
        belief *= stats.binom.pmf(clicks, impressions, stats.norm.cdf(grid))
        belief /= belief.sum()
        mean = belief @ grid
        sd = np.sqrt(belief @ (grid - mean) ** 2)
        draws = all_draws(bandit)[:, 1, 0]
        worst = np.maximum(worst, [abs(draws.mean() - mean) / sd, abs(draws.std() / sd - 1)])
    return worst


@pytest.mark.parametrize(("drift", "impressions"), [(1.0, 1), (0.05, 100)])
def test_matches_an_exact_filter(drift, impressions):
    assert max(tracking_errors(drift, impressions)) < 0.25


def test_the_wrong_drift_is_caught(monkeypatch):
    drift = DynamicFilter._drift
    monkeypatch.setattr(DynamicFilter, "_drift", lambda self, hours: drift(self, hours / 3))
    assert max(tracking_errors(0.05, 100)) > 0.25


@pytest.mark.parametrize(("threshold", "expected"), [(0.05, range(1, 5)), (1, range(99, 101))])
def test_the_ess_threshold_sets_how_often_it_resamples(threshold, expected):
    bandit = Bandit.from_spec({"model": "dynamic", "arms": ["a"], "ess_threshold": threshold}, 1)
    for hour in range(100):
        bandit.update(hour * HOUR_MS, [("a", None, 1, hour % 2)])
    assert bandit.diagnostics().resamples in expected


@pytest.fixture(params=["dynamic", "static"])
def make(request):
    return lambda **spec: Bandit.from_spec({"model": request.param, **spec}, seed=1)


@pytest.mark.parametrize("spread", [0.1, 0.8])
def test_a_new_arm_starts_from_the_learned_mean_and_spread(make, spread):
    logits = -2.5 + spread * stats.norm.ppf((np.arange(16) + 0.5) / 16)
    bandit = make(arms=list(range(16)))
    bandit.update(0, [(arm, None, 2e4, 2e4 / (1 + np.exp(-x))) for arm, x in enumerate(logits)])
    bandit.add_arm("new")
    draws = all_draws(bandit)
    newcomer = draws[:, 0, 0] + draws[:, -1, 0]
    assert newcomer.mean() == pytest.approx(-2.5, abs=spread / 3)
    assert newcomer.std() == pytest.approx(spread, rel=0.4)


def test_a_shared_feature_learned_on_one_arm_holds_for_the_other(make):
    bandit = make(arms=["a", "b"], features={"slot": [1, 2]}, shared_features=["slot"])
    top, side = {"slot": 1}, {"slot": 2}
    bandit.update(0, [("a", top, 1e5, 2000), ("a", side, 1e5, 1000), ("b", top, 1e5, 3000)])
    assert bandit.estimates(side)["b"].ctr == pytest.approx(0.015, rel=0.05)


def test_hard_constraints_hold_against_the_counts_and_as_arms_come_and_go(make):
    constraints = [{"arm": "b", "above": "c"}, {"feature": "age", "min": 0}]
    features = {"age": {"min": 20, "max": 60}}
    bandit = make(arms=["a", "b", "c"], features=features, constraints=constraints)
    bandit.remove_arm("a")
    bandit.add_arm("d")
    for hour in range(20):
        young, old = {"age": 25}, {"age": 55}
        counts = [
            ("b", young, 100, 2),
            ("c", young, 100, 3),
            ("d", young, 100, 3),
            ("d", old, 100, 1),
        ]
        bandit.update(hour * HOUR_MS, counts)
    draws = all_draws(bandit)
    assert (draws[:, 1, 0] >= draws[:, 2, 0]).all()
    assert (draws[:, :1, 1] + draws[:, 1:, 1] >= 0).all()
    assert len(np.unique(draws[:, 1, 0])) > 200


def test_enough_evidence_overrules_a_soft_constraint(make):
    bandit = make(arms=["a", "b"], constraints=[{"arm": "a", "above": "b", "softness": 0.1}])
    assert bandit.allocation()["a"] > 0.6
    bandit.update(0, [("a", None, 1e5, 1000), ("b", None, 1e5, 1400)])
    assert bandit.allocation()["b"] > 0.99


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"constraints": [{"min": -2}, {"arm": "a", "max": -3}]}, "cannot all hold"),
        ({"constraints": [{"arm": "a", "above": "bb"}]}, "did you mean 'b'"),
        ({"constraints": [{"feature": "device", "min": 0}]}, "needs a `level`"),
        ({"constraints": [{"arm": "a"}]}, "takes `min` or `max`"),
        ({"constraints": [{"arm": "a", "abov": "b"}]}, "did you mean 'constraints.above'"),
        ({"shared_features": ["devise"]}, "did you mean 'device'"),
        ({"prior": "catchy"}, "unknown class 'catchy'"),
        ({"prior": {"alpha": 1, "ctr": 0.1}}, "takes `alpha` and `beta`, or `ctr`"),
        ({"model": "adaptive", "link": "probit"}, "`link` is for model dynamic or static"),
    ],
)
def test_a_bad_spec_is_named(make, spec, message):
    with pytest.raises(ValueError, match=message):
        make(**{"arms": ["a", "b"], "features": {"device": ["phone"]}, "particles": 100} | spec)
