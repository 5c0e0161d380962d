"""Clicks that come in clumps, and a bot's burst."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logit

from smcbandit import Bandit
from smcbandit.bandit.adaptive.clumps import match_clumped
from tests.support import defects
from tests.support.worlds import HOUR_MS, MINUTE_MS, clumped

pytestmark = pytest.mark.slow

ARMS = list("abcd")


def after_clumps(seed, dispersion, step_ms=10 * MINUTE_MS, hours=10):
    rng, bandit = np.random.default_rng([seed, dispersion]), Bandit.from_spec({"arms": ARMS}, seed)
    rates = 0.012 * np.exp(rng.normal(0, 0.25, len(ARMS)))
    for ts_ms in range(0, hours * HOUR_MS, step_ms):
        shown = rng.multinomial(18_000 * step_ms // HOUR_MS, list(bandit.allocation().values()))
        clicks = clumped(rng, shown, rates, dispersion)
        bandit.update(ts_ms, zip(ARMS, [None] * len(ARMS), shown, clicks, strict=True))
    return bandit, rates


def calibration(worlds, dispersion):
    """How often the 90% intervals hold, how sure it is of its favourite, how often that is the
    best, and the median of the dispersion learned."""
    found = []
    for bandit, rates in (after_clumps(seed, dispersion) for seed in range(worlds)):
        _, low, high = np.array(list(bandit.estimates().values())).T
        chances = np.array(list(bandit.probability_best().values()))
        is_right = chances.argmax() == rates.argmax()
        held = np.mean((low <= rates) & (rates <= high))
        found.append([held, chances.max(), is_right, bandit.diagnostics().dispersion])
    return *np.mean(found, axis=0)[:3], np.median(found, axis=0)[3]


@pytest.mark.parametrize("dispersion", [1, 3, 5])
def test_the_dispersion_is_learned_and_the_posterior_stays_calibrated(dispersion):
    coverage, claimed, right, learned = calibration(60, dispersion)
    assert learned == pytest.approx(dispersion, rel=0.25)
    assert 0.85 <= coverage <= 0.98
    assert claimed == pytest.approx(right, abs=0.15)  # it allows for change, and here there is none


@pytest.mark.parametrize(("shown", "clicks"), [(40, 0), (40, 39), (3000, 36), (10**7, 9 * 10**6)])
@pytest.mark.parametrize("rate", [0.01, 0.4, 0.9])
def test_a_particle_is_weighed_by_a_beta_binomial(shown, clicks, rate):
    dispersions = np.array([1.01, 2.0, 13.0])
    known = np.full(3, logit(rate)), np.full(3, 1e-18)
    found = match_clumped(*known, float(shown), float(clicks), dispersions)[2]
    strengths = (shown - dispersions) / (dispersions - 1)
    exact = stats.betabinom.logpmf(clicks, shown, rate * strengths, (1 - rate) * strengths)
    assert found - found[0] == pytest.approx(exact - exact[0], abs=1e-3, rel=1e-5)


def test_a_model_that_takes_clicks_to_be_binomial_is_caught(monkeypatch):
    defects.no_dispersion(monkeypatch)
    assert calibration(30, dispersion=5)[0] < 0.85


@pytest.mark.parametrize(("step_ms", "hours"), [(20_000, 4), (HOUR_MS, 48)])
def test_the_dispersion_does_not_depend_on_the_length_of_a_step(step_ms, hours):
    bandits = [after_clumps(seed, 3, step_ms, hours)[0] for seed in range(5)]
    assert np.median([own.diagnostics().dispersion for own in bandits]) == pytest.approx(3, rel=0.3)


class TwoArms:
    """After two hours in which `a` has a CTR of 3%, and `b` of 2%."""

    def __init__(self, seed, per_second, follows):
        self.rng, self.per_second, self.follows = np.random.default_rng(seed), per_second, follows
        self.bandit = Bandit.from_spec(
            {"arms": ["a", "b"], "features": {"site": "categorical"}}, seed
        )
        self.now_ms, self.rates = 0, [0.03, 0.02]
        for _ in range(60):
            self.step(120, is_even=True)

    def step(self, seconds, bot=(0, 0), is_even=False):
        """Returns the share of `b`. `bot` is its impressions and clicks there."""
        shares = (
            list(self.bandit.allocation().values()) if self.follows and not is_even else [0.5] * 2
        )
        shown = self.rng.multinomial(self.per_second * seconds, shares)
        counts = zip(
            "ab", [{"site": "x"}] * 2, shown, self.rng.binomial(shown, self.rates), strict=True
        )
        self.now_ms += 1000 * seconds
        self.bandit.update(self.now_ms, [*counts, ("b", {"site": "x"}, *bot)])
        return self.bandit.allocation()["b"]


def most_share_after_a_burst(seconds, per_second, follows, impressions=120):
    world, steps = TwoArms(1, per_second, follows), max(30 // seconds, 1)
    shares = [world.step(seconds, (impressions / steps, 120 / steps)) for _ in range(steps)]
    return max(shares + [world.step(max(seconds, 10)) for _ in range(20)])


@pytest.mark.parametrize("follows", [True, False], ids=["at its floor", "with half"])
@pytest.mark.parametrize("per_second", [5, 50])
@pytest.mark.parametrize("seconds", [1, 30, 600])
def test_a_burst_does_not_take_the_lead(seconds, per_second, follows):
    assert most_share_after_a_burst(seconds, per_second, follows) < 0.5


@pytest.mark.parametrize("impressions", [0, 1200])
def test_nor_does_one_with_other_impressions(impressions):
    assert most_share_after_a_burst(1, 20, follows=True, impressions=impressions) < 0.5


def test_believing_every_burst_is_caught(monkeypatch):
    defects.no_surges(monkeypatch)
    assert most_share_after_a_burst(1, 5, follows=True) > 0.5


def minutes_to_follow(rate, follows):
    def minutes(seed):
        world = TwoArms(seed, 50, follows)
        world.rates[1] = rate
        return next(step for step in range(1, 2000) if world.step(30) > 0.5) / 2

    return np.mean([minutes(seed) for seed in range(10)])


@pytest.mark.parametrize(("rate", "follows"), [(0.045, False), (0.1, False), (0.1, True)])
def test_a_lasting_rise_is_followed_within_minutes_of_when_it_would_be(rate, follows, monkeypatch):
    screened = minutes_to_follow(rate, follows)
    defects.no_surges(monkeypatch)
    assert screened <= minutes_to_follow(rate, follows) + (6 if follows else 3)


def after_late_clicks():
    bandit = Bandit.from_spec({"arms": ["a"]}, seed=1)
    for hour in range(24):
        bandit.update(hour * HOUR_MS, [("a", None, 750, 0)])
        bandit.update(hour * HOUR_MS + 20 * MINUTE_MS, [("a", None, 0, 15)])
    return bandit.estimates()["a"]


def test_clicks_that_answer_an_earlier_update_are_no_burst(monkeypatch):
    screened = after_late_clicks()
    defects.no_surges(monkeypatch)
    assert screened == after_late_clicks()


def test_single_impressions_at_high_rates_are_not_taken_for_clumps():
    rng, bandit, lost = np.random.default_rng(1), Bandit.from_spec({"arms": ["a", "b"]}, seed=1), 0
    for hour in range(1200):
        rates = {"a": 0.95, "b": 0.05} if hour % 600 < 300 else {"a": 0.05, "b": 0.95}
        arm = bandit.choose()
        bandit.update(hour * HOUR_MS, [(arm, None, 1, rng.random() < rates[arm])])
        lost += rates[arm] < 0.5
    assert lost < 300  # an even split loses 600
