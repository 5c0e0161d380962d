"""Conversions on a real broker: turned on while workers run, through kills, and routed."""

import json
import time

import pytest

from smcbandit.client import Client
from tests.support.events import click, conversion, impression
from tests.support.scraping import Scrape

pytestmark = pytest.mark.kafka

CAMPAIGNS = [f"campaign-{number}" for number in range(6)]
QUICK = "--set", "session_timeout=2s", "--set", "checkpoint_interval=1s"
TOTALS = "impressions", "clicks", "conversions", "total_value"


def wait_for(deployment, campaigns, *expected):
    def found():
        arms = {name: own["arms"]["a"] for name, own in deployment.latest().items()}
        return {name: tuple(arm[total] for total in TOTALS) for name, arm in arms.items()}

    deployment.wait_until(
        lambda: found() == dict.fromkeys(campaigns, expected), lambda: str(found())
    )


def turn_on(deployment):
    deployment.topics["conversions"] = topic = f"{deployment.group}-conversions"
    deployment.environment["SMCBANDIT_CONVERSIONS_TOPIC"] = topic
    return topic


def test_a_rolling_restart_turns_it_on_and_a_kill_loses_nothing(deployment):
    def start(disk):
        return deployment.start_worker(*QUICK, "--state-dir", f"disk-{disk}")

    def each(make, numbers, **more):
        return [make(n, campaign=name, **more) for name in CAMPAIGNS for n in numbers]

    deployment.create_topics(partitions=4)
    old = [start(0), start(1)]
    deployment.send(each(impression, range(20)), each(click, range(10)))
    wait_for(deployment, CAMPAIGNS, 20, 10, 0, 10)

    turn_on(deployment)
    deployment.create_topics(partitions=4)
    deployment.send(conversions=each(conversion, range(3), value=2.5))
    old[0].stop()
    new = [start(0)]
    deployment.send(each(impression, [20]))
    deployment.wait_until(lambda: {own["a"][0] for own in deployment.totals().values()} == {21})
    old[1].stop()
    new.append(start(1))
    wait_for(deployment, CAMPAIGNS, 21, 10, 3, 17.5)

    # Repeats, and some that come before their clicks.
    deployment.send(conversions=each(conversion, range(15), value=2.5))
    new[0].kill()
    deployment.send(
        clicks=each(click, range(10, 14)), conversions=each(conversion, [0], conversion_id="x")
    )
    wait_for(deployment, CAMPAIGNS, 21, 14, 15, 50)
    deployment.wait_until(lambda: sum(Scrape(new[1].port).values("unmatched_conversions")) == 6)


def test_the_clients_values_go_through_a_router_and_decide_the_shares(deployment):
    topics = {kind: deployment.topics[kind] for kind in ("impressions", "clicks")}
    topics["conversions"] = turn_on(deployment)
    requests = {topic: {"num_partitions": 1 + n} for n, topic in enumerate(topics.values())}
    deployment.admin.create_topics(requests, wait_for_metadata=True)
    deployment.topics |= {f"routed {kind}": f"{deployment.group}-routed-{kind}" for kind in topics}
    (deployment.folder / "shop.toml").write_text('[default_spec]\ngoal = "value"\nholdout = 0.1')
    deployment.environment |= {"SMCBANDIT_ROUTING": "embedded", "SMCBANDIT_CONFIG": "shop.toml"}
    deployment.create_topics(partitions=2)
    worker = deployment.start_worker()

    names = {f"{kind}_topic": topic for kind, topic in topics.items()}
    client = Client(deployment.bootstrap, decisions_topic=deployment.topics["decisions"], **names)
    deployment.enter_context(client)
    for number in range(400):
        arm = "ab"[number % 2]
        own_id = client.log_impression(client.choose("shop", eligible=[arm]))
        client.log_click("shop", own_id, value=0.5)
        for order in ["x", "y", "x"] * (number % 8 in (0, 1, 2)):
            client.log_conversion("shop", own_id, 5 if arm == "a" else 100, order)
    bad = conversion(own_id, campaign="shop", value=-1, ts_ms=time.time_ns() // 10**6)
    deployment.send(conversions=[bad])
    wait_for(deployment, ["shop"], 200, 200, 200, 1100)
    deployment.wait_until(lambda: deployment.latest()["shop"]["allocation"]["b"] > 0.9)

    assert Scrape(worker.port).values("router_rejected_events_total", reason="bad_value") == [1]
    assert Scrape(worker.port).values("value_total", arm="b") == [10_100]
    shown = deployment.command("status", "shop").stdout
    assert all(text in shown for text in ("its goal is value", "10,100.00", "goal per 1,000"))
    assert json.loads(deployment.command("status", "--json").stdout)["shop"]["goal"] == "value"
