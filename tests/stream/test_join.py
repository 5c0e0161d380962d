import numpy as np
import pytest

from smcbandit.service.config.settings import Settings
from smcbandit.stream.join import id_table
from smcbandit.wire.inputs import Input
from smcbandit.wire.limits import Limits
from smcbandit.wire.spec import Spec
from tests.support.events import (
    BOTH,
    DAY,
    HOUR,
    MINUTE,
    NOW,
    SECOND,
    T0,
    Driver,
    click,
    impression,
    naive_totals,
    traffic,
)


def steady(start, stop, gap=10 * SECOND):
    return [impression(f"steady-{after}", after, "steady") for after in range(start, stop, gap)]


@pytest.mark.parametrize("click_first", [False, True])
@pytest.mark.parametrize("delay", [-5 * MINUTE, -SECOND, 0, 30 * MINUTE])
def test_a_click_joins_in_either_order(click_first, delay):
    driver = Driver()
    steps = [lambda: driver.impressions(impression(1)), lambda: driver.clicks(click("1", delay))]
    for step in reversed(steps) if click_first else steps:
        step().wait(0, seconds=3)
    assert driver.finish().totals() == {"a": (1, 1)}
    assert driver.rejected == {}


@pytest.mark.parametrize("delay", [-5 * MINUTE - 1, 30 * MINUTE + 1])
def test_a_click_outside_the_window_does_not_spoil_a_good_one(delay):
    driver = Driver().clicks(click(1, delay), click(1)).impressions(impression(1)).finish()
    assert driver.totals() == {"a": (1, 1)}
    assert driver.rejected == {"click_outside_window": 1}


def test_repeats_and_orphans_are_counted_by_reason():
    driver = Driver().clicks(click("x"), click("y"), click("y"), click(1), click(1))
    driver.impressions(impression(1), impression("1", arm="b")).wait(0, seconds=3)
    driver.clicks(*[click(1, SECOND)] * 3).impressions(impression(1, MINUTE)).finish()
    assert driver.totals() == {"a": (1, 1)}
    assert driver.rejected == {"orphan_click": 3, "duplicate_click": 4, "duplicate_impression": 2}


def test_an_impression_id_belongs_to_its_campaign():
    driver = Driver().impressions(impression(1), impression(1, campaign="d"))
    driver.clicks(click(1, campaign="d")).finish()
    assert (driver.totals("c"), driver.totals("d")) == ({"a": (1, 0)}, {"a": (1, 1)})


def test_events_count_while_their_ids_are_kept_and_are_named_after_that():
    events = steady(0, HOUR, SECOND)
    driver = Driver().impressions(impression("old"), *events).clicks(*events)
    driver.wait(0, seconds=11 * 60)
    oldest = driver.stored.time.watermark_ms - T0 - 40 * MINUTE
    assert oldest > 19 * MINUTE
    driver.impressions(impression(1, oldest), impression(2, oldest - 1), impression("old"))
    driver.clicks(click(1, oldest), click("old", SECOND)).finish()
    assert driver.totals()["a"] == (2, 1)
    assert driver.rejected == {"late_impression": 2, "late_click": 1}


def test_an_unread_click_topic_holds_time_back():
    driver = Driver().impressions(impression(1), *steady(0, DAY, MINUTE))
    for second in range(120):
        driver.tick(second * SECOND, behind=[Input.CLICKS])
    assert driver.clicks(click(1, SECOND)).finish().totals()["a"] == (1, 1)


def test_an_idle_click_topic_that_wakes_with_a_backlog_loses_nothing():
    driver = Driver().wait(0, seconds=60).impressions(impression(1), *steady(0, DAY, MINUTE))
    assert driver.clicks(click(1, SECOND)).finish().totals()["a"] == (1, 1)


def test_wall_time_never_evicts_an_id():
    driver = Driver().impressions(impression(1), *steady(0, MINUTE, SECOND))
    driver.wait(0, seconds=40).wait(7 * DAY, seconds=40).clicks(click(1, 29 * MINUTE))
    assert driver.finish().totals()["a"] == (1, 1)


@pytest.mark.parametrize("position", [0, 5, 40])
@pytest.mark.parametrize(
    ("ts_ms", "reason"),
    [(T0 + DAY, "future_timestamp"), (T0 // 1000, "bad_timestamp"), (T0 * 1000, "bad_timestamp")],
)
def test_one_wild_timestamp_costs_only_its_own_event(position, ts_ms, reason):
    events = steady(0, 50 * SECOND, SECOND)
    events.insert(position, impression("wild", ts_ms=ts_ms))
    driver = Driver().impressions(*events).finish()
    assert driver.totals() == {"steady": (50, 0)}
    assert driver.rejected == {reason: 1}


def test_a_timestamp_is_judged_against_its_records():
    driver = Driver().impressions([impression(n, DAY) for n in range(20)], record_ms=T0)
    driver.impressions(impression("stampless", ts_ms=None), record_ms=T0).clicks(click("stampless"))
    assert driver.finish().totals() == {"a": (1, 1)}
    assert driver.rejected == {"future_timestamp": 20}


def test_a_timestamp_may_have_a_fraction():
    events = [impression(n, n + 0.5) for n in range(5)]
    driver = Driver().impressions(*events, record_ms=T0).finish()
    assert driver.stats.latest_event_ms == T0 + 4


def test_a_batch_from_a_wrong_clock_does_not_make_the_others_late():
    driver = Driver().impressions(*steady(0, MINUTE, SECOND))
    driver.impressions([impression(n, 50 * MINUTE) for n in range(500)]).wait(0, seconds=40)
    assert driver.impressions(*steady(MINUTE, 2 * MINUTE, SECOND)).finish().rejected == {}


def test_a_burst_of_records_from_a_wrong_clock_does_not_make_the_others_late():
    driver = Driver().wait(0, seconds=40).impressions(*steady(0, MINUTE, 50))
    driver.impressions(*(impression(n, 30 * MINUTE) for n in range(400))).wait(MINUTE, seconds=40)
    assert driver.impressions(*steady(MINUTE, 2 * MINUTE, 50)).finish().rejected == {}


def test_a_run_of_wild_timestamps_does_not_vouch_for_itself():
    wild = [impression(n, 365 * DAY + n) for n in range(25)]
    driver = Driver().impressions(*steady(0, HOUR), *wild, *steady(HOUR, 2 * HOUR)).finish()
    assert driver.rejected == {"future_timestamp": 25}


def test_a_wild_timestamp_with_no_witness_does_not_carry_learning_into_the_future():
    driver = Driver().impressions(*steady(0, HOUR), impression(1, 365 * DAY)).wait(0, seconds=5)
    assert driver.totals()["a"] == (1, 0)
    assert driver.stats.learned_through_ms < NOW + 2 * HOUR


@pytest.mark.parametrize("after_the_gap", [1, 3, 30])
def test_a_real_gap_loses_nothing(after_the_gap):
    events = steady(0, 5 * MINUTE) + steady(9 * DAY, 9 * DAY + after_the_gap * 2 * HOUR, 2 * HOUR)
    driver = Driver().impressions(*events).wait(0, seconds=3)
    assert driver.totals() == {"steady": (len(events), 0)}


@pytest.mark.parametrize("seed", range(6))
def test_any_interleaving_gives_the_naive_count(seed):
    impressions, clicks = traffic(seed=0, count=3000, gap_ms=5 * SECOND)
    expected, rng, driver = naive_totals(impressions, clicks), np.random.default_rng(seed), Driver()
    # Each input is also out of order, by less than the lateness.
    queues = [
        sorted(events, key=lambda event: event["ts_ms"] + rng.integers(9 * MINUTE))
        for events in (impressions, clicks)
    ]
    wall_ms = 0
    while any(queues):
        source, size = int(rng.random() < (0.02, 0.2, 0.8)[seed % 3]), rng.integers(1, 40)
        batch, queues[source] = queues[source][:size], queues[source][size:]
        (driver.clicks if source else driver.impressions)(*([batch] if seed < 3 else batch))
        wall_ms += 10 * SECOND
        driver.tick(wall_ms, behind=[k for k, queue in zip(BOTH, queues, strict=True) if queue])
    assert driver.finish().totals() == expected
    assert set(driver.rejected) == {"duplicate_impression", "duplicate_click"}


def test_memory_follows_the_window_and_not_the_stream(monkeypatch):
    monkeypatch.setattr(id_table, "BLOCK_ROWS", 256)
    settings = Settings(default_spec=Spec(features={"n": "numeric"}))
    driver = Driver(settings)
    for hour in range(12):
        events = [
            impression(f"{hour}-{n}", hour * HOUR + n * SECOND, context={"n": n})
            for n in range(3600)
        ]
        for start in range(0, 3600, 600):
            driver.impressions(*events[start : start + 600])
            driver.clicks(*events[start : start + 600 : 5])
            driver.tick(T0 + hour * HOUR + (start + 600) * SECOND)
    state, clicks = driver.stored, driver.stored.outcomes["clicks"]
    assert driver.totals() == {"a": (12 * 3600, 12 * 720)}
    assert driver.task.memory_bytes < 1_000_000
    assert sum(len(block.keys) for block in state.ids) < 2 * 3600
    assert len(state.cells["clicks"].by_number) <= 65
    assert len(clicks.exposure.ledger.unclicked) + len(clicks.exposure.delays.open) < 1000


def test_full_buffers_refuse_by_name():
    driver = Driver(Settings(limits=Limits(pending_impressions=10, unmatched_clicks=2)))
    driver.impressions(*map(impression, range(12))).clicks(*map(click, "xyz")).finish()
    assert driver.rejected == {"too_many_pending": 2, "too_many_unmatched": 1, "orphan_click": 2}
