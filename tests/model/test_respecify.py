"""A rebuilt model keeps each arm's CTR and doubt."""

import numpy as np
import pytest

from smcbandit import Bandit
from smcbandit.bandit.respecify import respecify
from smcbandit.bandit.view import PosteriorView
from smcbandit.serving.terms import terms_for
from smcbandit.wire.spec import parse_spec
from tests.support import defects

MODELS = ["adaptive", "dynamic", "static", "beta"]
CTRS = {"a": 0.03, "b": 0.02, "c": 0.045}
DEVICE = {"features": {"device": ["phone", "desk"]}}
HOPEFUL = {"ctr": 0.08, "impressions": 1000}
MIXED = [{"alpha": 9, "beta": 400, "weight": 0.8}, {"alpha": 20, "beta": 300, "weight": 0.2}]
PRIORS = {
    "none": {},
    "spec": {"prior": HOPEFUL},
    "arm": {"arms": [{"id": "a", "prior": HOPEFUL}, "b"]},
    "class": {"prior": "catchy", "classes": {"catchy": MIXED}},
}


def trained(spec, impressions):
    """Arm c is in no spec, as though it had been discovered."""
    bandit = Bandit.from_spec({"arms": ["a", "b"]} | spec, seed=1)
    bandit.add_arm("c")
    teach(bandit, impressions)
    return bandit


def teach(bandit, impressions):
    half = impressions / 2
    contexts = [{"device": "phone"}, {"device": "desk"}]
    bandit.update(
        0, [(arm, own, half, half * ctr) for arm, ctr in CTRS.items() for own in contexts]
    )


def rebuilt(old, spec, arms=None):
    new = respecify(
        old.state, parse_spec({"arms": ["a", "b"]} | spec), arms or old.arms, 1, now_ms=0
    )
    assert new.traffic.impressions == {}, "it was not rebuilt"
    return Bandit(new, np.random.default_rng(1))


def rates_of(bandit):
    view = PosteriorView(bandit.state, terms_for(bandit.spec, bandit.arms), None)
    return view.rates(*view.traffic)


def beliefs(bandit, arms=CTRS):
    rates = rates_of(bandit)[[bandit.arms.index(arm) for arm in arms]]
    return rates.mean(axis=1), rates.std(axis=1)


def assert_alike(new, old, arms=CTRS, within=0.01):
    """`within` is a share of the old sd."""
    (means, sds), (old_means, old_sds) = beliefs(new, arms), beliefs(old, arms)
    assert (means - old_means) / old_sds == pytest.approx(0, abs=within)
    assert sds == pytest.approx(old_sds, rel=within)


@pytest.mark.parametrize("impressions", [40, 2000, 1e7])
@pytest.mark.parametrize("priors", PRIORS)
@pytest.mark.parametrize("model", MODELS)
def test_removing_a_feature_keeps_each_arms_ctr_and_doubt(model, priors, impressions):
    spec = {"model": model} | PRIORS[priors]
    old = trained(spec | DEVICE, impressions)
    new = rebuilt(old, spec)
    assert_alike(new, old)
    assert new.spec == parse_spec({"arms": ["a", "b"]} | spec)


@pytest.mark.parametrize("impressions", [4, 1e5])
@pytest.mark.parametrize("model", MODELS)
def test_so_does_a_change_of_model_or_of_its_keys(model, impressions):
    old = trained({"model": model} | DEVICE, impressions)
    for spec in [
        *({"model": other} for other in MODELS if other != model),
        {"particles": 16},
        {"model": "static", "link": "probit", "particles": 200},
        {"model": "dynamic", "hierarchical": False, "particles": 200},
    ]:
        assert_alike(rebuilt(old, spec | DEVICE), old)


@pytest.mark.parametrize("impressions", [40, 1e5])
@pytest.mark.parametrize("model", MODELS)
def test_ten_rebuilds_do_not_drift(model, impressions):
    spec = {"model": model} | PRIORS["arm"]
    first = latest = trained(spec | DEVICE, impressions)
    for number in range(10):
        latest = rebuilt(latest, spec | {"features": {f"feature-{number}": "numeric"}})
    assert_alike(latest, first, within=0.02)


@pytest.mark.parametrize("impressions", [100, 2000])
@pytest.mark.parametrize("priors", ["none", "arm"])
@pytest.mark.parametrize("model", MODELS)
def test_it_goes_on_learning_like_a_model_that_was_never_rebuilt(
    model, priors, impressions, monkeypatch
):
    """The static model's moves go by its counts, and would bring back a prior that was in them."""
    defects.no_dispersion(monkeypatch)  # which the twin would judge from one pool, and not from two
    spec = {"model": model} | PRIORS[priors]
    twin = trained(spec | {"features": {"unused": "numeric"}}, impressions)
    new = rebuilt(twin, spec)
    for bandit in (twin, new):
        teach(bandit, 3 * impressions)
    assert_alike(new, twin, within=0.3)


@pytest.mark.parametrize("model", MODELS)
def test_an_arm_with_no_impressions_still_gets_its_stated_prior(model):
    spec = {"model": model, "prior": {"ctr": 0.08, "impressions": 20_000}}
    old = trained({"model": model} | DEVICE, 2000)
    old.add_arm("untried")
    new = rebuilt(old, spec | {"arms": ["a", "listed"]}, [*old.arms, "listed"])
    assert_alike(new, old)
    assert beliefs(new, ["untried", "listed"])[0] == pytest.approx(0.08, rel=0.05)
    assert new.state.untried.keys() == {"untried", "listed"}


@pytest.mark.parametrize("model", ["dynamic", "static"])
def test_a_new_constraint_outranks_the_old_rates(model):
    old = trained({"model": model}, 2000)
    new = rebuilt(old, {"model": model, "constraints": [{"arm": "b", "above": "a"}]})
    a, b, _ = rates_of(new)
    assert np.all(b >= a - 1e-9)
    assert_alike(new, old, arms=["c"])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("counts", [(1, 0), (1e9, 0), (50, 50), (1e12, 1e10)])
def test_extreme_counts_are_carried_beside_ordinary_ones(model, counts):
    old = Bandit.from_spec({"arms": ["a", "b"], "model": "beta"} | DEVICE, seed=1)
    old.update(0, [("a", None, *counts), ("b", None, 1000, 30)])
    assert_alike(rebuilt(old, {"model": model}), old, arms=["a", "b"])


@pytest.mark.parametrize("model", MODELS)
def test_a_doubt_that_is_many_times_the_ctr_is_carried(model):
    spec = {"arms": ["a", "b"], "prior": {"alpha": 0.1, "beta": 50}}
    old = Bandit.from_spec(spec | DEVICE | {"model": "beta"}, seed=1)
    old.update(0, [("a", None, 1, 0), ("b", None, 5, 0)])
    assert_alike(rebuilt(old, spec | {"model": model}), old, arms=["a", "b"])
