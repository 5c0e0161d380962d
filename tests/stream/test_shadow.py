"""Campaigns that another system serves."""

import numpy as np
import pytest

from smcbandit.results.remarks import remarks
from smcbandit.service.config.settings import Settings
from smcbandit.stream.campaigns import shadow
from smcbandit.stream.campaigns.shadow import ShadowGain
from smcbandit.stream.registry.shadow_weights import on_grid
from smcbandit.wire.spec import parse_spec
from tests.support.events import SECOND, T0, Driver, click, impression

pytestmark = pytest.mark.slow

STEP, EACH = 20 * SECOND, 300


def shadowed(serve, steps=40, **spec):
    """`serve` gives an impression's fields, and each arm's CTR for its visitor. Returns the driver,
    and the true gain of the published shares."""
    driver, rng = (
        Driver(Settings(default_spec=parse_spec({"shadow": True} | spec))),
        np.random.default_rng(1),
    )
    ours = theirs = 0.0
    for step in range(steps):
        shares = driver.draft().allocation if step else {}
        shown, clicks = [], []
        for number in range(step * EACH, (step + 1) * EACH):
            fields, rates = serve(rng)
            shown.append(impression(number, step * STEP, **fields))
            clicks += [click(number, step * STEP + SECOND)] * (rng.random() < rates[fields["arm"]])
            ours += sum(share * rates.get(arm, 0) for arm, share in shares.items())
            theirs += rates[fields["arm"]] * bool(step)
        driver.impressions(shown).clicks(clicks).tick(T0 + step * STEP + 2 * SECOND)
        if step == steps // 2:
            driver = driver.restarted()
            driver.tick(T0 + step * STEP + 3 * SECOND)
    return driver, ours / theirs - 1


def favouring_the_worse(rng, stated=True):
    arm = "b" if rng.random() < 0.3 else "a"
    propensity = {"a": 0.7, "b": 0.3}[arm] if stated else None
    return {"arm": arm, "propensity": propensity}, {"a": 0.05, "b": 0.15}


def said(driver):
    return " ".join(remarks(driver.stats.published["c"]))


def test_the_gain_is_estimated_across_a_restart_and_no_mismatch_is_reported():
    driver, truth = shadowed(favouring_the_worse)
    found = driver.draft().shadow
    assert found.impressions == 39 * EACH
    assert 0.3 < found.low < truth < found.high < 1.3
    assert "in shadow: following its decisions would have gained +" in said(driver)
    assert (driver.draft().mismatch, driver.draft().arms["b"].shortfall) == (0, 0)
    served = shadowed(favouring_the_worse, steps=12, shadow=False)[0].draft()
    assert (served.shadow, served.mismatch > 0.2) == (None, True)


def test_without_propensities_it_says_so():
    driver, _ = shadowed(lambda rng: favouring_the_worse(rng, stated=False), steps=4)
    assert "no gain can be estimated until impressions have a `propensity`" in said(driver)


@pytest.mark.parametrize("is_listed", [True, False])
def test_an_arm_that_only_keen_visitors_see_brings_no_false_gain(is_listed):
    def serve(rng):
        arms = ["a", "c", *["b"] * (is_keen := rng.random() < 0.5)]
        fields = {"arm": arms[rng.integers(len(arms))], "propensity": 1 / len(arms)}
        return fields | {"eligible": arms} if is_listed else fields, dict.fromkeys(
            "abc", 0.04 + 0.16 * is_keen
        )

    driver, _ = shadowed(serve)
    if is_listed:
        assert driver.draft().shadow.low < 0 < driver.draft().shadow.high
    else:
        assert "give each impression `eligible`" in said(driver)


@pytest.mark.parametrize("is_sticky", [True, False])
def test_visitors_who_keep_their_arm_rule_a_gain_out(is_sticky):
    def serve(rng):
        visitor = int(rng.integers(400))
        arm = "ab"[visitor % 2 if is_sticky and visitor < 200 else rng.integers(2)]
        user_id = f"u{visitor}" if visitor < 200 else "anonymous"
        return {"arm": arm, "propensity": 0.5, "user_id": user_id}, {"a": 0.1, "b": 0.1}

    assert ("since visitors keep their arm" in said(shadowed(serve, steps=6)[0])) == is_sticky


def test_leaving_the_shadow_and_coming_back_starts_afresh():
    driver, _ = shadowed(favouring_the_worse, steps=4)
    live = driver.restarted(Settings()).wait(0, 0)
    assert live.draft().shadow is None
    assert live.restarted(driver.settings).wait(0, 0).draft().shadow.impressions == 0


def false_alarms(clump, campaigns=100):
    """Of campaigns with equal arms, each looked at 60 times."""
    alarms = 0
    for rng in np.random.default_rng(clump).spawn(campaigns):
        gain, looks = ShadowGain(), []
        for _ in range(60):
            favoured = int(rng.binomial(2000, 0.25))
            gain.add_impressions(favoured, 3.7)
            gain.add_impressions(2000 - favoured, 0.1)
            for weight in np.where(rng.random(rng.poisson(24 / clump)) < 0.25, 3.7, 0.1).tolist():
                for _ in range(clump):
                    gain.add(1.0, 1.0, weight)
            looks.append(gain.describe())
        alarms += any(each.gain is not None and not each.low < 0 < each.high for each in looks)
    return alarms


@pytest.mark.parametrize("clump", [1, 4])
def test_the_interval_holds_at_every_look(clump):
    assert false_alarms(clump) <= 5


def test_an_interval_for_one_look_or_for_independent_clicks_is_caught(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shadow, "_boundary", lambda clicks: 1.96**2)
        assert false_alarms(1, campaigns=40) > 4
    monkeypatch.setattr(shadow.Blocks, "whole", lambda _: np.zeros((0, 2)))
    assert false_alarms(4, campaigns=40) > 10


@pytest.mark.parametrize("weight", [0.0, 0.01, 0.0625, 0.9, 1.0, 33.0])
def test_rounding_a_weight_keeps_its_mean(weight):
    rounded = [on_grid(weight, (n + 0.5) / 10_000) for n in range(10_000)]
    assert np.mean(rounded) == pytest.approx(weight, rel=1e-3)
    assert len(set(rounded)) <= 2
