"""The join of conversions to clicks."""

import math
from collections import Counter

import msgpack
import numpy as np
import pytest

from smcbandit.service.config.settings import Settings
from smcbandit.stream.config import JoinSettings
from smcbandit.wire.durations import Duration
from smcbandit.wire.inputs import Input
from smcbandit.wire.limits import Limits
from tests.support.events import (
    DAY,
    HOUR,
    MINUTE,
    NOW,
    SECOND,
    T0,
    Driver,
    click,
    conversion,
    impression,
)
from tests.support.shop import selling

BAD_VALUES = [-0.01, math.inf, math.nan, 1e16, "12", True, [3], {"eur": 3}, b"\x01"]


def totals(driver):
    arms = driver.draft().arms.items()
    return {k: (arm.impressions, arm.clicks, arm.conversions, arm.total_value) for k, arm in arms}


def clicked(count=1, spec=None, **settings):
    driver = Driver(selling(spec, **settings)).tick(T0)
    return driver.impressions(*map(impression, range(count))).clicks(*map(click, range(count)))


def keep_busy(driver, from_ms, to_ms, step_ms=6 * HOUR):
    """Another campaign's traffic moves time on."""
    for after in range(from_ms, to_ms, step_ms):
        names = [f"{after}-{n}" for n in range(40)]
        driver.tick(T0 + after).impressions(
            *(impression(name, after, campaign="other") for name in names)
        )
        driver.clicks(*(click(name, after, "other") for name in names)).tick(T0 + after)
    return driver


def test_one_counts_for_a_click_or_one_for_each_id():
    driver = clicked(3, {"arms": [{"id": "a", "value": 0.25}]})
    driver.conversions(conversion(0, HOUR), conversion(0, 2 * HOUR, value=50))
    for order, value in [("x", 10), (7, 0), ("7", 99), ("x", 99), ("y", None)]:
        driver.conversions(conversion(1, HOUR, conversion_id=order, value=value))
    driver.conversions(conversion(2, HOUR, conversion_id="x", value=2.5))
    assert totals(driver) == {"a": (3, 3, 5, 0.75 + 1 + 10 + 0 + 1 + 2.5)}
    assert driver.rejected == {"duplicate_conversion": 3}


@pytest.mark.parametrize("seed", range(25))
def test_the_totals_are_exact_in_any_order_and_across_restarts(seed):
    rng, events = np.random.default_rng(seed), []
    expected, refused = {arm: np.zeros(4) for arm in "ab"}, Counter()
    for number in range(60):
        arm, after, worth = (
            "ab"[number % 2],
            int(rng.integers(5 * MINUTE)),
            int(rng.integers(9)) / 4,
        )
        is_shown, is_clicked = rng.random(2) < [0.9, 0.7]
        events += [(Input.IMPRESSIONS, impression(number, after, arm))] * int(is_shown)
        events += [(Input.CLICKS, click(number, after) | {"value": worth})] * int(is_clicked)
        expected[arm] += is_shown * np.array([1, is_clicked, 0, is_clicked * worth])
        refused["orphan_click"] += is_clicked and not is_shown
        for order in rng.choice([None, "x", 2, 3], rng.integers(4), replace=False):
            delay, copies = (
                int(rng.choice([-HOUR, -MINUTE, DAY, 7 * DAY, 8 * DAY])),
                rng.integers(1, 3),
            )
            sale = conversion(number, after + delay, conversion_id=order, value=10 + worth)
            events += [(Input.CONVERSIONS, sale)] * copies
            if not (is_shown and is_clicked):
                refused["orphan_conversion"] += copies
            elif delay in (-HOUR, 8 * DAY):
                refused["conversion_outside_window"] += copies
            else:
                expected[arm] += [0, 0, 1, 10 + worth]
                refused["duplicate_conversion"] += copies - 1
    driver = Driver(selling({"goal": "value", "particles": 16}))
    for row in rng.permutation(len(events)):
        driver.send(*events[row])
        driver = driver.restarted() if rng.random() < 0.02 else driver
    assert totals(driver.finish()) == {arm: tuple(own) for arm, own in expected.items()}
    assert driver.rejected == +refused
    assert driver.stats.campaigns["c"].errors == 0


@pytest.mark.parametrize("value", BAD_VALUES, ids=repr)
def test_a_bad_value_is_refused_by_name_and_costs_only_its_event(value):
    driver = clicked(2).conversions([conversion(0, value=value), conversion(1, value=0)])
    assert totals(driver.conversions(conversion(0, value=4))) == {"a": (2, 2, 2, 6.0)}
    assert driver.rejected == {"bad_value": 1}
    assert "`value` must be a number from 0" in driver.finish().samples[0].detail


@pytest.mark.parametrize("value", BAD_VALUES, ids=repr)
@pytest.mark.parametrize("comes_first", [False, True])
@pytest.mark.parametrize("goal", ["clicks", "conversions", "value"])
def test_a_clicks_bad_value_is_refused_only_where_it_would_count(goal, comes_first, value):
    events = [(Input.IMPRESSIONS, impression(0)), (Input.CLICKS, click(0) | {"value": value})]
    driver = Driver(selling({"goal": goal}))
    for event in events[::-1] if comes_first else events:
        driver = driver.tick(T0).send(*event).restarted()
    counted = goal != "value"
    assert totals(driver) == {"a": (1, counted, 0, counted)}
    assert driver.rejected == ({} if counted else {"bad_value": 1})


def test_a_clicks_value_that_is_not_even_text_is_passed_over():
    packed = msgpack.packb(click(0) | {"value": "ab"}).replace(b"\xa2ab", b"\xa2\xff\xfe")
    assert Driver().tick(T0).impressions(impression(0)).clicks(packed, record_ms=T0).totals() == {
        "a": (1, 1)
    }


def test_only_clicked_ids_are_kept_for_the_window_and_a_late_upload():
    driver = Driver(selling()).tick(T0).impressions([impression(n) for n in range(5000)])
    keep_busy(driver.clicks([click(n) for n in range(3)]), HOUR, 8 * DAY)
    held = Counter()
    for block in driver.stored.ids:
        held[block.outcome] += int((block.times == T0).sum())
    assert +held == {"conversions": 3}
    assert totals(driver.conversions(conversion(0, 6 * DAY)))["a"][2] == 1
    keep_busy(driver, 8 * DAY, 11 * DAY).conversions(conversion(1, MINUTE), conversion(2, 6 * DAY))
    assert keep_busy(driver, 11 * DAY, 12 * DAY).rejected == {
        "late_conversion": 1,
        "orphan_conversion": 1,
    }
    assert "c" not in {cell[0] for cell in driver.stored.cells["conversions"].by_number.values()}


@pytest.mark.parametrize("trouble", ["behind", "blocked", "absent", "sparse"])
def test_it_never_holds_the_other_inputs_back(trouble):
    def run(driver, **options):
        for after in range(0, 3 * HOUR, 10 * MINUTE):
            names = range(after, after + 70)
            driver.impressions(*(impression(n, after) for n in names))
            driver.clicks(*(click(n, after) for n in names)).tick(T0 + after + MINUTE, **options)
        return driver.stored.time.watermark_ms, driver.stats.learned_through_ms

    driver = Driver(selling()).conversions(conversion(0))
    options = {} if trouble == "sparse" else {trouble: [Input.CONVERSIONS]}
    assert run(driver, **options) == run(Driver())
    assert not driver.task.should_pause(Input.IMPRESSIONS)


def test_on_a_backlog_the_others_wait_rather_than_forget_its_clicks():
    driver = keep_busy(clicked().conversions(conversion(0)), 0, 3 * DAY)
    assert not driver.task.should_pause(Input.CLICKS)
    assert driver.tick(NOW, behind=[Input.CONVERSIONS]).task.should_pause(Input.CLICKS)


def test_past_the_limits_clicks_still_count():
    driver = clicked(5, limits=Limits(pending_clicks=3, unmatched_conversions=1))
    driver.conversions(*map(conversion, range(5)), conversion(0, conversion_id="x" * 300))
    assert totals(driver) == {"a": (5, 5, 3, 8.0)}
    assert driver.rejected == {"too_many_unmatched_conversions": 1, "id_too_long": 1}
    assert driver.stats.untracked_clicks == 2


def test_clicks_kept_for_conversions_give_way_before_impressions():
    window = JoinSettings(window=Duration.parse("1m"), lateness=Duration.parse("1m"))
    driver = Driver(selling({"particles": 16}, join=window, limits=Limits(memory_bytes=20_000_000)))
    for after in range(0, 10 * HOUR, 10 * MINUTE):
        names = range(after, after + 500)
        driver.impressions(*(impression(n, after) for n in names))
        driver.clicks(*(click(n, after) for n in names)).tick(T0 + after + SECOND)
    assert driver.rejected == {}
    assert 0 < driver.stats.untracked_clicks < 20_000


def test_turning_it_on_keeps_all_and_finds_the_recent_clicks():
    before = (
        Driver().impressions(*map(impression, range(50))).clicks(*map(click, range(5))).wait(0, 900)
    )
    after = before.restarted(selling())
    assert after.draft() == before.draft()
    assert totals(after.conversions(conversion(4, MINUTE))) == {"a": (50, 5, 1, 6.0)}


def test_a_restart_with_it_off_by_mistake_keeps_its_clicks():
    driver = clicked(2).conversions(conversion(0)).restarted(Settings())
    driver = keep_busy(driver, HOUR, DAY).restarted(selling())
    assert totals(driver.conversions(conversion(0), conversion(1, DAY))) == {"a": (2, 2, 2, 4.0)}


def test_a_goal_that_needs_it_says_that_it_is_off():
    with pytest.raises(ValueError, match=r"conversions input is off.* by conversions\.topic"):
        Settings(default_spec=selling({"goal": "conversions"}).default_spec).catalogue()
    driver = Driver().tick(T0).impressions(impression(0))
    with pytest.raises(ValueError, match="is off"):
        driver.config.catalogue.put("c", {"goal": "conversions"})
    assert "conversions input is off" in driver.tick(NOW).draft().spec_error


def test_misplaced_conversions_do_not_stop_learning_from_clicks():
    driver = Driver(selling(), num_partitions=2)
    driver.conversions(*(conversion(n, campaign=f"c{n}") for n in range(100))).tick(NOW)
    assert driver.stats.holds == (None, "misplaced_conversions")


def test_a_flood_of_ids_or_of_orphans_leaves_room_for_impressions():
    driver = clicked(limits=Limits(memory_bytes=20_000_000))
    for start in range(0, 40_000, 500):
        driver.conversions([conversion(0, conversion_id=n) for n in range(start, start + 500)])
    driver.conversions([conversion(n) for n in range(1, 2000)])
    assert driver.rejected.keys() == {"out_of_memory"}
    refused = driver.rejected["out_of_memory"]
    assert totals(driver)["a"][2] + driver.stats.joins["conversions"].unmatched + refused == 41_999
    assert driver.impressions([impression(n) for n in range(2000, 5000)]).totals()["a"][0] == 3001
