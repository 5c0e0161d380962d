"""No context value may cost an impression, or its click."""

import json

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smcbandit.bandit.models import model_bytes
from smcbandit.service.config.settings import EventTopic, Settings
from smcbandit.wire.limits import Limits
from smcbandit.wire.spec import Spec
from tests.support.events import DAY, Driver, click, impression

SPEC = Spec(features={"age": "numeric", "site": "categorical"}, model="beta")
BY_SITE = Spec(features={"site": "categorical"}, particles=16)
MAPPED = EventTopic("impressions", timezone="UTC")


def segments(driver):
    return {cell[2] for cell in driver.stored.cells["clicks"].by_number.values()}


def counted(value, **options):
    driver = Driver(Settings(default_spec=SPEC, **options)).wait(0, seconds=0)
    driver.impressions(value).clicks(click("x"))
    assert (driver.totals(), driver.rejected) == ({"a": (1, 1)}, {})
    return segments(driver), driver.stats.missing_context


@pytest.mark.parametrize("topic", [EventTopic("impressions"), MAPPED], ids=["plain", "mapped"])
@pytest.mark.parametrize(
    ("context", "segment", "missing"),
    [
        ({"age": float("nan"), "site": "s"}, (("site", "s"),), {"wrong_type": 1}),
        ({"age": "old", "site": {"a": 1}}, (), {"wrong_type": 2}),
        ({"age": 3, "site": "s" * 257}, (("age", 3.0),), {"too_long": 1}),
        ({1: "one", "site": "s"}, (("site", "s"),), {}),
        ("phone", (), {"wrong_type": 1}),
        ([], (), {}),
    ],
)
def test_a_value_that_cannot_be_used_counts_as_missing(topic, context, segment, missing):
    assert counted(impression("x", context=context), impressions=topic) == ({segment}, missing)


def test_so_does_a_value_that_cannot_even_be_decoded():
    event = impression("x", context={"age": 3, "site": "??"})
    cut_short = msgpack.packb(event).replace(b"??", b"\xff\xfe")
    assert counted(cut_short) == ({(("age", 3.0),)}, {"wrong_type": 1})
    huge = json.dumps([event]).encode().replace(b": 3,", b": 1e999,")
    found = counted(huge, impressions=EventTopic("impressions", "json"))
    assert found == ({(("site", "??"),)}, {"wrong_type": 1})


@pytest.mark.parametrize("timezone", ["", "UTC"], ids=["plain", "mapped"])
@pytest.mark.parametrize("age", ["nan", "inf", "-inf"])
def test_so_does_the_nan_that_python_writes_into_json(timezone, age):
    site = 'a "NaN" \\'
    text = json.dumps(impression("x", context={"site": site, "age": float(age)})).encode()
    found = counted(text, impressions=EventTopic("impressions", "json", timezone=timezone))
    assert found == ({(("site", site),)}, {"wrong_type": 1})


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.text() | st.binary() | st.floats() | st.integers(-9, 2**64 - 1),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["age", "site", "slot", "", 7]), inner)
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None)
@given(st.lists(ANYTHING, min_size=1, max_size=4))
def test_any_context_at_all_is_counted_also_after_quarantine_and_a_restart(contexts):
    events = [impression(n, DAY, context=context) for n, context in enumerate(contexts)]
    driver = Driver(Settings(default_spec=SPEC)).impressions(events)
    driver = driver.restarted().finish()
    assert (driver.totals(), driver.rejected) == ({"a": (len(events), 0)}, {})


@pytest.mark.parametrize(
    ("limits", "cause", "kept"),
    [
        (Limits(levels_per_feature=64), "too_many_levels", 64),
        (Limits(model_bytes=model_bytes(BY_SITE, 2, 11)), "no_room", 10),
    ],
)
def test_levels_past_a_limit_count_as_missing_and_leave_room_for_an_arm(limits, cause, kept):
    events = [impression(n, context={"site": n % 200}) for n in range(400)]
    driver = Driver(Settings(default_spec=BY_SITE, limits=limits)).impressions(*events)
    driver.impressions(impression("late", arm="b")).clicks(*events[::10]).finish()
    assert (driver.totals(), driver.rejected) == ({"a": (400, 40), "b": (1, 0)}, {})
    assert driver.stats.missing_context == {cause: 400 - 2 * kept}
    [notice] = driver.notices
    assert f"campaign 'c': feature 'site' counted as missing in {400 - 2 * kept}" in notice
