"""Operators' changes, from the campaigns topic to what the client serves."""

import msgpack
import pytest

from smcbandit.service.admin.control import read_campaign_file
from smcbandit.service.config.settings import Settings
from smcbandit.service.storage.disk import DiskCheckpoints
from smcbandit.serving.chooser import Chooser, Request
from smcbandit.wire.records import PlainRecord
from smcbandit.wire.spec import Spec
from tests.support import defects
from tests.support.events import MINUTE, SECOND
from tests.support.live_site import RATES, Site

REVERSED = {"a": 0.05, "b": 0.1, "c": 0.3}


@pytest.fixture
def site(rig):
    """Campaign c has been discovered, and has learned that a is best and b second."""
    site = Site(rig)
    site.log([(choice, RATES[choice.arm_id]) for choice in evenly(site, 3000)])
    rig.run(300)
    assert site.decision().allocation["a"] > 0.95
    return site


def evenly(site, count):
    request = Request("c", None, tuple(RATES), None, site.rig.now_ms)
    return [Chooser(None).choose(request, site.rng.random) for _ in range(count)]


def impressions(decision):
    return sum(arm.impressions for arm in decision.arms.values())


def rates(decision):
    return {name: arm.ctr for name, arm in decision.arms.items() if name in RATES}


def test_a_spec_opens_a_campaign_before_any_traffic(rig):
    site = Site(rig)
    assert site.command("apply", "sale", {"arms": ["x", "y"]}).summary == "new spec"
    assert site.decision("sale").allocation == {"x": 0.5, "y": 0.5}
    assert site.command("apply", "sale", {"arms": ["x", "y"]}).summary == "unchanged"


def test_new_terms_and_features_keep_what_was_learned(site):
    before = site.decision()
    spec = {"floor": 0.1, "cap": 0.7, "features": {"device": ["phone"], "hour": "hour_of_day"}}
    assert site.command("apply", "c", spec).warnings == ()
    assert site.decision().allocation == pytest.approx({"a": 0.7, "b": 0.2, "c": 0.1}, abs=0.002)
    assert rates(site.decision()) == pytest.approx(rates(before), rel=0.02)


@pytest.mark.parametrize("spec", [{"model": "beta"}, {"particles": 32}])
def test_a_change_of_model_is_announced_and_keeps_each_arms_rate(site, spec):
    before = site.decision()
    (warning,) = site.command("apply", "c", spec).warnings
    assert "only each arm's overall CTR is kept" in warning
    assert rates(site.decision()) == pytest.approx(rates(before), rel=0.15)
    assert site.decision().allocation["a"] > 0.95


def test_apply_says_what_else_will_not_go_as_one_might_think(site):
    site.command("apply", "c", {"arms": ["a", "b", "c"], "features": {"device": [1, 2]}})
    arms = [{"id": "a", "state": "retired"}, {"id": "b", "prior": {"alpha": 1, "beta": 9}}]
    warnings = "\n".join(
        site.control().apply("c", {"arms": arms, "features": {"device": [1]}}).warnings
    )
    for part in ("loses a level", "of 'a' is forgotten", "prior of 'b'", "'c' is no longer listed"):
        assert part in warnings
    with pytest.raises(ValueError, match="the arms discovered, 3 arms cannot each have a floor"):
        site.control().apply("c", {"floor": 0.4})


@pytest.mark.parametrize(
    "bad", [{"flor": 0.2}, {"floor": 0.4}, b"\xc1", [1], {"model": {}}, {"controls": 1}]
)
def test_a_bad_spec_keeps_the_last_good_one_even_once_that_is_compacted_away(site, bad, caplog):
    site.write("c", {"floor": 0.1})
    site.write("c", bad)
    assert site.decision().allocation["c"] == pytest.approx(0.1)
    assert site.decision().spec_error in caplog.text

    site.rig.log._topics["campaigns"].popleft()
    site.restart()
    assert site.decision().allocation["c"] == pytest.approx(0.1)
    site.write("c", {"floor": 0.2})
    assert (site.decision().allocation["c"], site.decision().spec_error) == (0.2, None)


def test_prefixes_serve_discovered_campaigns_under_their_own_keys(rig):
    site = Site(rig, default_spec=Spec(cap=0.9))
    for key, layer in {
        "n*": {"floor": 0.1},
        "news-*": {"floor": 0.2},
        "news-2": {"cap": 0.5},
    }.items():
        site.command("apply", key, layer)
    arms = {name: site.serve(5, campaign=name).arms["a"] for name in ("x", "n", "news-1", "news-2")}
    terms = [(round(arm.floor, 2), arm.cap) for arm in arms.values()]
    assert terms == [(0, 0.9), (0.1, 0.9), (0.2, 0.9), (0.2, 0.5)]
    site.command("set_status", "news-*", "paused", "")
    assert [site.decision(name).status for name in arms] == ["active"] * 2 + ["paused"] * 2


def test_a_pause_outlasts_an_apply_and_a_restart_and_loses_nothing(site):
    before = site.decision()
    site.command("set_status", "c", "paused", "")
    site.command("apply", "c", {"floor": 0.01})
    site.restart()
    paused = site.serve(30)
    assert (paused.status, paused.allocation, impressions(paused)) == ("paused", {}, 3000)
    site.command("set_status", "c", "active", "")
    assert site.decision().allocation == pytest.approx(before.allocation, abs=0.02)


def test_a_paused_arm_gives_way_to_the_next_best(site):
    site.command("pause_arms", "c", ("a",))
    before, after = site.decision(), site.serve(30)
    assert (after.arms["a"].state, after.arms["a"].impressions) == (
        "paused",
        before.arms["a"].impressions,
    )
    assert after.allocation["b"] > 0.95
    site.command("resume_arms", "c", ("a",))
    assert site.decision().allocation["a"] > 0.95
    with pytest.raises(ValueError, match="unknown arm 'A'; did you mean 'a'"):
        site.control().pause_arms("c", ("A",))


def test_a_retired_arm_is_still_counted_and_never_served(site):
    site.log([(choice, 1.0) for choice in evenly(site, 300)])
    site.rig.run(1)
    site.command("apply", "c", {"arms": [{"id": "a", "state": "retired"}]})
    site.log([(choice, 1.0) for choice in evenly(site, 300)])
    site.rig.run(200)
    assert site.decision().allocation.keys() == {"b", "c"}
    assert (site.decision().arms["a"].state, impressions(site.decision())) == ("retired", 3600)


def test_a_freeze_holds_the_allocation_exactly_while_totals_go_on(site):
    site.command("apply", "c", {"floor": 0.1})
    site.command("set_status", "c", "frozen", "")
    held = site.decision()
    site.serve(300, REVERSED | {"new": 0.5})
    site.restart()
    site.rig.now_ms += 120 * MINUTE
    frozen = site.serve(5, REVERSED)
    assert (frozen.status, frozen.allocation, frozen.draws) == (
        "frozen",
        held.allocation,
        held.draws,
    )
    assert impressions(frozen) == 3000 + 61 * 60

    site.command("set_status", "c", "active", "")
    assert site.decision().allocation.keys() == {*RATES, "new"}
    assert site.decision().arms["c"].ctr < 0.1  # what came meanwhile was not kept for later


def attack(site, arm, count):
    site.log([(c, 1 if c.arm_id == arm else RATES[c.arm_id]) for c in evenly(site, count)])


def test_a_reset_forgets_an_attack_even_the_part_not_yet_learned(site, monkeypatch):
    defects.no_surges(monkeypatch)  # as if it had lasted
    attack(site, "c", 2000)
    site.rig.run(200)
    assert site.decision().allocation["c"] > 0.9
    attack(site, "c", 2000)
    site.rig.run(1)
    attack(site, "c", 2000)
    site.rig.now_ms += 1
    site.command("reset", "c", ())
    site.rig.run(300)
    assert site.decision().allocation == pytest.approx(dict.fromkeys(RATES, 1 / 3))
    assert impressions(site.decision()) == 9000
    assert site.serve(300).allocation["a"] > 0.9
    site.restart()
    assert site.serve(5).allocation["a"] > 0.9


def test_resetting_one_arm_leaves_the_others(site):
    before = site.decision().arms
    site.command("reset", "c", ("c",))
    after = site.decision().arms
    assert after["a"].ctr == pytest.approx(before["a"].ctr, rel=0.02)
    assert after["c"].ctr_high > 3 * before["c"].ctr_high


def test_a_deleted_campaign_leaves_and_its_pending_clicks_go_with_it(site):
    site.command("delete", "c")
    assert site.decision() is None
    assert site.rig.stats.campaigns == {}
    site.restart()
    assert site.decision() is None

    site.serve(5, {"a": 0.0})
    late = [{"impression_id": n, "campaign_id": "c", "ts_ms": site.rig.now_ms} for n in range(50)]
    site.rig.send(clicks=[late]).run(15)
    site.restart()
    assert [(arm.impressions, arm.clicks) for arm in site.decision().arms.values()] == [(60, 0)]


def test_a_campaign_deleted_while_its_worker_was_down_leaves_too(site):
    site.rig.log.send("campaigns", b"c", None)
    site.restart()
    assert site.decision() is None


@pytest.mark.parametrize("is_restarted", [False, True])
def test_an_old_decision_does_not_stand_for_want_of_an_arm(rig, is_restarted):
    site = Site(rig)
    rig.log.send("campaigns", b"new", msgpack.packb({"controls": {"status": "paused"}}))
    rig.run(3)
    assert site.decision("new").status == "paused"
    rig.log.send("campaigns", b"new", msgpack.packb({"cap": 0.9}))
    if is_restarted:
        site.restart()
    rig.run(3)
    assert site.decision("new") is None


def test_impressions_from_before_a_deletion_do_not_bring_it_back(site):
    unread = [(choice, 1.0) for choice in evenly(site, 7)]
    site.log(unread)
    site.rig.now_ms += 1
    site.rig.log.send("campaigns", b"c", None)
    site.restart()
    assert site.decision() is None
    site.serve(5, {"a": 0.0})
    site.log(unread)
    site.rig.run(12)
    assert impressions(site.decision()) == 60
    assert site.rig.stats.rejected["deleted_campaign"] == 14


def test_a_running_client_follows_a_deleted_campaign_under_a_new_group(site):
    for _ in range(3):
        site.restart()
    last = site.decision()
    site.command("delete", "c")
    site.rig.log.committed, site.rig.checkpoints = (
        None,
        DiskCheckpoints(site.rig.checkpoints.folder / "new", ""),
    )
    site.rig.log._topics["smcbandit-state"].clear()
    site.rig.start(group="renamed", start_from="end").run(2)
    assert site.serve(5).epoch > last.epoch  # which is all that a released client goes by


def test_a_campaign_waits_for_its_start_and_ends_on_a_winner_that_stands(rig):
    site, now_ms = Site(rig), rig.now_ms
    spec = {"arms": list(RATES), "floor": 0.1, "holdout": 0.1}
    spec |= {"start": now_ms + 30 * SECOND, "end": now_ms + 6 * MINUTE}
    site.command("apply", "c", spec)
    waiting = site.serve(10)
    assert (waiting.status, impressions(waiting)) == ("scheduled", 0)
    ended = site.serve(400)
    assert (ended.status, ended.winner, ended.holdout_share) == ("ended", "a", 0)
    assert ended.allocation == {"a": 1, "b": 0, "c": 0}
    assert site.serve(200, REVERSED).winner == "a"

    site.command("pause_arms", "c", ("a",))
    assert site.decision().allocation == {"b": 1, "c": 0}
    site.command("apply", "c", spec | {"end": now_ms + 600 * MINUTE})
    assert (site.decision().status, site.decision().winner) == ("active", None)


def test_a_key_or_spec_past_a_limit_opens_nothing(rig):
    site = Site(rig)
    site.write("x" * 300, {"arms": ["a"]})
    site.write("wide", {"arms": list(range(501))})
    site.write("deep", {"features": {"f": list(range(20_000))}})
    rig.log.send("campaigns", None, msgpack.packb({"arms": ["a"]}))
    assert rig.run(2).messages() == []
    assert rig.worker.report.not_ready is None


def test_a_pause_of_a_narrower_prefix_keeps_the_wider_ones_spec(rig):
    site = Site(rig)
    site.command("apply", "n*", {"cap": 0.6, "features": {"device": [1, 2]}})
    before = site.serve(60, campaign="news-1")
    for status in ("paused", "active"):
        site.command("set_status", "news-*", status, "")
        assert site.decision("news-1").status == status
    assert (site.decision("news-1").arms["a"].cap, site.decision("news-1").features) == (
        0.6,
        before.features,
    )


def test_a_prefixs_controls_reach_campaigns_that_have_their_own(site):
    site.command("apply", "c*", {"floor": 0.01})
    site.command("set_status", "c", "active", "")
    site.command("pause_arms", "c", ("a",))
    site.command("pause_arms", "*", ("b",))
    assert site.decision().allocation == {"c": 1}
    assert "still paused" in site.command("resume_arms", "c", ("a", "b")).warnings[0]

    site.command("reset", "c", ("c",))
    site.command("reset", "*", ())
    assert site.decision().allocation == {"a": 0.5, "c": 0.5}
    site.command("set_status", "*", "paused", "")
    assert "still paused" in site.command("set_status", "c", "active", "").warnings[0]
    assert site.decision().status == "paused"


@pytest.mark.parametrize("bad", [{"flor": 0.2}, {"floor": 0.4}])
def test_a_pause_works_beside_a_bad_spec(site, bad):
    site.write("c", bad)
    for status in ("paused", "active"):
        site.command("set_status", "c", status, "")
        assert site.decision().status == status
        assert site.decision().spec_error


@pytest.mark.parametrize("order", [1, -1])
def test_specs_that_cannot_hold_together_are_refused(rig, order):
    control = Site(rig).control()
    first, second = [("q-*", {"floor": 0.4}), ("q-1", {"arms": list(RATES)})][::order]
    control.apply(*first)
    with pytest.raises(ValueError, match="3 arms cannot each have a floor"):
        control.apply(*second)


def test_a_campaign_that_ends_with_no_evidence_has_no_winner(rig):
    site = Site(rig)
    (note,) = site.command("apply", "c", {"arms": ["a", "b"], "end": rig.now_ms - 1}).warnings
    assert "in the past" in note
    ended = site.decision()
    assert (ended.status, ended.winner, ended.allocation) == ("ended", None, {"a": 0.5, "b": 0.5})


def test_an_arm_that_the_floors_leave_no_room_for_is_counted_and_waits(site):
    site.command("apply", "c", {"floor": 0.3})
    first = site.serve(5, RATES | {"late": 0.1})
    assert (first.arms["late"].state, impressions(first)) == ("waiting", 3060)
    assert site.serve(20, RATES | {"late": 0.1}).arms["late"] == first.arms["late"]
    site.command("apply", "c", {"floor": 0.2})
    assert site.decision().allocation["late"] >= 0.2


def test_a_number_that_no_checkpoint_could_hold_is_refused():
    record = PlainRecord(0, 0, b"c", b'{"arms": [%d]}' % 2**70)
    assert "over 64 bits" in Settings().catalogue().read([record], "json")["c"]


def test_a_campaign_file_is_named_after_itself_and_is_never_empty(tmp_path):
    (tmp_path / "sale.toml").write_text("\ufefffloor = 0.1\r\nend = 2030-01-01T00:00:00Z")
    assert read_campaign_file(tmp_path / "sale.toml") == (
        "sale",
        {"floor": 0.1, "end": "2030-01-01T00:00:00Z"},
    )
    (tmp_path / "sale.toml").write_text("")
    with pytest.raises(ValueError, match="is empty"):
        read_campaign_file(tmp_path / "sale.toml")
