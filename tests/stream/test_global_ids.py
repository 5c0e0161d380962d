"""Clicks and conversions that name only their impression."""

from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from smcbandit.service.config.settings import OptionalEventTopic, Settings
from smcbandit.stream.config import JoinSettings
from smcbandit.stream.ingest.events import Event, EventBatch
from smcbandit.stream.join import waiting
from smcbandit.stream.join.waiting import WaitingBlock, WaitingOutcomes
from smcbandit.stream.memory import MemoryBudget
from smcbandit.transport.partitioning import home_partition
from smcbandit.wire.inputs import Input
from smcbandit.wire.limits import Limits
from smcbandit.wire.spec import Spec
from tests.support.events import (
    DAY,
    HOUR,
    MINUTE,
    NOW,
    SECOND,
    Driver,
    click,
    conversion,
    impression,
    naive_totals,
    traffic,
)

BY_CAMPAIGN = Settings(conversions=OptionalEventTopic("conversions"))
GLOBAL = replace(BY_CAMPAIGN, join=JoinSettings(ids="global"))
CAMPAIGNS = "abcdefg"


def bare(event):
    return {name: own for name, own in event.items() if name != "campaign_id"}


class Fleet:
    """A task for each partition, fed as a router would."""

    def __init__(self, settings=GLOBAL, count=3, budget=None):
        self.drivers = [Driver(settings, None, count, budget, number) for number in range(count)]
        for driver in self.drivers:
            driver.tick(NOW)

    def of(self, campaign="c"):
        return self.drivers[home_partition(campaign, len(self.drivers))]

    def send(self, source, *events):
        for driver in self.drivers:
            own = [
                e for e in events if "campaign_id" not in e or self.of(e["campaign_id"]) is driver
            ]
            driver.send(Input(source), *own)
        return self

    def restart(self, settings=None):
        """With no look at the clock, a stream's first events would wait in quarantine."""
        self.drivers = [driver.restarted(settings).tick(NOW) for driver in self.drivers]
        return self

    def finish(self):
        return sum((Counter(driver.finish().rejected) for driver in self.drivers), Counter())

    def total(self, field, source=Input.CLICKS):
        return sum(getattr(driver.stats.joins[source], field) for driver in self.drivers)


@pytest.mark.parametrize("seed", range(4))
def test_any_interleaving_gives_the_naive_count_and_the_true_number_of_orphans(seed):
    impressions, clicks = traffic(seed, count=1500, gap_ms=SECOND)
    impressions = [e | {"campaign_id": CAMPAIGNS[e["impression_id"] % 7]} for e in impressions]
    orphans = [click(f"stray-{n}", n * MINUTE) for n in range(20)]
    sent = sorted(map(bare, clicks + orphans), key=lambda event: event["ts_ms"])
    fleet, rng = Fleet(), np.random.default_rng(seed)
    queues = {"impressions": impressions, "clicks": sent}
    while any(queues.values()):
        source, size = (
            "clicks" if rng.random() < seed / 5 + 0.1 else "impressions",
            rng.integers(60),
        )
        fleet.send(source, *queues[source][:size])
        queues[source] = queues[source][size:]
    repeats = len(clicks) - len({each["impression_id"] for each in clicks})
    assert fleet.finish() == {"duplicate_impression": 150, "duplicate_click": repeats}
    for number, name in enumerate(CAMPAIGNS):
        own = (
            [e for e in some if e["impression_id"] % 7 == number] for some in (impressions, clicks)
        )
        assert fleet.of(name).totals(name) == naive_totals(*own)
    assert (fleet.total("broadcast"), fleet.total("found")) == (len(sent), len(clicks))


@pytest.mark.parametrize("campaign", [{}, {"campaign_id": None}, {"campaign_id": ""}])
def test_by_default_a_click_with_no_campaign_is_told_of_the_setting(campaign):
    driver = Driver().impressions(impression(1)).clicks(bare(click(1)) | campaign).finish()
    assert driver.rejected == {"invalid": 1}
    assert 'join.ids = "global"' in driver.samples[0].detail


def test_one_partition_has_no_copies_so_it_names_its_orphans():
    driver = Driver(GLOBAL).clicks(bare(click(1)), bare(click(2))).impressions(impression(1))
    assert (driver.finish().totals(), driver.rejected) == ({"a": (1, 1)}, {"orphan_click": 1})
    assert "a click on impression '2': no such" in driver.samples[0].detail
    assert driver.stats.joins[Input.CLICKS].broadcast == 0


def test_a_click_that_names_another_campaign_counts_for_neither_wherever_they_are():
    driver = Driver(GLOBAL).impressions(impression(1), impression(2, campaign="d"))
    driver.clicks(click(1, campaign="d")).finish()
    assert (driver.totals(), driver.totals("d")) == ({"a": (1, 0)}, {"a": (1, 0)})
    assert "that impression is of campaign 'c'" in driver.samples[0].detail


def test_copies_keep_their_values_and_order_ids_while_they_wait_and_across_a_restart():
    fleet = Fleet(replace(GLOBAL, default_spec=Spec(goal="value")))
    orders = [conversion(1, MINUTE, value=n, conversion_id=f"o{n}") for n in (10, 20, 20)]
    clicks = [click(1) | {"value": 0.5}, click(2) | {"value": "junk"}]
    fleet.send("conversions", *map(bare, orders)).send("clicks", *map(bare, clicks)).restart()
    rejected = fleet.send("impressions", impression(1), impression(2)).finish()
    arm = fleet.of().draft().arms["a"]
    assert (arm.clicks, arm.conversions, arm.total_value) == (1, 2, 30.5)
    assert rejected == {"duplicate_conversion": 1, "bad_value": 1}


def test_what_every_partition_refuses_is_counted_once():
    steady = [bare(click(f"s{n}", n * SECOND)) for n in range(100)]
    fleet = Fleet().send("clicks", *steady[:20])
    fleet.send("clicks", bare(click("wild", 365 * DAY)), *steady[20:])
    assert fleet.finish() == {"future_timestamp": 1}


def test_the_oldest_copies_give_way_and_take_no_room_from_a_click_with_a_campaign():
    fleet = Fleet(replace(GLOBAL, limits=Limits(unmatched_clicks=10)))
    fleet.send("clicks", *(bare(click(n)) for n in range(25))).send("clicks", click("own"))
    assert fleet.send("impressions", *map(impression, [14, 15, 24, "own"])).finish() == {}
    assert fleet.of().totals() == {"a": (4, 3)}
    assert fleet.total("evicted") == 3 * 15


def test_copies_leave_the_memory_to_campaigns():
    budget = MemoryBudget(30_000_000)
    fleet = Fleet(budget=budget)
    for start in range(0, 20_000, 1000):
        fleet.send("clicks", *(bare(click(start + n)) for n in range(1000)))
    assert budget.is_ample
    assert fleet.send("impressions", impression(19_999)).finish() == {}
    assert fleet.of().totals() == {"a": (1, 1)}


@pytest.mark.parametrize(("before", "after"), [(BY_CAMPAIGN, GLOBAL), (GLOBAL, BY_CAMPAIGN)])
def test_a_change_of_the_setting_keeps_the_model_and_all_that_is_pending(before, after):
    shape = bare if after is GLOBAL else dict
    fleet = Fleet(before).send("impressions", *map(impression, ["bought", "clicked", "shown"]))
    fleet.send("clicks", *map(click, ["bought", "clicked", "early"]))
    fleet.send("conversions", conversion("bought"), conversion("earlier"))
    model = fleet.of().wait(0, seconds=2).draft().arms["a"].ctr
    assert fleet.restart(after).restart().of().draft().arms["a"].ctr == model

    everything = ["bought", "clicked", "shown", "early", "earlier", "new"]
    fleet.send("clicks", *(shape(click(each, SECOND)) for each in everything))
    fleet.send("impressions", *map(impression, everything))
    fleet.send("conversions", *(shape(conversion(each, DAY)) for each in everything))
    assert fleet.finish() == {
        "duplicate_impression": 3,
        "duplicate_click": 3,
        "duplicate_conversion": 2,
    }
    arm = fleet.of().draft().arms["a"]
    assert (arm.impressions, arm.clicks, arm.conversions) == (6, 6, 6)


@pytest.mark.parametrize("is_in_quarantine", [False, True])
def test_a_sale_days_after_the_change_finds_a_click_from_before_it(is_in_quarantine):
    driver = Driver(BY_CAMPAIGN) if is_in_quarantine else Driver(BY_CAMPAIGN).tick(NOW)
    driver = driver.impressions(impression(1)).clicks(click(1)).restarted(GLOBAL)
    later = [impression(f"n{n}", DAY + n * MINUTE) for n in range(200)]
    driver.impressions(*later).clicks(*map(bare, later)).wait(0, seconds=11 * 60)
    assert driver.stored.time.horizon_ms > impression(1, HOUR)["ts_ms"]
    driver = driver.restarted().conversions(bare(conversion(1, 2 * DAY)))
    assert driver.finish().draft().arms["a"].conversions == 1


@pytest.mark.parametrize("seed", range(5))
def test_waiting_outcomes_behave_as_a_list_would(seed, monkeypatch):
    monkeypatch.setattr(waiting, "BLOCK_ROWS", 8)
    rng, store, model = np.random.default_rng(seed), WaitingOutcomes("clicks", []), []
    for step in range(400):
        keys, action = rng.integers(60, size=rng.integers(12)), rng.integers(8)
        if action < 4:
            names = [("c", f"{key}") if rng.random() < 0.3 else ("", "") for key in keys]
            new = [
                Event(int(key), step + int(rng.integers(40)), step, *own, "", None, None)
                for key, own in zip(keys, names, strict=True)
            ]
            store.add(WaitingBlock.of(batch := EventBatch.of(new), batch.is_anonymous()))
            model += new
        elif action == 4:
            assert list(store.take(np.unique(keys).astype("u8"))) == [
                e for e in model if e.key in keys
            ]
            model = [each for each in model if each.key not in keys]
        elif action == 5:
            assert list(store.expire(step)) == [
                e for e in model if e.ts_ms < step and e.campaign_id
            ]
            model = [each for each in model if each.ts_ms >= step]
        elif action == 6:
            store.evict_copies(2)
            for gone in [each for each in model if not each.campaign_id][:2]:
                model.remove(gone)
        else:
            stored = [piece.contents().waiting[0] for piece in store.pieces()]
            store = WaitingOutcomes("clicks", reversed(stored))
        assert (len(store), store.num_copies) == (len(model), sum(not e.campaign_id for e in model))
