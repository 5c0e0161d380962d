"""A team's own topics, written by librdkafka as it comes."""

import json
import signal
import threading
import time

import confluent_kafka
import pytest
from kafka.structs import MemberState

from smcbandit.transport.connection import Connection
from smcbandit.transport.sources import SourceReader
from tests.support.events import DAY, MINUTE, SECOND, T0, click, impression, naive_totals, traffic
from tests.support.own_events import SETTINGS, action, served
from tests.support.scraping import Scrape

pytestmark = pytest.mark.kafka

CAMPAIGNS = ["1", "2", "3", "4"]


class Team:
    def __init__(self, deployment, settings=SETTINGS, partitions=(12, 3)):
        self.deployment, self.topics = (
            deployment,
            [deployment.topics[k] for k in ("impressions", "clicks")],
        )
        requests = {
            topic: {"num_partitions": n, "replication_factor": 1}
            for topic, n in zip(self.topics, partitions, strict=False)
        }
        deployment.admin.create_topics(requests, wait_for_metadata=True)
        deployment.topics |= {
            kind: f"{deployment.group}-routed-{kind}" for kind in ("impressions", "clicks")
        }
        deployment.topics |= {topic: topic for topic in requests}  # so that they are deleted too
        deployment.environment["SMCBANDIT_CONFIG"] = "smcbandit.toml"
        self.configure(settings)
        self.sent = [], []

    def configure(self, settings):
        (self.deployment.folder / "smcbandit.toml").write_text(settings)

    def send(self, seed, count, gap_ms, after_ms=0, shapes=(served, action)):
        """Impressions are keyed by request id, and clicks not at all."""
        producer = confluent_kafka.Producer({"bootstrap.servers": self.deployment.bootstrap})
        events = [
            (
                source,
                event
                | {
                    "impression_id": f"{seed}-{event['impression_id']}",
                    "ts_ms": event["ts_ms"] + after_ms,
                    "campaign_id": CAMPAIGNS[event["impression_id"] % 4],
                },
            )
            for source, own in enumerate(traffic(seed, count, gap_ms))
            for event in own
        ]
        for source, event in sorted(events, key=lambda each: each[1]["ts_ms"]):
            key = None if source else event["impression_id"]
            producer.produce(self.topics[source], json.dumps(shapes[source](event)), key)
            self.sent[source].append(event)
        assert producer.flush(60) == 0

    def wait_until_counted(self):
        self.deployment.wait_for_totals(
            {
                name: naive_totals(
                    *([e for e in own if e["campaign_id"] == name] for own in self.sent)
                )
                for name in CAMPAIGNS
            }
        )

    def create_topics(self):
        created = self.deployment.command("topics", "create", "--partitions", 2)
        assert created.returncode == 0, created.stderr


def test_the_guide_takes_a_team_from_its_topics_to_exact_totals(deployment):
    team = Team(deployment, SETTINGS.replace('routing = "embedded"', ""))
    team.send(seed=1, count=3000, gap_ms=SECOND)
    refused = deployment.command("run").stderr
    assert "the partition counts differ" in refused
    assert "has misplaced keys" in refused
    assert "add --route" in refused

    team.configure(SETTINGS.replace("creative.id", "creative.name"))
    assert "set impressions.fields.arm_id" in deployment.command("run").stderr
    team.configure(SETTINGS.replace("{ type =", "{ typ ="))
    assert "no record has `typ` (did you mean `type`?)" in deployment.command("run").stderr

    team.configure(SETTINGS)
    before = set(deployment.admin.list_topics()), len(deployment.admin.list_groups())
    assert "clicks joined an impression (100.0%)" in deployment.command("dry-run").stdout
    assert (set(deployment.admin.list_topics()), len(deployment.admin.list_groups())) == before

    team.create_topics()
    worker = deployment.start_worker()
    team.wait_until_counted()

    deployment.admin.create_partitions({team.topics[0]: 15})
    team.send(seed=2, count=300, gap_ms=SECOND, after_ms=70 * MINUTE)
    team.wait_until_counted()
    assert Scrape(worker.port).values("router_events_total") == list(map(len, team.sent))
    worker.stop()


@pytest.mark.parametrize("state", [MemberState.STABLE, MemberState.REBALANCING])
def test_added_partitions_are_read_though_a_slow_join_has_confused_the_client(deployment, state):
    """It then no longer watches for them, or it never ends the join that they began."""
    topic = Team(deployment, partitions=[1]).topics[0]
    reader = SourceReader(Connection(deployment.bootstrap), deployment.group, [topic], 3000, {})
    deployment.callback(reader.close)

    def assigned():
        reader.poll(100)
        return reader.new_assignment()

    assert len(deployment.wait_until(assigned)) == 1
    coordinator = reader._consumer._coordinator
    coordinator._assignment_snapshot, coordinator.state = None, state
    deployment.admin.create_partitions({topic: 3})
    assert len(deployment.wait_until(assigned)) == 3


def test_one_mixed_topic_feeds_both_inputs(deployment):
    settings = SETTINGS.replace("[impressions]", '[impressions]\nwhere.type = "view"')
    team = Team(deployment, settings.replace('routing = "embedded"', ""), partitions=[2])
    deployment.environment["SMCBANDIT_CLICKS_TOPIC"] = team.topics[1] = team.topics[0]
    team.send(
        seed=1, count=500, gap_ms=SECOND, shapes=(lambda e: served(e) | {"type": "view"}, action)
    )
    assert "has several kinds of event, so add --route" in deployment.command("run").stderr
    assert deployment.command("topics", "create", "--route").returncode == 0
    worker = deployment.start_worker("--route")
    team.wait_until_counted()
    assert sum(Scrape(worker.port).values("router_rejected_events_total")) == 0


def test_records_that_are_passed_over_neither_stall_routing_nor_stop_a_start(deployment):
    team = Team(deployment, partitions=(2, 1))
    team.create_topics()
    done = threading.Event()
    deployment.callback(done.set)

    def hover():
        value = json.dumps(action(click(0), kind="hover")).encode()
        while not done.wait(0.005):
            deployment.producer.send(team.topics[1], value)

    threading.Thread(target=hover, daemon=True).start()
    shown = [impression(n, n * MINUTE) for n in range(40)]
    for event in shown:
        deployment.producer.send(team.topics[0], json.dumps(served(event)).encode())
    for _ in range(20):
        deployment.producer.send(team.topics[1], json.dumps({"type": "hover"}).encode())
    deployment.producer.send(team.topics[1], b"{broken").get(30)
    deployment.start_worker()
    deployment.wait_for_totals({"c": {"a": (40, 0)}})


def test_a_days_backlog_is_exact_with_one_router_killed_and_one_stalled(deployment):
    team = Team(deployment, 'session_timeout = "3s"\n' + SETTINGS.replace("embedded", "separate"))
    team.send(seed=1, count=20_000, gap_ms=DAY // 20_000)
    team.create_topics()
    worker = deployment.start_worker()
    routers = [deployment.start_worker(command="route") for _ in range(2)]

    def wait_for_hour(hour):
        def reached():
            return max(Scrape(worker.port).values("learned_through_timestamp_seconds")) - T0 / 1000

        deployment.wait_until(lambda: reached() > 3600 * hour)
        assert reached() < 3600 * 23  # or the fault that follows would test nothing

    def shares_the_work(router):
        return 0 < len(Scrape(router.port).values("router_lag_records")) < 15

    deployment.wait_until(lambda: all(map(shares_the_work, routers)))
    wait_for_hour(3)
    routers[0].kill()
    routers[0] = deployment.start_worker(command="route")
    deployment.wait_until(lambda: all(map(shares_the_work, routers)))
    wait_for_hour(8)
    routers[1].process.send_signal(signal.SIGSTOP)
    deployment.wait_until(lambda: len(Scrape(routers[0].port).values("router_lag_records")) == 15)
    time.sleep(1)
    routers[1].process.send_signal(signal.SIGCONT)
    team.wait_until_counted()
