"""Flushes after an outage, wrong clocks and open transactions, under the default settings."""

import pytest

from smcbandit.checkpoint import format3
from smcbandit.service.config.settings import Settings
from smcbandit.stream.ingest.cursor import Cursor
from smcbandit.stream.ingest.events import Event, EventBatch
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.stream.time.event_time import EventTime
from smcbandit.wire.inputs import Input
from smcbandit.wire.limits import Limits
from tests.support.events import DAY, HOUR, MINUTE, SECOND, T0, Driver, click, impression


def shown(name, start, stop, gap, campaign="c", skew=0):
    times = range(start, stop, gap)
    return [impression(f"{name}-{after}", after + skew, campaign=campaign) for after in times]


def tick(driver, after, **options):
    driver.tick(T0 + after, **options)


def flush_after_an_outage(outage, apart):
    """Four servers flush in turn, and the last one sends some events again."""
    driver, before = Driver(), shown("before", 0, MINUTE, 500)
    tick(driver.impressions(*before).clicks(*before), MINUTE)
    for server in range(4):
        tick(driver, MINUTE + outage + server * apart)
        events = shown(server, MINUTE, MINUTE + outage, outage // 600)
        driver.impressions(*events).clicks(*events[::3])
    return driver.impressions(*before[-10:], *events[:10]).finish()


@pytest.mark.parametrize("outage", [30 * MINUTE, 5 * HOUR])
@pytest.mark.parametrize("apart", [3 * SECOND, 3 * MINUTE])
def test_servers_that_flush_in_turn_are_all_counted_once(outage, apart):
    driver = flush_after_an_outage(outage, apart)
    assert driver.totals() == {"a": (120 + 4 * 600, 120 + 4 * 200)}
    assert driver.rejected == {"duplicate_impression": 20}


def test_evicting_by_event_time_alone_is_caught(monkeypatch):
    advance = EventTime.advance_horizon
    monkeypatch.setattr(EventTime, "advance_horizon", lambda self, _: advance(self, False))
    assert flush_after_an_outage(5 * HOUR, 3 * SECOND).rejected["late_impression"] > 1000


def test_a_live_event_amid_anothers_flush_is_not_taken_for_a_wrong_clock():
    driver, flushed = Driver(), shown("old", 0, 3 * HOUR, 10 * SECOND)
    tick(driver, 3 * HOUR)
    driver.impressions(*flushed[:100], impression("live", 3 * HOUR), *flushed[100:])
    assert driver.finish().rejected == {}


def test_one_server_may_flush_half_an_hour_while_the_rest_stay_live():
    """Its impressions' clicks came on time, through the others."""
    driver, held = Driver(), shown("held", 0, 30 * MINUTE, 10 * SECOND)
    for minute in range(30):
        live = shown("live", minute * MINUTE, (minute + 1) * MINUTE, 500)
        driver.impressions(*live).clicks(*live, *held[6 * minute : 6 * minute + 6])
        tick(driver, (minute + 1) * MINUTE)
    assert driver.impressions(*held).finish().totals() == {"a": (3780, 3780)}


def test_impressions_may_flush_after_their_feed_was_down_while_clicks_flowed():
    driver, held = Driver().impressions(impression("before", 0)), shown("", 0, 90 * MINUTE, SECOND)
    for minute in range(90):
        tick(driver.clicks(*held[60 * minute : 60 * minute + 60 : 10]), (minute + 1) * MINUTE)
    assert driver.impressions(*held).finish().totals() == {"a": (5401, 540)}


def test_a_worker_that_was_frozen_reads_on_before_it_forgets():
    driver, first = Driver(), shown("first", 0, 2 * HOUR, 10 * SECOND)
    tick(driver, 2 * HOUR)
    tick(driver.impressions(*first).clicks(*first), 2 * HOUR + MINUTE)
    tick(driver, 3 * HOUR)  # caught up, but only with the ends that it saw before
    assert driver.impressions(*shown("second", 0, 2 * HOUR, MINUTE)).finish().rejected == {}


@pytest.mark.parametrize("skew", [59 * MINUTE, 365 * DAY])
@pytest.mark.parametrize("has_room", [True, False])
def test_a_campaign_with_a_fast_clock_costs_its_neighbour_nothing(skew, has_room):
    driver = Driver(Settings(limits=Limits(unmatched_clicks=10**6 if has_room else 2)))
    tick(driver, 0)
    for now in range(0, 70 * MINUTE, 10 * SECOND):
        good = shown("good", now, now + 10 * SECOND, SECOND, "good")
        is_wrong = 5 * MINUTE <= now < 7 * MINUTE
        bad = shown("bad", now, now + 10 * SECOND, 50, "bad", skew) * is_wrong
        driver.clicks(click(now, now, "orphans") if not has_room else [])
        driver.impressions(good, *bad).clicks(good[:2], *bad)
        tick(driver, now + 10 * SECOND)
        assert driver.stats.learned_through_ms <= T0 + now + 10 * SECOND
    assert driver.totals("good") == {"a": (4200, 840)}
    assert driver.draft("good").arms["a"].ctr == pytest.approx(0.2, rel=0.15)


def test_a_fast_clock_in_an_old_backlog_does_not_end_the_wait_for_a_flush():
    driver, good = Driver(), shown("good", 0, MINUTE, SECOND, "good")
    bad = shown("bad", 0, MINUTE, 200, "bad", 59 * MINUTE)
    mixed = [each for n, own in enumerate(good) for each in (own, *bad[5 * n : 5 * n + 5])]
    tick(driver, 45 * MINUTE)
    driver.impressions(*mixed).clicks(*bad)
    for minute in range(45, 58):
        tick(driver, minute * MINUTE)
    assert driver.clicks(*good).totals("good") == {"a": (60, 60)}


def test_a_worker_with_a_slow_clock_loses_nothing():
    driver = Driver()
    for now in range(0, 2 * HOUR, MINUTE):
        events = shown("", now, now + MINUTE, SECOND)
        tick(driver.impressions(*events).clicks(*events[::10]), now - 3 * HOUR)
    assert driver.totals() == {"a": (7200, 720)}


def test_ids_from_far_ahead_cannot_fill_the_memory_for_good():
    driver = Driver(Settings(limits=Limits(pending_impressions=1000)))
    tick(driver, 0)
    for start in range(0, 2000, 100):
        driver.impressions(*shown("", start, start + 100, 1, "bad", 365 * DAY))
    assert driver.impressions(*map(impression, range(400))).totals() == {"a": (400, 0)}
    assert driver.rejected == {"future_timestamp": 1500}


@pytest.mark.parametrize(("blocked", "moves"), [((), True), ([Input.IMPRESSIONS], False)])
def test_an_input_behind_an_open_transaction_is_not_idle(blocked, moves):
    driver = Driver().impressions(*shown("", 0, MINUTE, 500))
    for now in range(MINUTE, 3 * HOUR, MINUTE):
        tick(driver.clicks(*shown("", now, now + MINUTE, 5 * SECOND)), now, blocked=blocked)
    assert (driver.stored.time.watermark_ms > T0 + MINUTE) == moves
    assert (driver.stats.learned_through_ms > T0 + MINUTE) == moves


def test_the_inputs_times_are_stored_by_name():
    cursors = {name: Cursor(name, format3.Snapshot(), None) for name in Input}
    config = Driver().config
    time = EventTime(cursors, format3.EventTime(), config, Rejections())
    for name, after in zip(Input, (9 * MINUTE, 7 * MINUTE, 5 * MINUTE), strict=True):
        event = Event(0, T0 + after, 0, "c", "1", "", None, None)
        time.look(T0 + HOUR)
        time.admit(name, EventBatch.of([event]), has_room=True)
    time = EventTime(dict(reversed(cursors.items())), time.stored(), config, Rejections())
    assert time.watermark_ms == time.time_of(Input.CLICKS) == T0 + 7 * MINUTE
    assert time.time_of(Input.CONVERSIONS) == T0 + 5 * MINUTE
    assert time.runs_ahead(Input.IMPRESSIONS, Input.CLICKS)
