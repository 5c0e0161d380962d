"""The factorised effects of context, against a dense filter and against the truth."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, logit

from smcbandit import Bandit
from smcbandit.bandit import bandit as public
from smcbandit.bandit.adaptive import model
from smcbandit.bandit.adaptive.filter import ArmFilter
from smcbandit.bandit.adaptive.prior import Prior
from smcbandit.bandit.spreads import LogNormal
from tests.support.dense import DenseFilter
from tests.support.worlds import HOUR_MS, MINUTE_MS

pytestmark = pytest.mark.slow

ARMS, LEVELS = 4, {"device": 3, "visitor": 2}
CONTEXTS = [dict(zip(LEVELS, own, strict=True)) for own in itertools.product(range(3), range(2))]
SHARED_SD, ARM_SD, OWN_SD = 0.4, 0.25, 0.15


def design(arm, context):
    row = np.concatenate([[1.0], *(np.eye(size)[context[name]] for name, size in LEVELS.items())])
    return np.kron(np.isin(np.arange(1 + ARMS), [0, 1 + arm]), row)


def against_dense(seed, monkeypatch, steps=12):
    """Errors in the logits' means, in sds, and ratios of the sds. Each arm has its own mix of
    contexts, so that its intercept and their effects are confounded."""
    known = {"arm_spread": ARM_SD, "shared_context_spread": SHARED_SD, "context_spread": OWN_SD}
    spreads = {name: LogNormal(value, 0.01) for name, value in known.items()}
    monkeypatch.setattr(
        model, "DEFAULT_PRIOR", Prior(**spreads, excess_dispersion=LogNormal(1e-9, 0))
    )
    variances = np.square([2.0, *[SHARED_SD] * 5, *[ARM_SD, *[OWN_SD] * 5] * ARMS])
    rng, dense = (
        np.random.default_rng(seed),
        DenseFilter(-4.0 * np.eye(len(variances))[0], variances),
    )
    truth = np.concatenate([[-4.0], rng.normal(0, np.sqrt(variances[1:]))])
    cells = list(itertools.product(range(ARMS), CONTEXTS))
    designs = np.array([design(*cell) for cell in cells])
    shown = np.ceil(4000 * rng.dirichlet(np.ones(len(CONTEXTS)), ARMS).ravel()).astype(int)
    features = {name: list(range(size)) for name, size in LEVELS.items()}
    bandit = Bandit.from_spec({"arms": list(range(ARMS)), "features": features}, seed)
    clicks = rng.binomial(shown, expit(designs @ truth), (steps, len(cells)))
    for own in clicks:
        bandit.update(0, [(*cell, *count) for cell, *count in zip(cells, shown, own, strict=True)])
    for row, *count in zip(designs, steps * shown, clicks.sum(axis=0), strict=True):
        dense.absorb(row, *count)
    means, sds = dense.moments(designs)
    low, high = logit([bandit.estimates(context)[str(arm)][1:] for arm, context in cells]).T
    return ((low + high) / 2 - means) / sds, (high - low) / (2 * 1.645) / sds


@pytest.mark.parametrize("steps", [1, 12])
def test_it_agrees_with_a_dense_filter(steps, monkeypatch):
    errors, ratios = np.hstack([against_dense(seed, monkeypatch, steps) for seed in range(6)])
    assert np.sqrt(np.mean(errors**2)) < 0.33
    assert np.quantile(ratios, [0.05, 0.95]) == pytest.approx(1, abs=0.25)


def test_intercepts_that_do_not_give_way_to_the_effects_are_caught(monkeypatch):
    monkeypatch.setattr(ArmFilter, "shift", lambda *_: None)
    errors, _ = np.hstack([against_dense(seed, monkeypatch) for seed in range(6)])
    assert np.sqrt(np.mean(errors**2)) > 0.33


def test_an_arm_is_not_credited_with_the_slot_that_it_is_mostly_in():
    bandit = Bandit.from_spec({"arms": ["top", "better"]}, seed=1)
    rates = {("top", 1): 0.03, ("top", 2): 0.01, ("better", 1): 0.039, ("better", 2): 0.013}
    for step in range(60):
        # They never change places at first, so the filter is sure of the wrong arm by then.
        shown = {
            key: 5000 if (key[0] == "top") == (key[1] == 1) else 100 * (step > 20) for key in rates
        }
        counts = [(k[0], {"slot": k[1]}, shown[k], shown[k] * rates[k]) for k in rates]
        bandit.update(step * MINUTE_MS, counts)
    assert bandit.allocation({"slot": 1})["better"] > 0.9


class Sites:
    """Four arms, 300 sites that set them apart, and 300 that only move them all alike."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        features = dict.fromkeys(["site", "idle"], "categorical")
        self.bandit = Bandit.from_spec({"arms": list(range(4)), "features": features}, seed)
        self.site = rng.normal(0, 0.3, (300, 1)) + rng.normal(0, 0.25, (300, 4))
        self.idle, self.arms = rng.normal(0, 0.3, (300, 1)), rng.normal(-3.5, 0.25, 4)
        self.shares = 1 / np.arange(1, 301) / (1 / np.arange(1, 301)).sum()
        for step in range(20):
            sites, idles = rng.choice(300, (2, 5000), p=self.shares)
            arms = rng.integers(4, size=5000)
            clicks = rng.random(5000) < self.rates(sites, idles)[np.arange(5000), arms]
            contexts = [
                {"site": a, "idle": b} for a, b in zip(sites.tolist(), idles.tolist(), strict=True)
            ]
            self.bandit.update(step * HOUR_MS, zip(arms, contexts, [1] * 5000, clicks, strict=True))

    def rates(self, site, idle):
        return expit(self.arms + self.site[site] + self.idle[idle])

    def coverage(self):
        held = []
        for site, idle in self.rng.choice(300, (40, 2), p=self.shares).tolist():
            _, low, high = np.transpose(
                list(self.bandit.estimates({"site": site, "idle": idle}).values())
            )
            held.append((low <= self.rates(site, idle)) & (self.rates(site, idle) <= high))
        return np.mean(held)


@pytest.fixture(scope="module")
def worlds():
    return [Sites(seed) for seed in range(8)]


def test_each_features_importance_is_learned(worlds):
    learned = [own.bandit.state.model.importances() for own in worlds]
    assert np.median([own["site"].arms for own in learned]) == pytest.approx(0.25, rel=0.3)
    assert np.median([own["idle"].arms for own in learned]) < 0.07
    assert np.median([own["idle"].shared for own in learned]) == pytest.approx(0.3, rel=0.25)


def test_intervals_cover_the_truth_at_busy_and_rare_levels(worlds):
    assert 0.85 <= np.mean([own.coverage() for own in worlds]) <= 0.96


def test_a_level_with_extreme_counts_in_a_settled_model_is_fitted_at_once():
    bandit = Bandit.from_spec({"arms": ["a", "b"], "features": {"site": "categorical"}}, seed=1)
    for hour in range(10):
        bandit.update(hour * HOUR_MS, [(arm, {"site": "old"}, 10**5, 1000) for arm in "ab"])
    bandit.update(10 * HOUR_MS, [(arm, {"site": "new"}, 10**6, 300_000) for arm in "ab"])
    found = [bandit.estimates({"site": site})["a"].ctr for site in ("old", "new")]
    assert found == pytest.approx([0.01, 0.3], rel=0.1)


def test_a_full_feature_gives_its_rarest_levels_to_busier_ones(monkeypatch):
    monkeypatch.setattr(public, "MOST_LEVELS", 16)
    bandit = Bandit.from_spec({"arms": ["a"], "features": {"id": "categorical"}}, seed=1)
    for step in range(12):
        busy = [("a", {"id": f"busy-{n}"}, 500, 5) for n in range(2 + 2 * (step > 2))]
        bandit.update(
            step * HOUR_MS, busy + [("a", {"id": f"{step}-{n}"}, 1, 0) for n in range(50)]
        )
    levels = bandit.state.encoder.levels["id"]
    assert (len(levels) <= 16, {f"busy-{n}" for n in range(4)} <= set(levels)) == (True, True)
