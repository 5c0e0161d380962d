"""Arms' text, attributes and payloads, and `public`."""

from datetime import date
from functools import reduce

import pytest

from smcbandit.serving.chooser import Request
from smcbandit.wire.spec import parse_spec
from tests.support.live_site import Site

ARM = {"id": "a", "text": "First", "payload": {"link": "/é"}, "attributes": {"image": "dog"}}


def test_they_reach_a_choice_at_once_outlast_a_restart_and_cost_no_learning(rig):
    site = Site(rig)
    site.command("apply", "c", {"arms": [ARM, "b", "c"]})
    before = site.serve(60)
    change = site.command("apply", "c", {"arms": [ARM | {"text": "Second"}, "b", "c"]})
    assert "'a' has a new `text`, but keeps what was learned" in change.warnings[0]
    assert site.decision().arms["a"].text == "Second"
    assert site.decision().arms["a"].ctr == pytest.approx(before.arms["a"].ctr, rel=0.02)
    site.command("apply", "*", {"public": True})
    assert (before.public, site.decision().public) == (False, True)
    assert not rig.messages()[-1]["arms"]["b"].keys() & {"text", "payload"}
    rig.worker.stop()
    site.restart()
    choice = site.chooser().choose(Request("c", None, ("a",), "user", rig.now_ms), None)
    assert (choice.text, choice.payload) == ("Second", {"link": "/é"})


def test_apply_says_what_would_surprise_a_publisher(rig):
    site = Site(rig)
    site.command("apply", "c", {"arms": [ARM, "b"]})
    edited = {"arms": ["b"], "public": True, "features": {"city": "categorical"}}
    levels, unlisted = site.command("apply", "c", edited).warnings
    assert "anyone can add and read levels of 'city'" in levels
    assert "'a' is no longer listed, but is served, with no text or payload," in unlisted


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text": "x" * 501}, "text"),
        ({"attributes": {"size": 3}}, "attributes"),
        ({"payload": "é" * 2048}, "'a' takes 4,098 bytes, over 4,096"),
        ({"payload": reduce(lambda inner, _: [inner], range(9), 0)}, "nested more than 8"),
        ({"payload": float("nan")}, "'a' is not JSON"),
        ({"payload": b"bytes"}, "'a' is not JSON"),
        ({"payload": date(2027, 1, 1)}, "'a' is not JSON"),
        ({"payload": {1: 2}}, "keys must be strings"),
    ],
)
def test_content_that_no_decision_could_carry_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        parse_spec({"arms": [ARM | changes]})


def test_all_the_arms_content_has_a_bound_too():
    with pytest.raises(ValueError, match="in all, over 250,000"):
        parse_spec({"arms": [{"id": n, "payload": "x" * 4000} for n in range(63)]})
