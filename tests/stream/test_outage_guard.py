"""A dead link and a dead click feed look alike. Traffic here follows the allocation."""

import itertools

import numpy as np
import pytest

from smcbandit.service.config.settings import Settings
from smcbandit.stream.campaigns.arms import RecentRate
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.outcomes import outage_guard
from smcbandit.wire.spec import Spec, parse_spec
from tests.support.events import MINUTE, SECOND, T0, Driver, impression

STEP = 20 * SECOND
RATES = {"a": 0.05, "b": 0.01}


class World:
    def __init__(self, seed, spec=None):
        self.driver = Driver(Settings(seed=seed, default_spec=spec or Spec()))
        self.rng, self.ids, self.now = np.random.default_rng(seed), itertools.count(), 0
        self.unsent, self.clicks = [], 0

    def run(self, minutes, rates=RATES, feed=lambda _: True, campaigns=("c",), each=100):
        """Returns the share of arm a, and the hold, after each step."""
        seen = []
        for _ in range(minutes * MINUTE // STEP):
            known = self.driver.stats.campaigns
            shown = [e for name in campaigns for e in self._serve(name, known, rates, each)]
            clicked = [event for event in shown if self.rng.random() < rates[event["arm_id"]]]
            self.unsent, self.clicks = self.unsent + clicked, self.clicks + len(clicked)
            self.driver.impressions(shown)
            if feed(self.now):
                self.driver.clicks(*self.unsent)
                self.unsent = []
            self.now += STEP
            self.driver.tick(T0 + self.now)
            share = self.driver.draft(campaigns[0]).allocation.get("a", 0.0)
            seen.append((share, self.driver.stats.holds.clicks))
        return seen

    def _serve(self, name, known, rates, count):
        shares = known[name].draft.allocation if name in known else {}
        weights = np.array([shares.get(arm, 1 / len(rates)) for arm in rates])
        arms = self.rng.choice(list(rates), count, p=weights / weights.sum()).tolist()
        return [impression(next(self.ids), self.now, arm, name) for arm in arms]


def shares_ten_minutes_after_a_break(seed, others):
    world = World(seed)
    assert world.run(40, {"a": 0.05} | others)[-1][0] > 0.8
    return [share for share, _ in world.run(20, {"a": 0.0} | others)[29:]]


@pytest.mark.parametrize("others", [{"b": 0.01}, {"b": 0.01, "c": 0.0, "d": 0.025}])
@pytest.mark.slow
def test_a_leader_whose_link_breaks_loses_the_lead_within_ten_minutes(others):
    for seed in range(10):
        assert max(shares_ten_minutes_after_a_break(seed, others)) < 0.45


def test_a_probe_goes_on_from_a_checkpoint():
    world = World(seed=0)
    world.run(40)
    broken = RATES | {"a": 0.0}
    assert any(world.run(1, broken)[-1][1] for _ in range(10))
    assert world.driver.stored.outcomes["clicks"].guard.probe is not None
    world.driver = world.driver.restarted()
    assert world.run(7, broken)[-1] == (pytest.approx(0.2, abs=0.2), None)


@pytest.mark.slow
def test_holding_the_traffic_on_a_dead_leader_is_caught(monkeypatch):
    monkeypatch.setattr(Campaign, "set_probing", lambda *_: None)
    shares = [shares_ten_minutes_after_a_break(seed, {"b": 0.01})[0] for seed in range(4)]
    assert np.median(shares) > 0.9


@pytest.mark.parametrize("is_flushed", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_a_real_outage_leaves_the_model_undamaged(seed, is_flushed):
    world = World(seed)
    world.run(40)
    before = world.driver.draft().arms["a"].ctr
    during = world.run(45, feed=lambda _: False)
    assert during[-1] == (pytest.approx(0.995, abs=0.03), "clicks_silent")
    assert min(share for share, _ in during) == pytest.approx(0.5)
    world.unsent *= is_flushed
    assert world.run(5)[-1] == (pytest.approx(0.995, abs=0.03), None)
    assert world.driver.draft().arms["a"].ctr == pytest.approx(before, rel=0.2)


def test_a_probe_keeps_the_floors_and_caps_and_leaves_a_pin_alone():
    """It goes three quarters of the way to the most even split, which is 0.8, 0.1 and 0.1."""
    arms = [{"id": "a", "floor": 0.7}, {"id": "b", "cap": 0.1}, "c"]
    rates, pinned = RATES | {"c": 0.01}, [{"id": "a", "state": "pinned"}, "b", "c"]
    for own, expected in [(arms, [0.85, 0.075, 0.075]), (pinned, [1, 0, 0])]:
        world = World(1, parse_spec({"arms": own}))
        world.run(40, rates)
        world.run(5, rates, feed=lambda _: False)
        draft = world.driver.draft()
        assert list(draft.allocation.values()) == pytest.approx(expected, abs=0.02)
        for name, share in draft.allocation.items():
            assert draft.arms[name].floor <= share + 1e-9 <= draft.arms[name].cap + 2e-9


def test_a_feed_that_comes_in_batches_is_probed_only_at_first():
    world = World(1)
    world.run(30)
    seen = world.run(60, feed=lambda now: now % (10 * MINUTE) == 0)
    assert min(share for share, _ in seen[:30]) == pytest.approx(0.5)
    assert min(share for share, _ in seen[33:]) > 0.95


def outage_among_small_campaigns():
    """No arm has had five clicks. Returns the world, and the holds during the hour's outage."""
    world, rates = World(0, Spec(model="beta")), dict.fromkeys("abc", 0.01)
    many = {"campaigns": [f"c{n}" for n in range(50)], "each": 2}
    assert not any(hold for _, hold in world.run(30, rates, **many))
    holds = [hold for _, hold in world.run(60, rates, feed=lambda _: False, **many)]
    world.run(2, rates, **many)
    return world, holds


@pytest.mark.slow
def test_an_outage_among_many_small_campaigns_is_noticed_and_its_flush_is_counted():
    world, holds = outage_among_small_campaigns()
    assert set(holds[15 * 3 :]) == {"clicks_silent"}
    campaigns = world.driver.stats.campaigns.values()
    assert sum(arm.clicks for each in campaigns for arm in each.draft.arms.values()) == world.clicks
    assert world.driver.stats.holds.clicks is None


def test_many_thin_arms_owe_about_what_one_arm_with_their_counts_would():
    thin, whole = outage_guard.Owed(), outage_guard.Owed()
    for arm in range(100):
        for _ in range(5):
            thin.add(("c", str(arm)), 10, RecentRate(100, 1))
    whole.add(("c", "all"), 5000, RecentRate(10_000, 100))
    assert [thin.at_least, whole.at_least] == pytest.approx([50 - 2 * 5] * 2)
