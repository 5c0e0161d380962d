"""The guide's way from history to a shadow run."""

import json
import time

import pytest

from smcbandit.priors import PriorModel
from tests.priors.test_learned_priors import history
from tests.support.events import DAY, SECOND, T0, click, impression, naive_totals, traffic

pytestmark = pytest.mark.kafka


def moved(events, by_ms):
    return [event | {"ts_ms": event["ts_ms"] + by_ms} for event in events]


@pytest.mark.parametrize("routing", ["off", "embedded"])
def test_history_is_the_start_and_none_of_it_is_counted_twice(deployment, routing):
    now_ms = int(1000 * time.time())
    shown, clicks = (moved(own, now_ms - 20 * DAY - T0) for own in traffic(1, 2000, 60 * SECOND))
    for name, events in (("shown.jsonl", shown), ("clicks.jsonl", clicks)):
        (deployment.folder / name).write_text("".join(json.dumps(each) + "\n" for each in events))
    (deployment.folder / "shadow.toml").write_text("[default_spec]\nshadow = true")
    deployment.environment |= {"SMCBANDIT_CONFIG": "shadow.toml"}
    saved = deployment.command("dry-run", "shown.jsonl", "clicks.jsonl", "--save", "start")
    assert "Saved 1 campaigns to start." in saved.stderr

    deployment.create_topics(partitions=2)
    deployment.environment["SMCBANDIT_ROUTING"] = routing
    deployment.create_topics(partitions=2)  # the routers' too
    other = moved([impression(0, campaign="other")], now_ms - 120 * SECOND - T0)
    deployment.send([*shown[-200:], *other], clicks[-20:])  # their records' times are now
    imported = deployment.command("checkpoint", "import", "start")
    assert imported.returncode == 0, imported.stderr
    deployment.start_worker()
    expected = naive_totals(shown, clicks)
    deployment.wait_for_totals({"c": expected, "other": {"a": (1, 0)}})
    assert deployment.latest()["c"]["allocation"]["b"] > 0.6

    live = [impression(f"n{n}", arm="ab"[n % 2], propensity=0.5) for n in range(10)]
    deployment.send(*(moved(own, now_ms - T0) for own in (live, [click("n1")])))
    deployment.wait_until(lambda: deployment.latest()["c"]["shadow"]["impressions"] == 10)
    assert "in shadow: too early to estimate the gain" in deployment.command("status", "c").stdout


def test_learned_priors_reach_a_campaigns_first_decision(deployment):
    rows = history(2, campaigns=60)
    PriorModel.fit(rows).save(deployment.folder / "priors.json")
    worst, *_, best = sorted(rows, key=lambda row: row["logit"])
    arms = [{"id": name, "text": row["text"]} for name, row in (("a", worst), ("b", best))]
    (deployment.folder / "story.json").write_text(json.dumps({"arms": arms}))
    deployment.create_topics(partitions=1)
    deployment.start_worker(wait=False)
    applied = deployment.command("campaign", "apply", "story.json", "--priors", "priors.json")
    assert "story: learned lifts: a -" in applied.stdout, applied.stderr
    assert deployment.wait_until(deployment.latest)["story"]["allocation"]["b"] > 0.8
