"""The worker and the client's rule together, over a log in memory."""

import numpy as np
import pytest

from smcbandit.bandit.adaptive import filter as driver
from smcbandit.cli.status import print_decisions
from smcbandit.serving import features
from smcbandit.serving.chooser import Chooser
from smcbandit.wire.durations import Duration
from smcbandit.wire.limits import Limits
from smcbandit.wire.spec import Spec
from tests.support.events import DAY, HOUR, MINUTE, impression
from tests.support.live_site import RATES, Site


def test_the_holdout_shows_the_lift_that_the_true_rates_imply(rig):
    decision = Site(rig, default_spec=Spec(holdout=0.2)).serve(1200, step=10, each_step=150)
    true_lift = RATES["a"] / np.mean(list(RATES.values())) - 1
    assert 0.3 < decision.lift.low < true_lift < decision.lift.high
    assert decision.lift.holdout_impressions == pytest.approx(0.2 * 18_000, rel=0.06)
    assert decision.arms["a"].probability_best > 0.99
    assert decision.expected_loss < 0.001
    assert decision.mismatch < 0.01


def test_equal_arms_show_no_lift_and_a_cost_to_stopping_early(rig):
    site, equal = Site(rig, default_spec=Spec(holdout=0.2)), dict.fromkeys(RATES, 0.05)
    early, late = site.serve(60, equal), site.serve(900, equal, step=10, each_step=200)
    assert early.expected_loss > 2 * late.expected_loss > 0
    assert late.lift.low < 0 < late.lift.high


def test_a_server_that_ignores_the_decisions_is_reported(rig):
    site = Site(rig)

    def evenly(_, request):
        choice = Chooser(None).choose(request, site.rng.random)
        return [(choice, RATES[choice.arm_id])]

    assert site.serve(900, visit=evenly).mismatch == pytest.approx(2 / 3, abs=0.1)


def test_an_arm_retires_when_its_share_brings_nothing_and_returns_when_served(rig):
    site, without_a = Site(rig), {"b": 0.1, "c": 0.05}
    site.serve(200)
    assert site.serve(500, without_a, step=20).arms["a"].state == "active"
    gone = site.serve(200, without_a, step=20)
    assert (gone.arms["a"].state, set(gone.allocation)) == ("idle", {"b", "c"})
    assert site.serve(10).allocation["a"] > 0.8  # it has kept what was known of it


@pytest.mark.parametrize("spec", [Spec(floor=0), Spec(arms=["a"])], ids=["starved", "listed"])
def test_a_starved_or_listed_arm_never_retires(rig, spec):
    site = Site(rig, default_spec=spec)
    site.serve(100, {"a": 0.5, "b": 0.0})
    decision = site.serve(1500, {"b": 0.0} if spec.arms else {"a": 0.5}, step=30)
    assert {arm.state for arm in decision.arms.values()} == {"active"}


def test_no_traffic_at_all_retires_no_arm(rig):
    site = Site(rig)
    site.serve(60)
    rig.now_ms += DAY
    assert {arm.state for arm in site.serve(0).arms.values()} == {"active"}


def test_an_idle_discovered_campaign_leaves_with_a_tombstone(rig):
    site = Site(rig, limits=Limits(idle_time=Duration.parse("2h")))
    for name in ("discovered", "stated", "paused"):
        site.serve(5, campaign=name)
    site.command("apply", "stated", {"floor": 0.1})
    site.command("set_status", "paused", "paused", "")
    site.serve(6600, campaign="busy", step=600)
    assert site.decision("discovered")
    site.serve(1200, campaign="busy", step=600)
    assert [r.key for r in rig.log.scan("decisions") if r.value is None] == [b"discovered"]
    assert set(rig.stats.campaigns) == {"stated", "paused", "busy"}


def test_a_long_idle_arm_is_forgotten(rig):
    site = Site(rig, limits=Limits(idle_time=Duration.parse("2h")))
    site.serve(100)
    assert site.serve(9000, {"b": 0.1, "c": 0.1}, step=300).arms.keys() == {"b", "c"}


def test_a_waiting_arm_is_served_once_another_has_left(rig):
    spec, limits = Spec(floor=0.4), Limits(idle_time=Duration.parse("2h"))
    site = Site(rig, default_spec=spec, limits=limits)
    site.serve(10, {"a": 0.1, "b": 0.1})
    rates = {"b": 0.1, "late": 0.1}
    assert site.serve(10, rates).arms["late"].state == "waiting"
    assert site.serve(9000, rates, step=300).allocation.keys() == {"b", "late"}


def test_a_level_seen_only_by_a_waiting_arm_expires(rig):
    spec = Spec(arms=["a", "b"], floor=0.4, features={"story": "categorical"})
    site = Site(rig, default_spec=spec, limits=Limits(idle_time=Duration.parse("2h")))
    rig.send([impression("once", arm="late", context={"story": "old"})])
    assert site.serve(6000, {"a": 0.1, "b": 0.1}, step=600).features[0].levels == ["old"]
    assert site.serve(3000, {"a": 0.1, "b": 0.1}, step=600).features == []


@pytest.mark.parametrize(("eligible", "remarked"), [("ab", True), ("abs", False)])
def test_an_arm_with_a_small_fixed_share_that_is_never_served_draws_a_remark(
    rig, capsys, eligible, remarked
):
    shares = {"a": 0.48, "b": 0.48, "s": 0.04}
    site = Site(rig)
    site.command(
        "apply", "c", {"arms": [{"id": k, "floor": v, "cap": v} for k, v in shares.items()]}
    )
    print_decisions({"c": site.serve(100, dict.fromkeys(eligible, 0.02), each_step=500)})
    assert ("c: 's' lately had none of the impressions due" in capsys.readouterr().out) == remarked


def back_and_forth_in_a_quiet_half_day(rig):
    site = Site(rig)
    shown = [impression(n, arm="abc"[n % 3]) for n in range(3000)]
    rig.send([shown], [shown[:299]])
    rig.run(600)
    shares = []
    for _ in range(72):
        rig.now_ms += 10 * MINUTE
        shares.append(list(site.serve(0).allocation.values()))
    assert sorted(shares[0])[1] > 0.05  # the race is open, so noise would show
    moves = np.diff(shares, axis=0)
    return (np.abs(moves).sum(axis=0) - np.abs(moves.sum(axis=0))).max()


def test_with_no_new_evidence_the_allocation_does_not_flap(rig):
    assert back_and_forth_in_a_quiet_half_day(rig) < 0.05


def test_renewing_the_particles_while_quiet_is_caught(rig, monkeypatch):
    monkeypatch.setattr(driver, "_LONGEST_QUIET_DAYS", 0)
    assert back_and_forth_in_a_quiet_half_day(rig) > 0.05


def believed_ratio(site):
    """Of the worse arm's CTR to the better's, when the worse one has had the top slot."""

    def page(_, request):
        swapped = site.rng.random() < 0.1
        return [
            (
                Chooser(None).choose(
                    request._replace(context={"slot": slot}, eligible=(arm,)), site.rng.random
                ),
                {"good": 0.3, "poor": 0.2}[arm] / slot**2,
            )
            for slot, arm in enumerate(["good", "poor"] if swapped else ["poor", "good"], start=1)
        ]

    arms = site.serve(400, step=10, each_step=200, visit=page).arms
    return arms["poor"].ctr / arms["good"].ctr


def test_the_slot_is_a_feature_without_being_asked_for(rig):
    assert believed_ratio(Site(rig)) == pytest.approx(2 / 3, abs=0.12)


def test_ignoring_the_slot_is_caught(rig, monkeypatch):
    monkeypatch.setattr(features, "_MOST_SLOTS", 0)
    assert believed_ratio(Site(rig)) > 1.5


def test_slots_that_nobody_asked_about_never_cost_an_impression(rig):
    site, slots = Site(rig), iter([[], 1.5, "x" * 999, *range(100)])

    def page(chooser, request):
        return [
            (chooser.choose(request._replace(context={"slot": next(slots)}), site.rng.random), 0)
        ]

    decision = site.serve(5, each_step=103, visit=page)
    assert sum(arm.impressions for arm in decision.arms.values()) == 103
    assert len(decision.features[0].levels) == 16


def test_the_hour_is_learned_in_the_campaigns_time_zone(rig):
    spec = Spec(features={"hour": "hour_of_day", "day": "day_of_week"}, timezone="Asia/Tokyo")
    site = Site(rig, default_spec=spec)

    def is_morning(ts_ms):
        return (ts_ms // HOUR + 9) % 24 < 12

    def page(chooser, request):
        choice = chooser.choose(request, site.rng.random)
        return [(choice, 0.2 if (choice.arm_id == "early") == is_morning(request.ts_ms) else 0.1)]

    decision = site.serve(3 * 86_400, {"early": 0, "late": 0}, step=3600, each_step=400, visit=page)
    assert decision.segments[0].context == {"hour": "8", "day": "sun"}  # 23:00 on Saturday in UTC
    rule = site.chooser()._rule
    for hours, best in ((9, "late"), (21, "early")):
        arms, shares, _ = rule.shares(rule.segment(None, rig.now_ms - DAY + hours * HOUR), None)
        assert shares[arms.index(best)] > 0.8


def test_the_draws_agree_with_the_ready_allocations(rig):
    site = Site(rig, default_spec=Spec(features={"device": "categorical", "age": "numeric"}))

    def page(chooser, request):
        context = {"device": int(site.rng.integers(2)), "age": site.rng.normal(40, 10)}
        choice = chooser.choose(request._replace(context=context), site.rng.random)
        return [(choice, 0.13 if choice.arm_id == "ab"[context["device"]] else 0.1)]

    decision = site.serve(400, visit=page)
    rule = site.chooser()._rule
    assert len(decision.segments) == 16
    for context, allocation in ((each.context, each.allocation) for each in decision.segments):
        segment = rule.segment(context, 0)
        assert rule.shares(segment, None).learned == [allocation[arm] for arm in "abc"]
        # An unseen arm makes the rule work from the draws, and takes a quarter.
        from_draws = np.array(rule.shares(segment, (*"abc", "new")).learned[:3]) / 0.75
        assert from_draws == pytest.approx([allocation[arm] for arm in "abc"], abs=0.09)
