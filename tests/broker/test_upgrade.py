"""The released worker runs on a real broker, and then the present one goes on from its state."""

import json
import shutil
import time

import pytest

from smcbandit.checkpoint.envelope import format_of
from tests.support.events import SECOND, naive_totals, traffic
from tests.support.scraping import Scrape

pytestmark = pytest.mark.kafka

FEATURES = {"device": "categorical", "age": "numeric"}
SPECS = {
    "adaptive": {"features": FEATURES | {"hour": "hour_of_day"}, "holdout": 0.1, "floor": 0.02},
    "beta": {"model": "beta", "prior": {"alpha": 1, "beta": 9}, "end": "2099-01-01T00:00:00+01:00"},
    "dynamic": {"model": "dynamic", "particles": 100, "features": FEATURES, "link": "probit"},
    "static": {
        "model": "static",
        "particles": 100,
        "arms": ["a", {"id": "b", "cap": 0.9}],
        "features": {"device": ["phone", "desktop"]},
        "shared_features": ["device"],
        "constraints": [{"arm": "b", "above": "a", "softness": 1}],
    },
}


def stamped(events, shift_ms):
    return [
        event
        | {"campaign_id": name, "ts_ms": event["ts_ms"] + shift_ms, "holdout": number % 9 == 0}
        for number, event in enumerate(events)
        for name in SPECS
    ]


def ctrs(campaign):
    return {arm: own["ctr"] for arm, own in campaign["arms"].items()}


@pytest.mark.parametrize("source", ["disk", "state topic"])
def test_a_new_worker_goes_on_exactly_from_the_released_ones(deployment, released, source):
    impressions, clicks = traffic(seed=7, count=1200, gap_ms=SECOND // 2)
    shift_ms = int(1000 * time.time()) - clicks[-1]["ts_ms"]
    first = [each for each in impressions if each["impression_id"] < 800]
    # Some clicks come before their impressions, and others only after the upgrade.
    early = [each for n, each in enumerate(clicks) if n % 3]
    waiting = {each["impression_id"] for each in early} - set(range(800))

    deployment.environment |= {"PYTHONPATH": released, "SMCBANDIT_START_FROM": "beginning"}
    deployment.create_topics(partitions=1)
    for name, spec in SPECS.items():
        (deployment.folder / f"{name}.json").write_text(json.dumps(spec))
    assert deployment.command("campaign", "apply", *(f"{k}.json" for k in SPECS)).returncode == 0
    deployment.send(stamped(first, shift_ms), stamped(early, shift_ms))
    old = deployment.start_worker()
    counted = naive_totals(first, [each for each in early if each["impression_id"] < 800])
    deployment.wait_for_totals(dict.fromkeys(SPECS, counted))
    old.stop()
    heads = list(deployment.folder.glob("smcbandit-state/*/*.checkpoint"))
    assert {format_of(head.read_bytes()) for head in heads} == {2}
    before = json.loads(deployment.command("checkpoint", "inspect", "--json").stdout)
    assert before["unmatched clicks"] >= len(SPECS) * len(waiting) > 0
    assert deployment.command("checkpoint", "export", "models").returncode == 0

    del deployment.environment["PYTHONPATH"]
    if source == "disk":
        deployment.environment["SMCBANDIT_STATE_TOPIC"] = f"{deployment.group}-emptied"
        deployment.topics["emptied"] = deployment.environment["SMCBANDIT_STATE_TOPIC"]
        deployment.create_topics(partitions=1)
    else:
        shutil.rmtree(deployment.folder / "smcbandit-state")
    after = json.loads(deployment.command("checkpoint", "inspect", "--json").stdout)
    for name, campaign in after.pop("campaigns").items():
        # The draws and the traffic behind them are sampled otherwise, and `adaptive` is split.
        was, error = before["campaigns"][name], 0.05 if "features" in SPECS[name] else 0.01
        assert ctrs(campaign) == pytest.approx(ctrs(was), rel=error)
        assert campaign["allocation"] == pytest.approx(was["allocation"], abs=error)
    assert after.pop("pending clicks") == 0
    assert after.items() <= before.items()
    export = json.loads(deployment.command("checkpoint", "inspect", "models", "--json").stdout)
    assert export["campaigns"].keys() == SPECS.keys()

    new = deployment.start_worker()
    deployment.send(stamped(impressions[700:], shift_ms), stamped(clicks, shift_ms))
    deployment.wait_for_totals(dict.fromkeys(SPECS, naive_totals(impressions, clicks)))
    latest = deployment.latest()
    assert (latest["static"]["arms"]["b"]["cap"], latest["adaptive"]["holdout_share"]) == (0.9, 0.1)
    assert all(each["allocation"]["b"] > 0.6 and not each["spec_error"] for each in latest.values())
    assert Scrape(new.port).values("model_errors_total") == [0]
    assert ("using the mirror" in new.log) == (source == "state topic")
