"""Streams that users of similar systems have reported, each as it was reported."""

import math

import numpy as np
import pytest

from smcbandit.bandit import posterior
from smcbandit.bandit.adaptive.pool import Pool
from smcbandit.service.config.settings import Settings
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.config import JoinSettings
from smcbandit.stream.outcomes import outage_guard
from smcbandit.transport.partitioning import home_partition
from smcbandit.wire.durations import Duration
from smcbandit.wire.inputs import Input
from smcbandit.wire.limits import Limits
from smcbandit.wire.spec import Spec
from tests.support.events import (
    BOTH,
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    T0,
    Driver,
    click,
    impression,
    naive_totals,
    traffic,
)


def held(driver):
    stats = driver.stats
    return stats.joins["clicks"].pending + stats.joins["clicks"].unmatched


def live(driver, impressions, clicks, start, end, step=MINUTE, clicks_behind=0):
    """Each event comes in its own step of wall time. Returns the most ids held."""
    most, inputs = 0, [impressions, clicks]
    times = [np.array([event["ts_ms"] for event in events]) for events in inputs]
    for now in range(T0 + start, T0 + end, step):
        for source, events, own, behind in zip(
            BOTH, inputs, times, (0, clicks_behind), strict=True
        ):
            first, last = np.searchsorted(own, [now - behind, now - behind + step])
            driver.send(source, *events[first:last])
        driver.tick(now + step, behind=[Input.CLICKS] * bool(clicks_behind))
        most = max(most, held(driver))
    return most


@pytest.mark.slow
def test_live_a_weeks_backlog_and_clicks_read_late_give_the_same_counts():
    impressions, clicks = traffic(seed=4, count=3360, gap_ms=3 * MINUTE)
    settings = Settings(default_spec=Spec(model="beta"), limits=Limits(pending_impressions=1000))
    drivers, peaks = [Driver(settings) for _ in range(3)], []
    for driver, behind in zip(drivers, (0, 10 * MINUTE), strict=False):
        peaks.append(live(driver, impressions, clicks, 0, 7 * DAY + HOUR, 10 * MINUTE, behind))
    backlog = drivers[2]

    def watched(source, events):
        for record in backlog.records(source, events):
            peaks.append(held(backlog))
            yield record

    backlog.task.replay(dict(zip(BOTH, map(watched, BOTH, (impressions, clicks)), strict=True)))
    for driver in drivers:
        assert driver.finish().totals() == naive_totals(impressions, clicks)
        assert driver.rejected == drivers[0].rejected
    assert max(peaks) < 1000


def slow_arms_share(seed):
    """Both arms have a CTR of 5%, and traffic follows the allocation."""
    rng, driver, coming, shares = (
        np.random.default_rng(seed),
        Driver(Settings(seed=seed)),
        [],
        [0.5],
    )
    for now in range(0, 15 * MINUTE, 10 * SECOND):
        shown = [
            impression(f"{now}-{n}", now + 200 * n, "slow" if rng.random() < shares[-1] else "fast")
            for n in range(50)
        ]
        delays = {"fast": SECOND, "slow": 50 * SECOND}
        coming += [
            e | {"ts_ms": e["ts_ms"] + delays[e["arm_id"]]} for e in shown if rng.random() < 0.05
        ]
        due = sorted(
            (e for e in coming if e["ts_ms"] < T0 + now + 10 * SECOND), key=lambda e: e["ts_ms"]
        )
        coming = [event for event in coming if event not in due]
        driver.impressions(*shown).clicks(*due).tick(T0 + now + 10 * SECOND)
        shares.append(driver.draft().allocation["slow"] if driver.stats.campaigns else 0.5)
    return np.mean(shares[len(shares) // 2 :])


@pytest.mark.slow
def test_arms_with_one_ctr_and_unequal_delays_get_about_half_each():
    shares = [slow_arms_share(seed) for seed in range(40)]
    assert np.mean(shares) == pytest.approx(0.5, abs=0.15)


def test_restored_pending_impressions_expire_on_time():
    steady = [impression(f"s{n}", n * SECOND, campaign="steady") for n in range(3000)]
    crowded = Settings(limits=Limits(pending_impressions=4000))
    driver = Driver().impressions(impression(1), impression(2), *steady[:100]).restarted(crowded)
    driver.impressions(*steady[100:2300]).clicks(*steady[:2300]).clicks(click(1, 29 * MINUTE))
    driver = driver.restarted().impressions(*steady[2300:]).clicks(*steady[2300:])
    assert driver.restarted().stats.joins["clicks"].pending < 2500
    assert driver.clicks(click(2, 49 * MINUTE)).finish().totals() == {"a": (2, 1)}
    assert driver.rejected == {"orphan_click": 1}


def test_an_arm_unseen_for_a_month_keeps_bounded_doubt():
    driver = Driver().impressions(impression("once", arm="unseen"))
    for hour in range(0, 720, 4):
        shown = [impression(f"{hour}-{n}", hour * HOUR) for n in range(100)]
        driver.impressions(shown).clicks(shown[:3])
    arms = driver.finish().draft().arms
    assert 0.002 < arms["unseen"].ctr_low < arms["a"].ctr < arms["unseen"].ctr_high < 0.3


@pytest.mark.parametrize("model", ["adaptive", "beta", "dynamic", "static"])
def test_no_clicks_or_all_clicks_in_a_million_give_valid_probabilities(model):
    for rates in ((0, 0), (1, 1), (0, 1)):
        spec = Spec(arms=["a", "b"], model=model, particles=None if model == "beta" else 200)
        own = Campaign.open(spec, seed=0, deleted_ms=0)
        own.update(T0, [(k, (), 1e6, 1e6 * rate) for k, rate in zip("ab", rates, strict=True)], 0)
        found = own.stats().draft
        assert own.stats().errors == 0
        assert sum(found.allocation.values()) == pytest.approx(1)
        for arm, rate in zip(found.arms.values(), rates, strict=True):
            assert 0 <= arm.ctr_low <= arm.ctr_high <= 1
            assert arm.ctr == pytest.approx(rate, abs=0.001)


class TestASilentClickFeed:
    """From 0:30 to 1:30 no click comes."""

    IMPRESSIONS, CLICKS = traffic(seed=5, count=18_000, gap_ms=500, rates={"a": 0.1, "b": 0.108})

    def until_the_feed_is_due_back(self):
        driver = Driver()
        live(driver, self.IMPRESSIONS, self.CLICKS, 0, 30 * MINUTE, 20 * SECOND)
        before = driver.draft()
        live(driver, self.IMPRESSIONS, [], 30 * MINUTE, 60 * MINUTE, 20 * SECOND)
        driver = driver.restarted()
        live(driver, self.IMPRESSIONS, [], 60 * MINUTE, 90 * MINUTE, 20 * SECOND)
        return driver, before, driver.draft()

    def test_holds_the_allocation_and_does_not_learn_that_ctr_is_zero(self):
        driver, before, during = self.until_the_feed_is_due_back()
        assert driver.stats.holds.clicks == "clicks_silent"
        assert during.allocation == pytest.approx(before.allocation, abs=0.05)
        assert during.arms["a"].ctr == pytest.approx(before.arms["a"].ctr, rel=0.1)
        assert sum(arm.impressions for arm in during.arms.values()) == 10_800

    def test_not_noticing_it_is_caught(self, monkeypatch):
        monkeypatch.setattr(outage_guard, "DOUBTFUL_CLICKS", math.inf)
        _, before, during = self.until_the_feed_is_due_back()
        assert during.arms["a"].ctr < 0.2 * before.arms["a"].ctr

    @pytest.mark.parametrize("flush", ["first", "after live clicks", "never"])
    def test_learning_resumes_undamaged(self, flush):
        driver, _, _ = self.until_the_feed_is_due_back()
        missed = [each for each in self.CLICKS if 30 * MINUTE <= each["ts_ms"] - T0 < 90 * MINUTE]
        driver.clicks(*missed * (flush == "first"))
        live(driver, self.IMPRESSIONS, self.CLICKS, 90 * MINUTE, 91 * MINUTE, 20 * SECOND)
        driver.clicks(*missed * (flush == "after live clicks"))
        for minute in range(91, 150, 5):
            live(driver, self.IMPRESSIONS, self.CLICKS, minute * MINUTE, (minute + 5) * MINUTE)
            assert driver.stats.holds.clicks is None
            assert driver.draft().arms["a"].ctr == pytest.approx(0.1, rel=0.2)
        driver.clicks(*(each for each in self.CLICKS if each["ts_ms"] - T0 >= 151 * MINUTE))
        if flush == "first":
            assert driver.finish().totals() == naive_totals(self.IMPRESSIONS, self.CLICKS)

    def test_a_longer_outage_than_the_setting_stays_in_bounded_memory(self):
        impressions, clicks = traffic(seed=5, count=14_400, gap_ms=2 * SECOND)
        driver = Driver()
        live(driver, impressions, clicks, 0, HOUR, 5 * MINUTE)
        assert (
            live(driver, impressions, [], HOUR, 8 * HOUR, 5 * MINUTE) < (120 + 40 + 25) * 30
        )  # and a few steps
        assert driver.stats.holds.clicks == "clicks_silent"


@pytest.mark.parametrize(("window", "every"), [("30m", 30), ("5m", 5), ("1m", 3)])
def test_a_stalled_feed_is_counted_in_full_however_thin_its_clicks(window, every):
    impressions = [impression(n, 3 * SECOND * n) for n in range(3000)]
    clicks = impressions[::every]
    driver = Driver(Settings(join=JoinSettings(window=Duration.parse(window))))
    live(driver, impressions, clicks, 0, HOUR)
    live(driver, impressions, [], HOUR, 150 * MINUTE)
    driver.clicks(*(each for each in clicks if each["ts_ms"] >= T0 + HOUR))
    assert driver.finish().totals() == {"a": (3000, len(clicks))}


def test_a_real_collapse_in_thin_traffic_is_believed_in_the_end():
    """One click in two becomes one in 200, and so one every ten minutes."""
    impressions = [impression(n, 3 * SECOND * n) for n in range(6000)]
    clicks, driver = impressions[:400:2] + impressions[400::200], Driver()
    live(driver, impressions, clicks, 0, 5 * HOUR)
    assert driver.draft().arms["a"].ctr < 0.02
    assert driver.stats.holds.clicks is None


def test_misplaced_keys_hold_the_allocation_until_they_stop():
    home, away = (next(str(n) for n in range(99) if home_partition(str(n), 2) == p) for p in (0, 1))
    driver, minutes = Driver(num_partitions=2), iter(range(999))

    def run(count, clicked_arm, strays):
        for minute in [next(minutes) for _ in range(count)]:
            shown = [
                impression(f"{minute}-{n}", minute * MINUTE + n, "ab"[n % 2], home)
                for n in range(200)
            ]
            lost = [
                impression(f"{minute}-{n}", minute * MINUTE, campaign=away) for n in range(strays)
            ]
            driver.impressions(*lost, *shown).clicks(
                *(e for e in shown[::5] if e["arm_id"] == clicked_arm)
            )
            driver.tick(T0 + (minute + 1) * MINUTE)
        return driver.draft(home).allocation["a"], driver.stats.holds.clicks

    assert run(10, "a", strays=1) == (pytest.approx(0.995), None)
    assert run(30, "b", strays=100) == (pytest.approx(0.995), "misplaced_keys")
    assert run(30, "b", strays=0) == (pytest.approx(0.1, abs=0.1), None)
    assert driver.rejected == {"wrong_partition": 3010}
    assert list(driver.stats.campaigns) == [home]


def two_campaigns(driver, first, clicked_arm):
    for name in ("sick", "well"):
        shown = [impression(first + n, first * SECOND, "ab"[n % 2], name) for n in range(600)]
        driver.impressions(shown).clicks([e for e in shown[::3] if e["arm_id"] == clicked_arm])
    return driver.wait(first * SECOND, 400)


@pytest.mark.parametrize("fault", ["raises midway", "turns to NaN"])
def test_an_error_in_one_update_leaves_that_model_as_it_was_and_the_others_running(
    monkeypatch, fault
):
    driver = two_campaigns(Driver(Settings(specs={"sick": Spec(particles=32)})), 0, "a")
    before, fit = driver.stats.campaigns["sick"], Pool.fit

    def broken(self, gaussians, *arguments):
        gains = fit(self, gaussians, *arguments)
        if len(gains) == 32:
            gaussians.offset[:] = np.nan if fault == "turns to NaN" else 1 / 0
        return gains

    monkeypatch.setattr(Pool, "fit", broken)
    sick = two_campaigns(two_campaigns(driver, 600, "b"), 1200, "b").stats.campaigns["sick"]
    assert sick.errors > 0
    assert (sick.draft.draws, sick.diagnostics) == (before.draft.draws, before.diagnostics)
    assert driver.totals("sick") == driver.totals("well") == {"a": (900, 100), "b": (900, 200)}
    assert driver.draft("well").allocation["b"] > 0.8


def test_an_error_in_an_allocation_keeps_the_last_shares(monkeypatch):
    driver = two_campaigns(Driver(), 0, "a")
    before = driver.draft("sick").allocation
    monkeypatch.setattr(posterior, "estimates", lambda _: 1 / 0)
    assert two_campaigns(driver, 600, "b").draft("sick").allocation == pytest.approx(
        before, abs=1e-6
    )
    assert "campaign 'sick' failed an allocation: ZeroDivisionError" in "".join(driver.notices)


@pytest.mark.parametrize("model", ["adaptive", "beta", "dynamic", "static"])
def test_levels_that_have_gone_make_room_and_the_others_keep_their_meaning(model):
    spec = Spec(
        features={"story": "categorical"}, model=model, particles=None if model == "beta" else 300
    )
    driver = Driver(Settings(default_spec=spec, limits=Limits(levels_per_feature=4)))
    for week in range(5):
        for story, liked in ((f"week-{week}", "a"), ("evergreen", "b")):
            shown = [
                impression(
                    f"{week}{story}{n}", week * 6 * DAY, "ab"[n % 2], context={"story": story}
                )
                for n in range(400)
            ]
            driver.impressions(*shown).clicks(
                *(e for n, e in enumerate(shown) if n % (5 if e["arm_id"] == liked else 25) == 0)
            )
        driver.wait(week * 6 * DAY, 200)
    stats = driver.stats.campaigns["c"]
    assert (driver.rejected, stats.errors) == ({}, 0)
    assert stats.draft.features[0].levels == ["evergreen", "week-3", "week-4"]
    if model != "beta":
        shares = {each.context.get("story"): each.allocation for each in stats.draft.segments}
        assert shares["evergreen"]["b"] > 0.9 < shares["week-4"]["a"]
