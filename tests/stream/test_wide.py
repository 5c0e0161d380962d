"""Features with more levels than a decision has columns, from events to a client's shares."""

import json
import subprocess
import sys

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from smcbandit import Bandit
from smcbandit.bandit.state import BanditState
from smcbandit.checkpoint import envelope, format3
from smcbandit.cli.status import print_decisions
from smcbandit.service.config.settings import Settings
from smcbandit.serving.rule import Rule
from smcbandit.wire.codec import decode_decision, encode, encode_decision
from smcbandit.wire.decisions import Decision
from smcbandit.wire.limits import Limits
from smcbandit.wire.spec import parse_spec
from tests.support.events import MINUTE, SECOND, Driver, impression
from tests.support.sameness import differences

SITES = 120
FEATURES = {"site": "categorical", "device": "categorical", "age": {"min": 0, "max": 100}}


def liked_at(site):
    return "ab"[site % 2]


@pytest.fixture(scope="module", params=[1.0, 1.5], ids=["plain", "valued"])
def driver(request):
    """Each site has four times the CTR on one arm. The device makes no difference."""
    spec = parse_spec({"arms": ["a", {"id": "b", "value": request.param}], "features": FEATURES})
    rng, driver = np.random.default_rng(1), Driver(Settings(default_spec=spec))
    for second in range(6):
        sites, arms, devices = rng.integers([SITES, 2, 3], size=(6000, 3)).T.tolist()
        shown = [
            impression(
                f"{second}-{n}",
                second * SECOND,
                "ab"[arm],
                context={"site": site, "device": device},
            )
            for n, (site, arm, device) in enumerate(zip(sites, arms, devices, strict=True))
        ]
        rates = [0.4 if e["arm_id"] == liked_at(e["context"]["site"]) else 0.1 for e in shown]
        driver.impressions(shown).clicks(
            [e for e, p in zip(shown, rates, strict=True) if rng.random() < p]
        )
    return driver.wait(6 * SECOND, 60).finish()


def shares(decision, context):
    rule = Rule(decision)
    arms, learned, _ = rule.shares(rule.segment(context, 0), None)
    return dict(zip(arms, learned, strict=True))


def test_every_site_is_served_its_best_arm_as_the_model_would(driver):
    decision = decode_decision(encode(driver.stats.published["c"], "json"), "json")
    assert decision.draws.columns == 32
    bandit = Bandit(BanditState.restore(driver.stored.campaigns["c"].bandit), None)
    for site in range(SITES):
        served = shares(decision, context := {"site": site, "device": 1})
        assert served[liked_at(site)] > 0.9
        assert served == pytest.approx(bandit.allocation(context), abs=0.03)


RELEASED_CLIENT = """
import json, sys
from smcbandit.serving.rule import Rule
from smcbandit.wire.codec import decode_decision
rule = Rule(decode_decision(sys.stdin.buffer.read(), "json"))
assert not hasattr(rule.decision, "effects")
segments = [rule.segment({"site": site}, 0) for site in range(int(sys.argv[1]))]
print(json.dumps([dict(zip(*rule.shares(segment, None)[:2])) for segment in segments]))
"""


def test_the_released_client_serves_the_busiest_levels_and_takes_the_rest_for_unknown(
    driver, released
):
    decision = driver.stats.published["c"]
    command = [sys.executable, "-c", RELEASED_CLIENT, str(SITES)]
    answer = subprocess.check_output(command, input=encode(decision, "json"), cwd=released)
    [drawn] = [each.levels for each in decision.features if each.name == "site"]
    assert {each.context.get("site") for each in decision.segments} <= {None, *drawn}
    assert json.loads(answer) == [
        shares(decision, {"site": site if str(site) in drawn else "unknown"})
        for site in range(SITES)
    ]


def test_status_says_which_feature_matters(driver, capsys):
    importance = (decision := driver.stats.published["c"]).importance
    assert importance["site"].arms > 0.5 > 0.1 > importance["device"].arms
    print_decisions({"c": decision})
    remarks = [line for line in capsys.readouterr().out.splitlines() if "feature" in line]
    assert f"'site' sets the arms apart by about {importance['site'].arms:.0%}" in remarks[0]


def test_a_decision_too_large_for_its_topic_gives_up_its_effects_before_its_draws(driver):
    decision = replace(driver.stats.published["c"], segments=[])
    most = len(encode(decision, "json")) - 1
    smaller = decode_decision(encode_decision(decision, "json", most), "json")
    assert (smaller.effects, smaller.draws) == (decision.effects[:-1], decision.draws)


def test_effects_that_do_not_fit_their_arms_make_a_decision_unreadable(driver):
    plain = msgspec.to_builtins(driver.stats.published["c"])
    plain["effects"][0]["levels"].pop()
    with pytest.raises(msgspec.ValidationError, match="a number for each level and arm"):
        msgspec.convert(plain, Decision)


def test_a_decision_stays_small_however_many_levels_matter():
    spec = parse_spec({"arms": list(range(10)), "features": {"site": "categorical"}})
    driver, rng = Driver(Settings(default_spec=spec)), np.random.default_rng(1)
    shown = [
        impression(n, arm=str(arm), context={"site": f"a-long-name-of-site-{site}.example"})
        for n, (site, arm) in enumerate(rng.integers([9000, 10], size=(20_000, 2)).tolist())
    ]
    driver.impressions(*(shown[n::4] for n in range(4))).clicks(shown[::5]).wait(0, 60).finish()
    assert driver.stats.missing_context == {}
    assert 200_000 < len(encode(driver.stats.published["c"], "json")) < 256_000


def test_many_arms_and_numbers_still_have_draws():
    features = {f"x{n}": {"min": 0, "max": 1} for n in range(20)}
    spec = parse_spec({"arms": list(range(200)), "features": features, "particles": 16})
    driver = Driver(Settings(default_spec=spec)).impressions(impression(1, arm="0")).finish()
    assert driver.draft().draws.columns == 21


def test_a_busy_newcomer_takes_the_place_of_a_rare_level():
    spec = parse_spec({"features": {"site": "categorical"}})
    driver = Driver(Settings(default_spec=spec, limits=Limits(levels_per_feature=8)))
    for minute in range(0, 40, 2):
        sites = ["old"] * 50 + (["new"] * 50 if minute else [f"rare-{n}" for n in range(7)])
        shown = [
            impression(f"{minute}-{n}", minute * MINUTE, context={"site": site})
            for n, site in enumerate(sites)
        ]
        driver.impressions(shown).clicks(shown[::10]).wait(minute * MINUTE, 2)
    [feature] = driver.draft().features
    assert {"old", "new"} <= set(feature.levels)
    assert len(feature.levels) <= 8


def test_when_memory_is_short_a_context_in_use_is_still_learned():
    spec = parse_spec({"features": {"site": "categorical"}})
    driver = Driver(Settings(default_spec=spec, limits=Limits(memory_bytes=50_000_000)))
    driver.impressions([impression(n, context={"site": n}) for n in range(3000)])
    missing = driver.stats.missing_context
    driver.impressions([impression(f"again-{n}", context={"site": 0}) for n in range(9)])
    assert driver.stats.missing_context == missing != {}


def test_counts_that_wait_for_a_fit_survive_a_restart():
    spec = parse_spec({"arms": ["a", "b"], "features": {"site": "categorical"}})
    bandit = Bandit.from_spec(spec, seed=1)
    bandit.update(0, [("ab"[n % 2], {"site": n // 2}, 1000, 20) for n in range(2000)])
    bandit.update(0, [("a", {"site": 1}, 100, 9)])
    assert bandit.state.model.contexts.waiting
    data = envelope.encode(bandit.state.stored())
    restored = BanditState.restore(envelope.decode(data, format3.BanditState))
    assert list(differences(bandit.state, restored)) == []
