"""Clicks and conversions that name only their impression, on unkeyed topics."""

import json
import time

import confluent_kafka
import pytest

from smcbandit.client import Client
from tests.support.scraping import Scrape

pytestmark = pytest.mark.kafka

CAMPAIGNS = [f"campaign-{number}" for number in range(8)]
INPUTS = "impressions", "clicks", "conversions"
QUICK = "--set", "session_timeout=2s", "--set", "checkpoint_interval=1s"


def test_a_running_deployment_goes_over_and_stays_exact_through_kills(deployment):
    topics = {kind: f"{deployment.group}-{kind}" for kind in INPUTS}
    requests = {
        topic: {"num_partitions": 5 - n, "replication_factor": 1}
        for n, topic in enumerate(topics.values())
    }
    deployment.admin.create_topics(requests, wait_for_metadata=True)
    deployment.topics |= topics | {f"routed {k}": f"{deployment.group}-routed-{k}" for k in INPUTS}
    deployment.environment |= {"SMCBANDIT_ROUTING": "embedded", "SMCBANDIT_FORMAT": "json"}
    deployment.environment["SMCBANDIT_CONVERSIONS_TOPIC"] = topics["conversions"]
    deployment.decode = json.loads
    deployment.create_topics(partitions=4)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": deployment.bootstrap, "sticky.partitioning.linger.ms": 0}
    )

    def send(kind, numbers, named=False):
        for name, number in ((name, number) for name in CAMPAIGNS for number in numbers):
            event = {"impression_id": f"{name}/{number}", "arm_id": "a", "value": 2}
            event |= {"campaign_id": name} if named or kind == "impressions" else {}
            producer.produce(topics[kind], json.dumps(event))
        assert producer.flush(60) == 0

    def wait_for(*expected):
        def found():
            arms = {name: own["arms"]["a"] for name, own in deployment.latest().items()}
            return {name: tuple(map(arm.get, INPUTS)) for name, arm in arms.items()}

        everywhere = dict.fromkeys(CAMPAIGNS, expected)
        deployment.wait_until(lambda: found() == everywhere, lambda: str(found()))

    def start(disk, *flags):
        return deployment.start_worker(*QUICK, "--state-dir", f"disk-{disk}", *flags)

    old = start(0)
    send("impressions", range(100))
    send("clicks", [*range(10), 100], named=True)
    wait_for(100, 10, 0)

    new = start(1, "--set", "join.ids=global")
    send("impressions", range(90, 110))  # repeats, and one whose click came first
    send("clicks", range(5, 15), named=True)
    wait_for(110, 16, 0)
    old.stop()

    send("conversions", [0, 20, 120, 120])
    send("clicks", [*range(10, 30), *range(110, 130)] * 2)
    other = start(0, "--set", "join.ids=global")
    new.kill()
    send("impressions", range(100, 200))
    wait_for(200, 51, 3)
    send("clicks", range(125, 140))
    other.kill()
    last = start(2, "--set", "join.ids=global")
    wait_for(200, 61, 3)

    def sent_and_found():
        totals = (Scrape(last.port).values(f"broadcast_{k}_total") for k in ("events", "found"))
        return tuple(map(sum, totals))

    names = {f"{kind}_topic": deployment.topics[kind] for kind in (*INPUTS, "decisions")}
    client = deployment.enter_context(Client(deployment.bootstrap, format="json", **names))
    deployment.wait_until(lambda: not any(Scrape(last.port).values("router_lag_records")))
    deployment.wait_until(lambda: not any(Scrape(last.port).values("lag_records")))
    time.sleep(1)
    sent, found = sent_and_found()
    for name in CAMPAIGNS:
        client.log_click(None, f"{name}/199")
        client.log_conversion(None, f"{name}/199", 5)
        client.log_click(None, f"{name}/never shown")
    wait_for(200, 62, 4)
    deployment.wait_until(lambda: sent_and_found() == (sent + 24, found + 16))
    assert not any(Scrape(last.port).values("rejected_events_total", reason="orphan_click"))


def test_it_is_refused_without_a_router_before_any_topic_is_made(deployment):
    refused = deployment.command("topics", "create", "--set", "join.ids=global")
    assert "needs a router: add --route" in refused.stderr
    assert deployment.topics["state"] not in deployment.admin.list_topics()
