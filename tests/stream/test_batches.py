"""Whole batches are screened at once. That must give what one event at a time gives."""

from itertools import pairwise
from statistics import median_low

import numpy as np
import pytest

from smcbandit.service.config.settings import Settings
from smcbandit.stream.ingest.reader import EventReader
from smcbandit.stream.registry import grouping
from smcbandit.stream.time.clock import InputClock
from smcbandit.wire.limits import Limits
from smcbandit.wire.spec import Controls, Spec
from tests.support.events import MINUTE, NOW, SECOND, T0, Driver, impression

SPEC = Spec(
    features={"flag": "categorical", "hour": "hour_of_day"},
    holdout=0.2,
    model="beta",
    controls=Controls(arm_resets_ms={"b": T0 + 40 * MINUTE}),
)
FLAGS = [True, 1, 1.0, "1", None, "other", ["a list"], {"a": "map"}]


def unruly(seed):
    """Ids repeat with other contents, and some events cannot be counted."""
    rng = np.random.default_rng(seed)
    return [
        impression(
            int(rng.integers(n - 30, n)) if rng.random() < 0.1 else n,
            3 * SECOND * n - int(rng.choice([0, MINUTE, 15 * MINUTE], p=[0.8, 0.17, 0.03])),
            "ab"[rng.integers(2)],
            "cd"[rng.integers(2)],
            context={"flag": FLAGS[rng.integers(len(FLAGS))], "slot": int(rng.integers(20))},
            holdout=bool(n > 500 and rng.random() < 0.2),
        )
        for n in range(1500)
    ]


def books(events, size, limits, **stamping):
    driver = Driver(Settings(default_spec=SPEC, limits=limits))
    driver.impressions(*events[:100])
    for start in range(100, len(events), size):
        driver.impressions(*events[start : start + size], **stamping)
    stored = driver.stored  # with no click read, the ledger has released nothing
    cells, ledger = (
        stored.cells["clicks"].by_number,
        stored.outcomes["clicks"].exposure.ledger.unclicked,
    )
    rejected = driver.rejected
    return (
        {name: (own.arms, own.comparison) for name, own in stored.campaigns.items()},
        {(second, cells[n]): count for second, own in ledger.items() for n, count in own.items()},
        # The repeat of a refused impression is a duplicate in its batch, and refused again later.
        (rejected.keys(), sum(rejected.values())),
        driver.stats.missing_context,
    )


@pytest.mark.parametrize("limits", [Limits(), Limits(levels_per_feature=2, campaigns=1)])
@pytest.mark.parametrize("seed", range(3))
def test_any_batch_size_keeps_the_same_books(seed, limits):
    events = unruly(seed)
    singly = books(events, 1, limits)
    assert "duplicate_impression" in singly[2][0]
    assert singly[3]["wrong_type"] > 100
    assert books(events, 37, limits) == books(events, 450, limits) == singly


def test_the_decoders_fast_path_keeps_the_same_books_as_its_checked_one(monkeypatch):
    """A record with no timestamp never takes the fast path."""
    events, checked, check = unruly(0), [], EventReader._check
    monkeypatch.setattr(EventReader, "_check", lambda *own: checked.append(1) or check(*own))
    fast = books(events, 450, Limits())
    assert len(checked) == 8, "once for each campaign, arm and holdout group"
    assert books(events, 450, Limits(), record_ms=-1) == fast
    assert len(checked) > 1400


def test_taking_a_campaign_for_steady_across_a_reset_is_caught(monkeypatch):
    monkeypatch.setattr(grouping, "_is_steady", lambda *_: True)
    assert books(unruly(0), 450, Limits()) != books(unruly(0), 1, Limits())


def test_an_inputs_time_is_the_running_maximum_of_its_median():
    rng, clock = np.random.default_rng(1), InputClock()
    stamps = T0 + 10 * np.arange(3000) + rng.integers(-2000, 2000, 3000)
    times = {}
    for start, stop in pairwise([0, *range(63, 3000, 7), 3000]):
        clock.observe(stamps[start:stop], NOW)
        times[stop] = clock.time_ms
    expected = [median_low(stamps[:63].tolist())]
    for end in range(64, 3001):
        median = median_low(stamps[end - 63 : end].tolist())
        expected.append(max(expected[-1], median if stamps[end - 1] > expected[-1] else 0))
    assert times == {stop: expected[stop - 63] for stop in times}


def test_the_first_record_does_not_set_the_time_alone():
    clock = InputClock()
    clock.observe(np.array([T0 + 40 * MINUTE, *range(T0, T0 + 100)]), NOW)
    assert T0 < clock.time_ms < T0 + 100
