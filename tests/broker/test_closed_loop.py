"""Traffic that follows the published decisions, through a real broker."""

import json
import time

import numpy as np
import pytest

pytestmark = pytest.mark.kafka


def test_the_allocation_follows_when_the_best_arm_changes(deployment):
    deployment.create_topics()
    deployment.start_worker()
    rng, shares = np.random.default_rng(1), {"a": 0.5, "b": 0.5}
    minutes = iter(range(int(time.time() / 60) - 300, int(time.time() / 60)))

    def serve_ten_minutes(rates):
        impressions, clicks = [], []
        for minute in [next(minutes) for _ in range(10)]:
            for index, arm in enumerate(rng.choice(list(shares), 150, p=list(shares.values()))):
                ids = {"impression_id": f"{minute}-{index}", "campaign_id": "sale"}
                ts_ms = minute * 60_000 + 400 * index
                impressions.append(ids | {"arm_id": str(arm), "ts_ms": ts_ms})
                if rng.random() < rates[arm]:
                    clicks.append(ids | {"ts_ms": ts_ms + 2000})
        deployment.send(impressions, clicks)
        deployment.wait_until(lambda: caught_up(ts_ms))
        shares.update(deployment.latest()["sale"]["allocation"])

    def caught_up(ts_ms):
        return deployment.latest().get("sale", {}).get("data_through_ms", 0) >= ts_ms - 1000

    for best, rates in (("a", {"a": 0.15, "b": 0.05}), ("b", {"a": 0.05, "b": 0.15})):
        history = [shares[best]]
        while len(history) < 4 or history[-1] < 0.95:
            assert len(history) < 15, history
            serve_ten_minutes(rates)
            history.append(shares[best])
    assert history[0] < 0.05


def test_the_demo_runs_through_kafka_in_json(deployment):
    deployment.environment["SMCBANDIT_FORMAT"] = "json"
    deployment.decode = json.loads
    deployment.create_topics()
    deployment.start_worker()
    demo = deployment.command("demo", "--bootstrap", deployment.bootstrap, "--duration", "12s")
    assert "over an even split" in demo.stdout, demo.stderr

    def shows_the_demos_totals():
        arms = deployment.totals()["demo"].values()
        shown, clicked = map(sum, zip(*arms, strict=True))
        return f"{shown:,} impressions, {clicked:,} clicks" in demo.stdout

    deployment.wait_until(shows_the_demos_totals, lambda: demo.stdout)
    assert json.loads(deployment.command("status", "--json").stdout)["demo"]["arms"]
