"""The filter against numerical integration, where no time passes and no clicks clump."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import log_expit

from smcbandit import Bandit
from smcbandit.bandit.adaptive.moments import match_moments
from tests.support import defects
from tests.support.exact import exact_logits

pytestmark = pytest.mark.slow

CASES = [  # the impressions and the clicks of two arms
    ((40, 60), (3, 12)),
    ((1000, 1000), (10, 30)),
    ((5000, 300), (50, 0)),
    ((9000, 9000), (90, 92)),
]


@pytest.fixture(autouse=True)
def binomial(monkeypatch):
    defects.no_dispersion(monkeypatch)


def errors(bandit, impressions, clicks):
    """The worst error in a mean, in standard deviations, and the worst relative error in those."""
    model, intercept = bandit.state.model, np.zeros(1, np.int64)
    noise = np.random.default_rng(0).standard_normal((model.noise_size(intercept), 40_000))
    shared, a, b = model.draw(intercept, noise, uniform=0.5)[:, :, 0].T
    logits = np.array([shared + a, shared + b, a - b])
    means, sds = exact_logits(impressions, clicks, model.arm_spread)
    return np.abs((logits.mean(axis=1) - means) / sds).max(), np.abs(
        logits.std(axis=1) / sds - 1
    ).max()


def agree(*found):
    return all(mean_error < 0.15 and sd_error < 0.125 for mean_error, sd_error in found)


def in_batches(impressions, clicks, batches, particles=64):
    bandit = Bandit.from_spec({"arms": ["a", "b"], "particles": particles}, seed=1)
    counts = zip("ab", impressions, clicks, strict=True)
    batch = [(arm, None, shown / batches, clicked / batches) for arm, shown, clicked in counts]
    for _ in range(batches):
        bandit.update(0, batch)
    return bandit


def one_at_a_time(seed):
    """The errors at three points along 6,000 impressions at 0.1% CTR."""
    rng = np.random.default_rng(seed)
    bandit = Bandit.from_spec({"arms": ["a", "b"]}, seed=seed)
    impressions, clicks, found = [0, 0], [0, 0], []
    for shown in range(1, 6001):
        arm, clicked = int(rng.integers(2)), int(rng.random() < 0.001)
        bandit.update(0, [("ab"[arm], None, 1, clicked)])
        impressions[arm] += 1
        clicks[arm] += clicked
        if shown % 2000 == 0:
            found.append(errors(bandit, impressions, clicks))
    return found


@pytest.mark.parametrize(("impressions", "clicks"), CASES)
@pytest.mark.parametrize("batches", [1, 20])
def test_agrees_with_the_exact_posterior(impressions, clicks, batches):
    assert agree(errors(in_batches(impressions, clicks, batches), impressions, clicks))


@pytest.mark.parametrize("plant", [defects.weights_ignored, defects.counts_scaled_by(1.5)])
def test_the_comparison_catches_a_defect(plant, monkeypatch):
    plant(monkeypatch)
    case = (1000, 1000), (10, 30)
    assert not agree(errors(in_batches(*case, batches=1), *case))


@pytest.mark.parametrize("seed", range(4))
def test_agrees_one_impression_at_a_time_at_a_rare_click_rate(seed):
    assert agree(*one_at_a_time(seed))


def test_matching_moments_without_pooling_is_caught(monkeypatch):
    defects.no_pooling(monkeypatch)
    assert not agree(*one_at_a_time(0), *one_at_a_time(1))


def after_many_moves(impressions, clicks):
    bandit = in_batches(impressions, clicks, batches=1, particles=1024)
    bandit.state.model.filter._resample(bandit.state.model.filter.weights, np.arange(1024))
    bandit.state.model.filter.log_weights[:] = 0.0
    for _ in range(30):
        bandit.state.model.filter._move_spreads()
    return bandit


def test_moving_the_spreads_leaves_the_posterior_as_it_was():
    case = (1000, 1000), (10, 30)
    bandit = after_many_moves(*case)
    assert agree(errors(bandit, *case))
    assert spread_follows_gap(bandit) > 0.8


def test_a_move_that_keeps_the_old_prior_factor_is_caught(monkeypatch):
    defects.prior_not_swapped(monkeypatch)
    assert spread_follows_gap(after_many_moves((1000, 1000), (10, 30))) < 0.8


def spread_follows_gap(bandit):
    """Given the counts, the wider a particle's spread, the less it shrinks the arms together."""
    state = bandit.state.model.filter.gaussians
    means = state.offset + np.einsum("pag,pg->pa", state.loading, state.shared_mean)
    return stats.spearmanr(
        bandit.state.model.filter.hyper.arm_spread, means[:, 1] - means[:, 0]
    ).statistic


@pytest.mark.parametrize(
    ("mean", "variance", "exposure", "clicks"),
    [(-4, 4, 1, 0), (-4, 4, 1e6, 0), (-4, 4, 1e6, 1e6), (-7, 0.1, 3.5, 3), (3, 1, 5e4, 400)],
)
def test_moments_of_one_count_match_adaptive_quadrature(mean, variance, exposure, clicks):
    [new_mean], [new_variance], [log_likelihood] = match_moments(
        *(np.full(1, float(each)) for each in (mean, variance, exposure, clicks))
    )
    sd = np.sqrt(new_variance)

    def moment(power):
        def integrand(y):
            fit = clicks * log_expit(y) + (exposure - clicks) * log_expit(-y) - log_likelihood
            return (y - new_mean) ** power * np.exp(fit + stats.norm.logpdf(y, mean, variance**0.5))

        return integrate.quad(integrand, new_mean - 12 * sd, new_mean + 12 * sd)[0]

    assert moment(0) == pytest.approx(1, abs=0.01)
    assert moment(1) == pytest.approx(0, abs=0.03 * sd)
    assert moment(2) == pytest.approx(new_variance, rel=0.05)
