"""Algorithm 1 against posteriors that are worked out by brute force."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from smcbandit import Bandit
from smcbandit.bandit.particles import history, mcmc
from smcbandit.bandit.particles.evidence import Evidence
from smcbandit.bandit.particles.filter import ParticleFilter
from smcbandit.bandit.particles.static import StaticFilter
from smcbandit.bandit.spreads import LogNormal
from tests.model.test_exact_posterior import CASES, agree
from tests.support.exact import exact_logits
from tests.support.worlds import all_draws

pytestmark = pytest.mark.slow


def static(**spec):
    return Bandit.from_spec({"model": "static", "arms": ["a", "b"], "particles": 4000, **spec}, 1)


def errors(values, means, sds):
    return np.abs((values.mean(axis=1) - means) / sds).max(), np.abs(
        values.std(axis=1) / sds - 1
    ).max()


def hierarchical_errors(impressions, clicks, batches=1, extra_sweeps=0):
    bandit = static()
    for _ in range(batches):
        counts = zip("ab", impressions, clicks, strict=True)
        bandit.update(0, [(arm, None, n / batches, k / batches) for arm, n, k in counts])
    seen = bandit.state.model.history
    for _ in range(extra_sweeps):
        bandit.state.model.rejuvenate(Evidence(seen.arms, seen.rows, seen.outcomes()))
    shared, a, b = all_draws(bandit)[:, :, 0].T
    exact = exact_logits(impressions, clicks, LogNormal(0.25, 0.7))
    return errors(np.array([shared + a, shared + b, a - b]), *exact)


@pytest.mark.parametrize(("impressions", "clicks"), CASES)
@pytest.mark.parametrize("batches", [1, 200])
def test_matches_the_exact_hierarchical_posterior(impressions, clicks, batches):
    assert agree(hierarchical_errors(impressions, clicks, batches))


@pytest.mark.parametrize(("impressions", "clicks"), CASES[:3])
def test_repeating_the_move_leaves_the_posterior_as_it_was(impressions, clicks):
    assert agree(hierarchical_errors(impressions, clicks, extra_sweeps=20))


def test_a_move_that_forgets_the_prior_is_caught(monkeypatch):
    attempt = mcmc.Chains._try
    monkeypatch.setattr(
        mcmc.Chains, "_try", lambda self, trial, ratio: attempt(self, trial, 0 * ratio)
    )
    assert not agree(hierarchical_errors(*CASES[2], extra_sweeps=20))


def test_a_large_batch_without_tempering_and_moves_is_caught(monkeypatch):
    temper = ParticleFilter.temper
    monkeypatch.setattr(ParticleFilter, "temper", lambda *given: temper(*given[:3], at_once=True))
    monkeypatch.setattr(StaticFilter, "rejuvenate", lambda *_: None)
    assert not agree(hierarchical_errors((1e6, 1e6), (10_000, 10_100)))


def step(breach):
    return (breach <= 0).astype(float)


def soft(breach):
    return np.exp(-0.5 * (np.maximum(breach, 0) / 0.1) ** 2)


CONSTRAINTS = {
    "none": ([], lambda a, b, slope: 1.0),
    "sign": ([{"feature": "x", "max": 0}], lambda a, b, slope: step(slope)),
    "range": ([{"arm": "b", "min": 0.5, "max": 1}], lambda a, b, slope: step(abs(b - 0.75) - 0.25)),
    "order": ([{"arm": "a", "above": "b"}], lambda a, b, slope: step(b - a)),
    "soft order": ([{"arm": "a", "above": "b", "softness": 0.1}], lambda a, b, slope: soft(b - a)),
    "soft sign": ([{"feature": "x", "max": 0, "softness": 0.1}], lambda a, b, slope: soft(slope)),
}


def regression_errors(link, constraints, factor):
    """Two intercepts and a shared slope, each N(0, 1), against a grid in three dimensions."""
    bandit = static(
        link=link,
        features={"x": {"min": -2, "max": 2}},
        shared_features=["x"],
        hierarchical=False,
        intercept_mean=0,
        coefficient_sd=1,
        constraints=constraints,
    )
    cells = [("a", -1, 20, 4), ("a", 1, 20, 8), ("b", 0, 15, 7), ("b", 1, 10, 7)]
    for arm, x, impressions, clicks in cells:
        bandit.update(0, [(arm, {"x": x}, impressions, clicks)])

    axis = np.arange(-2.99, 3, 0.02)
    a, b, slope = grid = np.meshgrid(axis, axis + 1e-9, axis[75:225], sparse=True)
    weights = np.exp(-0.5 * (a**2 + b**2 + slope**2)) * factor(a, b, slope)
    rate = expit if link == "logit" else stats.norm.cdf
    for arm, x, impressions, clicks in cells:
        weights *= stats.binom.pmf(clicks, impressions, rate({"a": a, "b": b}[arm] + slope * x))
    weights /= weights.sum()
    means = np.array([(weights * value).sum() for value in grid])
    sds = np.sqrt([(weights * value**2).sum() for value in grid] - means**2)
    draws = all_draws(bandit)
    return errors(np.array([draws[:, 1, 0], draws[:, 2, 0], draws[:, 0, 1]]), means, sds)


@pytest.mark.parametrize("name", CONSTRAINTS)
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_matches_an_exact_regression_under_constraints(link, name):
    assert agree(regression_errors(link, *CONSTRAINTS[name]))


@pytest.mark.parametrize("name", ["sign", "soft order"])
def test_a_move_that_ignores_the_constraints_is_caught(name, monkeypatch):
    monkeypatch.setattr(mcmc, "log_factor", lambda _, cloud: np.zeros(len(cloud.shared)))
    assert not agree(regression_errors("logit", *CONSTRAINTS[name]))


def test_history_does_not_grow_with_traffic_in_categorical_contexts():
    bandit = static(features={"device": [0, 1, 2]}, particles=100)
    for step in range(300):
        bandit.update(step, [("ab"[step % 2], {"device": step % 3}, 100, 2)])
    assert len(bandit.state.model.history.arms) == 6


def test_past_the_limit_a_context_joins_its_nearest_and_no_count_is_lost(monkeypatch):
    monkeypatch.setattr(history, "MAX_CELLS", 5)
    bandit = static(features={"x": {"min": -2, "max": 2}}, particles=100)
    bandit.update(0, [("a", {"x": x}, 10, 1) for x in (-2, -1, 0, 1, 2, 1.25, 3)])
    bandit.update(0, [("b", {"x": x}, 10, 1) for x in (0, 1)])
    assert bandit.state.model.history.counts[:, 0].tolist() == [10, 10, 10, 20, 20, 20]
