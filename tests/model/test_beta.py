import numpy as np
import pytest
from scipy import stats

from smcbandit import Bandit
from smcbandit.bandit import beta

MIXTURE = [{"alpha": 2, "beta": 60, "weight": 3}, {"alpha": 30, "beta": 70}]
RATES = (np.arange(20_000) + 0.5) / 20_000


def error_in_chance_of_being_best():
    arms = [{"id": "a", "prior": MIXTURE}, {"id": "b", "prior": {"alpha": 4, "beta": 20}}]
    bandit = Bandit.from_spec({"model": "beta", "arms": arms, "floor": 0}, seed=1)
    bandit.update(0, [("a", None, 12, 3), ("b", None, 40, 6)])
    prior = 3 * stats.beta.pdf(RATES, 2, 60) + stats.beta.pdf(RATES, 30, 70)
    belief = prior * stats.binom.pmf(3, 12, RATES)
    exact = belief @ stats.beta.cdf(RATES, 4 + 6, 20 + 34) / belief.sum()
    return abs(bandit.allocation()["a"] - exact)


def test_a_mixture_allocates_by_its_exact_chance_of_being_best():
    assert error_in_chance_of_being_best() < 0.025


def test_a_mixture_whose_weights_do_not_learn_is_caught(monkeypatch):
    monkeypatch.setattr(beta, "betaln", lambda alpha, _: 0 * alpha)
    assert error_in_chance_of_being_best() > 0.025


def test_a_flat_prior_gives_the_textbook_interval():
    bandit = Bandit.from_spec({"model": "beta", "arms": ["a"]})
    bandit.update(0, [("a", None, 700, 175)])
    exact = stats.beta(176, 526)
    assert bandit.estimates()["a"] == pytest.approx((exact.mean(), *exact.interval(0.9)), rel=0.01)
