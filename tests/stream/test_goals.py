"""What is learned from conversions and values, through the real join."""

import numpy as np
import pytest

from smcbandit.bandit.outcomes.delays import ArmDelays
from smcbandit.serving.rule import Rule
from smcbandit.stream.campaigns.maturity import Maturity, Outlook
from smcbandit.stream.outcomes.conversion_exposure import ConversionExposure
from smcbandit.stream.outcomes.outage_guard import OutageGuard
from tests.support.events import DAY, HOUR, MINUTE, T0, conversion
from tests.support.shop import Offer, Shop

# The best by clicks, by conversions and by value.
THREE = {"a": Offer(0.8, 0.05, 5), "b": Offer(0.4, 0.4, 5), "c": Offer(0.4, 0.1, 100)}
QUICK_AND_SLOW = {"quick": Offer(delay_ms=2 * MINUTE), "slow": Offer(delay_ms=DAY)}


def leader(shop):
    allocation = shop.driver.draft().allocation
    return next((arm for arm, share in allocation.items() if share > 0.9), None)


def log_ratio(shop, arm, other):
    return np.log(shop.worth(arm).estimate / shop.worth(other).estimate)


def follow(shop, **spec):
    shop.driver.config.catalogue.put("c", spec)
    shop.driver.tick(T0 + shop.now)


def counts_at_once(monkeypatch):
    """A click's whole exposure goes with its first stage."""

    def at_once(self, arms, stages, conversions):
        return np.outer(np.where(stages == 0, 1.0, 1e-9), [1, 0])

    monkeypatch.setattr(ArmDelays, "weights", at_once)
    monkeypatch.setattr(ArmDelays, "_solve", lambda _: None)
    monkeypatch.setattr(ArmDelays, "_trusted", lambda _, logs: np.zeros((3, logs.shape[1])))


@pytest.mark.parametrize("model", ["adaptive", "dynamic", "static", "beta"])
def test_each_goal_has_its_leader_and_a_change_of_goal_keeps_what_was_learned(model):
    shop = Shop(THREE, model=model, particles=None if model == "beta" else 64).run(12)
    assert leader(shop) == "a"
    for goal, best in [("value", "c"), ("conversions", "b"), ("clicks", "a")]:
        follow(shop, goal=goal)
        assert (leader(shop), shop.driver.draft().goal) == (best, goal)
    assert shop.driver.stats.campaigns["c"].errors == 0


def test_a_restart_and_a_rebuild_keep_it_and_a_reset_does_not():
    shop = Shop(THREE, goal="value", features={"device": ["phone"]}).run(12)
    before = shop.driver.draft()
    assert shop.driver.restarted().draft() == before
    follow(shop, features={}, arms=["c", "b"])
    assert shop.worth("c").estimate == pytest.approx(before.arms["c"].worth.estimate, rel=0.1)
    follow(shop, features={}, controls={"reset_ms": T0 + shop.now})
    assert shop.run(2, shares=[0, 1, 0]).worth("c").estimate < before.arms["c"].worth.estimate / 2


def test_floors_and_caps_hold():
    arms = [{"id": "a", "floor": 0.2}, {"id": "c", "cap": 0.5}]
    allocation = Shop(THREE, goal="value", value=0, arms=arms).run(12).driver.draft().allocation
    assert allocation == pytest.approx({"a": 0.2, "b": 0.3, "c": 0.5}, abs=0.02)


@pytest.mark.parametrize("better", [Offer(rate=0.3, order=10), Offer(rate=0.1, order=40)])
def test_the_published_draws_serve_each_context_its_best(better):
    usual = Offer(order=10)
    offers = {
        ("phone", "a"): better,
        ("phone", "b"): usual,
        ("pc", "a"): usual,
        ("pc", "b"): better,
    }
    shop = Shop(offers, goal="value", features={"device": "categorical"}).run(36)
    decision = shop.driver.stats.published["c"]
    decision.segments.clear()
    rule = Rule(decision)
    for device, best in [("phone", 0), ("pc", 1)]:
        assert rule.shares(rule.segment({"device": device}, T0), None).learned[best] > 0.95


def bias_to_the_quick():
    """After a day and a half, when two fifths of the slow arm's conversions have come."""
    shops = [
        Shop(QUICK_AND_SLOW, seed, 400, goal="conversions").run(36, step_ms=2 * HOUR)
        for seed in range(6)
    ]
    return np.mean([log_ratio(shop, "quick", "slow") for shop in shops])


def bias_to_the_steady():
    """Half a day after the other arm has gone from a twentieth of the traffic to most of it."""
    offers, shops = dict.fromkeys(["steady", "gaining"], Offer(delay_ms=8 * HOUR)), []
    for seed in range(6):
        shop = Shop(offers, seed, 600, goal="conversions").run(72, [0.95, 0.05], step_ms=4 * HOUR)
        shops.append(shop.run(12, [0.05, 0.95], step_ms=HOUR))
    return np.mean([log_ratio(shop, "steady", "gaining") for shop in shops])


@pytest.mark.parametrize(("bias", "most"), [(bias_to_the_quick, 0.25), (bias_to_the_steady, 0.15)])
def test_no_arm_is_favoured_for_its_timing(bias, most, monkeypatch):
    assert abs(bias()) < most
    counts_at_once(monkeypatch)
    assert bias() > 2 * most


def test_a_slow_arm_that_is_better_wins_long_before_the_window_closes():
    offers = {"quick": Offer(delay_ms=2 * MINUTE), "slow": Offer(rate=0.16, delay_ms=DAY)}
    shop = Shop(offers, visits=400, goal="conversions").run(48, step_ms=2 * HOUR)
    arms = shop.driver.draft().arms
    assert arms["slow"].conversions < arms["quick"].conversions
    assert leader(shop) == "slow"


@pytest.mark.parametrize("hours", [1, 6, 24])
@pytest.mark.parametrize("rate", [0.0, 0.003])
def test_an_arm_that_hardly_sells_is_not_taken_to_be_slow(hours, rate):
    offers = {"sells": Offer(0.1, 0.25, jitter=0), "clickbait": Offer(0.3, rate, jitter=0)}
    shop = Shop(offers, visits=1000, goal="conversions").run(hours, step_ms=hours * HOUR // 6)
    assert leader(shop) == "sells"
    shop.visits = 0
    assert leader(shop.run(72, step_ms=4 * HOUR)) == "sells"
    assert shop.worth("sells").estimate == pytest.approx(0.025, rel=0.4)


@pytest.mark.parametrize("hours", [60, 72, 96])
def test_conversions_that_come_at_a_set_time_are_not_expected_to_go_on(hours):
    offers = {"quick": Offer(rate=0.15, jitter=0), "trial": Offer(delay_ms=2 * DAY, jitter=0)}
    shop = Shop(offers, visits=400, goal="conversions").run(hours, step_ms=2 * HOUR)
    shop.driver.finish()
    assert leader(shop) == "quick"
    assert shop.worth("trial").estimate == pytest.approx(0.05, rel=0.3)


def test_one_visitor_with_a_thousand_conversions_sways_nothing():
    shop = (
        Shop({"a": Offer(1.0, 0.2), "b": Offer(1.0, 0.1)}, goal="conversions")
        .run(10)
        .run(1, [0, 1])
    )
    before = shop.driver.draft().arms["b"].conversions
    shop.driver.conversions([conversion(shop.sent, shop.now, conversion_id=n) for n in range(1000)])
    assert leader(shop.run(2)) == "a"
    assert shop.driver.draft().arms["b"].conversions > before + 1000


def after_an_outage(feed):
    """The better arm has all the traffic while the feed is down."""
    offers = {"a": Offer(rate=0.2, delay_ms=20 * MINUTE), "b": Offer(delay_ms=20 * MINUTE)}
    shop = Shop(offers, goal="conversions").run(24)
    before, shop.feed = shop.worth("a").estimate, feed
    held = shop.run(18, [1, 0]).driver.stats.published["c"]
    shop.feed = "up"
    during, after = held.arms["a"].worth.estimate, shop.run(3).worth("a").estimate
    return held, during / before, after / before, shop


@pytest.mark.parametrize("feed", ["stalled", "losing"])
def test_an_outage_of_the_feed_is_reported_and_teaches_nothing(feed, monkeypatch):
    held, during, after, shop = after_an_outage(feed)
    assert (held.hold, held.conversions_hold) == (None, "conversions_silent")
    assert (during, after) == pytest.approx((1, 1), abs=0.2)
    assert (shop.driver.stats.holds, leader(shop)) == ((None, None), "a")
    monkeypatch.setattr(OutageGuard, "puts_aside", lambda *_: False)
    assert after_an_outage(feed)[1] < 0.5


def test_a_feed_of_nightly_batches_is_learned_and_reported_only_once():
    shop, holds = Shop({"a": Offer(rate=0.2), "b": Offer()}, goal="conversions"), []
    for _ in range(5):
        shop.feed = "stalled"
        holds.append(shop.run(22, step_ms=2 * HOUR).driver.stats.holds.conversions)
        shop.feed = "up"
        shop.run(2)
    assert holds.count("conversions_silent") == 1
    assert [shop.worth(arm).estimate for arm in "ab"] == pytest.approx([0.1, 0.05], rel=0.25)


def test_a_leader_whose_checkout_breaks_loses_the_lead():
    shop = Shop({"a": Offer(rate=0.3), "b": Offer()}, goal="conversions").run(12)
    shop.offers["a"] = Offer(rate=0.0)
    for _ in range(8):
        shop.run(1, [shop.share("a"), 1 - shop.share("a")])
    assert (leader(shop), shop.driver.stats.holds) == ("b", (None, None))


def test_slow_buyers_and_a_rush_of_traffic_are_no_outage():
    shop = Shop({"a": Offer(delay_ms=6 * HOUR)}, goal="conversions").run(48)
    shop.visits = 3000
    for _ in range(30):
        assert shop.run(1 / 6, step_ms=10 * MINUTE).driver.stats.holds == (None, None)


def test_the_end_of_a_first_burst_of_quick_buyers_is_no_outage():
    shop = Shop({"a": Offer(rate=0.5, delay_ms=10_000)}, visits=2000, goal="conversions")
    shop.run(1 / 60, step_ms=MINUTE).visits = 0
    for _ in range(30):
        assert shop.run(1 / 12, step_ms=5 * MINUTE).driver.stats.holds == (None, None)
    assert shop.worth("a").estimate == pytest.approx(0.25, rel=0.15)


def test_the_ledger_releases_each_click_once_in_each_stage_and_stays_small():
    rng, passed = np.random.default_rng(1), np.zeros(18)

    def weigh(now_ms, ages_ms, passages):
        for each in passages:
            passed[each.stage] += each.clicks
        return np.ones((len(passages), 2))

    exposure, sizes = ConversionExposure(None, weigh, 7 * DAY), []
    for now_ms in range(T0, T0 + 16 * DAY, HOUR):
        if now_ms < T0 + 8 * DAY:
            exposure.add_trials(np.zeros(50, np.int32), now_ms - rng.integers(3 * HOUR, size=50))
        list(exposure.advance(now_ms))
        sizes.append(exposure.count_entries())
    assert passed.tolist() == [50 * 24 * 8] * 18
    assert (max(sizes) < 250, sizes[-1]) == (True, 0)


def false_alarms(seeds=range(10)):
    """The arms are worth the same, but the holdout has more of the slow one."""
    alarms = 0
    for seed in seeds:
        shop, lifts = Shop(QUICK_AND_SLOW, seed, 1000, goal="conversions", holdout=0.3), []
        for _ in range(12):
            lifts.append(shop.run(4, [0.97, 0.03], 0.3, step_ms=4 * HOUR).driver.draft().lift)
        alarms += any(each.low > 0 or (each.high or 0) < 0 for each in lifts)
    return alarms


@pytest.mark.slow
def test_the_lift_allows_for_conversions_on_their_way(monkeypatch):
    assert false_alarms() <= 1
    monkeypatch.setattr(Maturity, "outlook", lambda *_: Outlook())
    assert false_alarms() >= 5


@pytest.mark.parametrize(
    ("goal", "truth"), [("clicks", 0.75), ("conversions", 0.5), ("value", 2.5)]
)
def test_the_lift_is_in_the_goals_terms(goal, truth):
    value = 1 if goal == "clicks" else 0
    shop = Shop(THREE, visits=1500, goal=goal, holdout=0.3, value=value).run(12, [0, 0, 1], 0.3)
    lift = shop.driver.draft().lift
    assert truth - 1 - 0.6 * truth < lift.low < truth - 1 < lift.high < truth - 1 + truth
    assert lift.estimate + 1 == pytest.approx(truth, rel=0.15)
