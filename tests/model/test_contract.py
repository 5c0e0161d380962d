"""What every model must do."""

from collections import Counter

import numpy as np
import pytest

from smcbandit import Bandit
from smcbandit.bandit.adaptive import model as adaptive_model
from smcbandit.bandit.adaptive.prior import Prior
from smcbandit.bandit.particles import dynamic
from smcbandit.bandit.particles import filter as particle_filter
from smcbandit.bandit.spreads import LogNormal
from smcbandit.bandit.state import BanditState
from smcbandit.service.config.settings import Settings
from smcbandit.wire.spec import parse_spec
from tests.support import defects
from tests.support.events import SECOND, Driver, naive_totals, traffic
from tests.support.worlds import MINUTE_MS, serve

MODELS = {
    "adaptive": {},
    "beta": {"model": "beta"},
    "static": {"model": "static"},
    "dynamic": {"model": "dynamic"},
    "static probit": {"model": "static", "link": "probit", "hierarchical": False},
    "dynamic probit": {"model": "dynamic", "link": "probit", "hierarchical": False},
}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]


@pytest.fixture
def make(model):
    return lambda arms="ab", **spec: Bandit.from_spec({"arms": list(arms), **model, **spec}, seed=1)


def test_starts_even(make):
    assert make("abc").allocation() == pytest.approx(dict.fromkeys("abc", 1 / 3))


def test_finds_the_best_arm_in_a_closed_loop_and_keeps_the_floor(make):
    bandit, rng = make("abcd", floor=0.02), np.random.default_rng(1)
    for minute in range(150):
        serve(bandit, rng, minute * MINUTE_MS, [0.01, 0.02, 0.012, 0.008], 400)
    assert bandit.allocation()["b"] > 0.85
    assert min(bandit.allocation().values()) >= 0.02
    assert bandit.estimates()["b"].ctr == pytest.approx(0.02, rel=0.15)


def test_one_huge_batch_is_learned_without_collapse(make, monkeypatch):
    defects.no_dispersion(monkeypatch)
    bandit = make()
    bandit.update(0, [("a", None, 1e7, 100_000), ("b", None, 1e7, 100_200)])
    _, low, high = bandit.estimates()["a"]
    assert low < 0.01 < high
    assert high - low == pytest.approx(2 * 1.645 * np.sqrt(0.01 * 0.99 / 1e7), rel=0.3)
    assert 0.5 < bandit.probability_best()["b"] < 0.8


@pytest.mark.parametrize("clicks_first", [False, True])
def test_clicks_beyond_a_steps_exposure_are_not_clipped(make, clicks_first):
    bandit, steps = make(), [(2999.5, 0), (0.5, 60)]
    for second, counts in enumerate(reversed(steps) if clicks_first else steps):
        bandit.state.update(second * SECOND, [("a", (), *counts), ("b", (), 1500, 15)], MINUTE_MS)
        assert sum(bandit.allocation().values()) == pytest.approx(1)
    assert bandit.estimates()["a"].ctr == pytest.approx(0.02, rel=0.25)
    assert bandit.allocation()["a"] > 0.9


@pytest.mark.parametrize("counts", [(1e6, 0), (1e6, 1e6), (0, 50), (1e-9, 0), (1, 1000)])
def test_extreme_counts_give_valid_probabilities(make, counts):
    bandit = make(features={"device": "categorical"})
    for day in range(4):
        context = {"device": day % 2}
        bandit.update(day * 86_400_000, [("a", context, *counts), ("b", context, 1000, 10)])
        assert sum(bandit.allocation().values()) == pytest.approx(1)
        assert all(0 <= low <= high <= 1 for _, low, high in bandit.estimates().values())
    if counts[0] == 1e6:
        assert bandit.allocation()["a" if counts[1] else "b"] > 0.95


def test_arms_come_and_go(make):
    bandit = make("abc")
    bandit.update(0, [("a", None, 2e4, 800), ("b", None, 2e4, 200), ("c", None, 2e4, 400)])
    bandit.remove_arm("a")
    bandit.add_arm("d")
    assert bandit.allocation()["d"] > 0.15
    bandit.update(SECOND, [("d", None, 2e4, 1000), ("c", None, 100, 2)])
    rates = {arm: estimate.ctr for arm, estimate in bandit.estimates().items()}
    assert rates == pytest.approx({"b": 0.01, "c": 0.02, "d": 0.05}, rel=0.15)


def test_context_changes_the_winner_except_in_beta(make, model):
    bandit, phone, desktop = make(features={"device": "categorical"}), {"device": 1}, {"device": 2}
    counts = [("a", phone, 9000, 270), ("b", phone, 9000, 90)]
    bandit.update(0, [*counts, ("a", desktop, 3000, 30), ("b", desktop, 3000, 90)])
    assert bandit.allocation(phone)["a"] > 0.95
    assert bandit.allocation(desktop)["a" if model.get("model") == "beta" else "b"] > 0.95


@pytest.mark.parametrize(
    "prior",
    [
        {"alpha": 40, "beta": 960},
        {"ctr": 0.04, "impressions": 1000},
        "catchy",
        [{"ctr": 0.037, "impressions": 2000}, {"ctr": 0.049, "impressions": 2000, "weight": 1 / 3}],
    ],
)
def test_an_editors_prior_leads_until_the_counts_overrule_it(make, prior):
    bandit = make(
        [{"id": "a", "prior": prior}, "b"],
        prior={"ctr": 0.02, "impressions": 1000},
        classes={"catchy": {"alpha": 40, "beta": 960}},
    )
    assert bandit.estimates()["a"].ctr == pytest.approx(0.04, rel=0.15)
    assert bandit.allocation()["a"] > 0.9
    bandit.add_arm("c", prior={"ctr": 0.1, "impressions": 1000})
    assert bandit.allocation()["c"] > 0.9
    bandit.update(0, [("a", None, 5e4, 500), ("b", None, 5e4, 1000), ("c", None, 5e4, 500)])
    assert bandit.allocation()["b"] > 0.98


def test_single_draws_follow_the_allocation_and_change_nothing(make):
    bandit = make("abc", floor=0.05)
    bandit.update(0, [("a", None, 1000, 20), ("b", None, 1000, 24), ("c", None, 1000, 3)])
    allocation = bandit.allocation()
    chosen = Counter(bandit.choose() for _ in range(2000))
    assert {arm: chosen[arm] / 2000 for arm in "abc"} == pytest.approx(allocation, abs=0.04)
    assert bandit.allocation() == allocation


def test_a_switching_cost_holds_an_arm_until_another_is_better_by_more(make):
    bandit = make(floor=0)
    bandit.update(0, [("a", None, 1e5, 2000), ("b", None, 1e5, 2000)])
    assert len({bandit.choose() for _ in range(50)}) == 2
    (held,) = {bandit.choose(switching_cost=0.01) for _ in range(50)}
    (other,) = {"a", "b"} - {held}
    bandit.update(0, [(other, None, 1e5, 3000)])
    assert bandit.choose(switching_cost=0.01) == held
    assert bandit.choose(switching_cost=0.001) == other


def test_runs_in_the_worker_and_survives_checkpoints_unchanged(model):
    spec = model | {"features": {"device": "categorical"}, "prior": {"alpha": 1, "beta": 9}}
    if "link" in model:
        spec |= {"arms": ["a", "b"], "constraints": [{"arm": "b", "above": "a"}, {"max": 0}]}
    settings = Settings(default_spec=parse_spec(spec))
    impressions, clicks = traffic(seed=5, count=1500, gap_ms=3 * SECOND)

    def run(restarting):
        driver = Driver(settings).clicks(*clicks)
        for start in range(0, len(impressions), 400):
            driver.impressions(*impressions[start : start + 400])
            if restarting:
                driver = driver.restarted()
        assert driver.finish().totals() == naive_totals(impressions, clicks)
        assert driver.notices == []
        return driver.stats.campaigns["c"]

    stats = run(restarting=True)
    assert stats == run(restarting=False)
    assert stats.draft.allocation["b"] > 0.95


def test_a_stored_model_keeps_its_prior_when_the_defaults_change(model, monkeypatch):
    """It then drifts, and gains an arm and a level, all of which go by the prior."""
    spec = parse_spec(model | {"arms": ["a", "b"], "features": {"device": "categorical"}})
    first = Bandit.from_spec(spec, seed=1)
    first.update(0, [("a", None, 1000, 30), ("b", None, 1000, 20)])

    def goes_on(state):
        bandit = Bandit(state, np.random.default_rng(1))
        bandit.add_arm("c")
        bandit.update(90 * MINUTE_MS, [("a", {"device": "tv"}, 500, 9)])
        return bandit.estimates({"device": "tv"})

    stored = first.state.stored()
    expected, fresh = goes_on(BanditState.restore(stored)), Bandit.from_spec(spec, seed=1)
    other = Prior(level_mean=-1, jump_sd=2, arm_spread=LogNormal(2, 1))
    monkeypatch.setattr(adaptive_model, "DEFAULT_PRIOR", other)
    monkeypatch.setattr(particle_filter, "LEVEL_MEAN", other.level_mean)
    monkeypatch.setattr(particle_filter, "ARM_SPREAD", other.arm_spread)
    monkeypatch.setattr(dynamic, "DRIFT", 5.0)
    assert goes_on(BanditState.restore(stored)) == expected
    is_the_same = Bandit.from_spec(spec, seed=1).estimates() == fresh.estimates()
    assert is_the_same == (spec.model == "beta")


def test_each_model_can_be_sampled(make):
    bandit, rng = make(), np.random.default_rng(1)
    bandit.update(0, [("a", None, 5000, 100), ("b", None, 5000, 50)])
    model, intercept = bandit.state.model, np.zeros(1, np.int64)
    samples = np.array([model.sample(rng, intercept) for _ in range(500)])
    draws = model.draws(intercept)
    gaps, expected = samples[:, 1, 0] - samples[:, 2, 0], draws[:, 1, 0] - draws[:, 2, 0]
    assert [gaps.mean(), gaps.std()] == pytest.approx([expected.mean(), expected.std()], rel=0.15)
