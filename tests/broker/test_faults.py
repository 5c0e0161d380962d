"""Worker processes that share no disk, on a real broker."""

import json
import signal
from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest
from kafka.admin import ConfigResource

from local_broker import free_port, local_broker, missing_tools
from smcbandit.client import Client
from smcbandit.transport.connection import Connection
from smcbandit.transport.scan import scan
from tests.support.deployment import PATIENCE_SECONDS, Deployment
from tests.support.environment import unavailable
from tests.support.events import click, impression
from tests.support.offline_server import ask
from tests.support.scraping import Scrape, get

pytestmark = pytest.mark.kafka

CAMPAIGNS = [f"campaign-{number}" for number in range(8)]
QUICK = "--set", "session_timeout=2s", "--set", "checkpoint_interval=1s"


class Traffic:
    def __init__(self, deployment):
        self.deployment, self.rng = deployment, np.random.default_rng(1)
        self.sent, self.shown, self.clicked = 0, Counter(), Counter()

    def send(self, records):
        """Each has 100 impressions; a tenth of them go twice."""
        for _ in range(records):
            name, numbers = self.rng.choice(CAMPAIGNS).item(), range(self.sent, self.sent + 100)
            shown = [impression(n, n, "ab"[n % 2], name) for n in numbers]
            clicks = [click(n, n + 500, name) for n in numbers if self.rng.random() < 0.05]
            self.sent += 100
            self.shown.update((name, "ab"[n % 2]) for n in numbers)
            self.clicked.update((name, "ab"[each["impression_id"] % 2]) for each in clicks)
            for section, events in [("impressions", shown), ("clicks", clicks)] * (
                1 + (self.rng.random() < 0.1)
            ):
                topic, value = self.deployment.topics[section], self.deployment.encode(events)
                self.deployment.producer.send(topic, value, name.encode())
        self.deployment.producer.flush()

    def wait_until_counted(self):
        names = {name for name, _ in self.shown}
        self.deployment.wait_for_totals(
            {n: {arm: (self.shown[n, arm], self.clicked[n, arm]) for arm in "ab"} for n in names}
        )


def start(deployment, disk, **options):
    return deployment.start_worker(*QUICK, "--state-dir", f"disk-{disk}", **options)


def compact_eagerly(deployment, section):
    eager = {"segment.ms": "200", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "100"}
    deployment.admin.alter_configs([ConfigResource("topic", deployment.topics[section], eager)])


def share_compacted(deployment, section):
    found = list(scan(Connection(deployment.bootstrap), deployment.topics[section]))
    ends = {partition: record.offset + 1 for partition, record in found}
    return 1 - len(found) / sum(ends.values())


def test_totals_are_exact_after_ten_kills_a_freeze_and_compaction(deployment):
    deployment.create_topics(partitions=3)
    for section in ("state", "decisions"):
        compact_eagerly(deployment, section)
    traffic, workers = Traffic(deployment), [start(deployment, disk) for disk in range(3)]
    for kill in range(10):
        traffic.send(90)
        workers.pop(0).kill()
        traffic.send(90)
        # Every other one has a new disk, and some are killed before they are ready.
        workers.append(
            start(deployment, disk=kill + 3 if kill % 2 else kill % 3, wait=kill % 3 > 0)
        )

    deployment.wait_until(lambda: [partitions_of(worker) for worker in workers] == [1, 1, 1])
    workers[0].process.send_signal(signal.SIGSTOP)
    traffic.send(100)
    traffic.wait_until_counted()
    workers[0].process.send_signal(signal.SIGCONT)
    traffic.send(100)
    traffic.wait_until_counted()
    assert traffic.sent == 200_000

    def is_compacted():
        traffic.send(3)  # only a new record closes a segment
        return min(share_compacted(deployment, section) for section in ("state", "decisions")) > 0.5

    deployment.wait_until(is_compacted)
    for worker in workers:
        worker.kill()
    traffic.send(20)
    last = start(deployment, "never-used")
    traffic.wait_until_counted()
    assert last.log.count("using the mirror") == 3
    last.stop()
    stored = deployment.command("checkpoint", "inspect", "--json").stdout.splitlines()
    reasons = {reason for line in stored for reason in json.loads(line)["rejected"]}
    assert {"duplicate_impression"} <= reasons <= {"duplicate_impression", "duplicate_click"}


def partitions_of(worker):
    return worker.is_ready() and len(Scrape(worker.port).values("pending_impressions"))


def test_added_partitions_stop_the_worker_and_an_export_carries_the_models_over(deployment):
    deployment.create_topics(partitions=2)
    traffic, worker = Traffic(deployment), start(deployment, 0)
    traffic.send(60)
    traffic.wait_until_counted()
    sharded = ("impressions", "clicks", "state")
    deployment.admin.create_partitions({deployment.topics[section]: 5 for section in sharded})
    assert worker.process.wait(120) == 1
    assert "has grown from 2 to 5 partitions" in worker.log
    again = deployment.command("run", "--listen", "127.0.0.1:0")
    assert "partition count 2, and now it is 5" in again.stderr
    assert "checkpoint export" in again.stderr

    assert "Wrote 8 campaigns" in deployment.command("checkpoint", "export", "models").stdout
    exported = json.loads(deployment.command("checkpoint", "inspect", "models", "--json").stdout)
    assert exported["campaigns"].keys() == set(CAMPAIGNS)
    assert "has checkpoints already" in deployment.command("checkpoint", "import", "models").stderr
    deployment.environment["SMCBANDIT_GROUP"] += "-2"
    assert (
        "8 campaigns on 5 partitions" in deployment.command("checkpoint", "import", "models").stdout
    )

    epochs = {decision["epoch"] for decision in deployment.latest().values()}
    start(deployment, 0)
    deployment.wait_until(
        lambda: not epochs & {each["epoch"] for each in deployment.latest().values()}
    )
    for name, decision in deployment.latest().items():
        assert decision["allocation"] == pytest.approx(
            exported["campaigns"][name]["allocation"], abs=0.02
        )
    deployment.producer = deployment.client(type(deployment.producer))  # one that knows of all five
    traffic.send(40)
    traffic.wait_until_counted()


def test_routing_is_turned_on_with_no_event_lost_or_counted_twice(deployment):
    deployment.create_topics(partitions=2)
    traffic, worker = Traffic(deployment), start(deployment, 0)
    traffic.send(40)
    traffic.wait_until_counted()
    worker.stop()
    traffic.send(10)

    def move_to_a_new_group(file):
        assert deployment.command("checkpoint", "export", file).returncode == 0
        group = deployment.environment["SMCBANDIT_GROUP"] = f"{deployment.group}-{file}"
        deployment.environment |= {"SMCBANDIT_ROUTING": "embedded", "SMCBANDIT_JOIN_IDS": "global"}
        deployment.topics |= {
            group + kind: f"{group}-routed-{kind}" for kind in ("impressions", "clicks")
        }
        assert deployment.command("topics", "create").returncode == 0
        return deployment.command("checkpoint", "import", file)

    assert move_to_a_new_group("first").returncode == 0
    worker = start(deployment, 0)
    traffic.wait_until_counted()
    worker.stop()
    assert "would be counted again" in move_to_a_new_group("second").stderr


def test_worker_client_and_servers_wait_out_a_broker_that_is_away(tmp_path):
    if missing_tools():
        unavailable("restarting a broker needs Java and Maven")
    port, broker = free_port(), ExitStack()
    with broker, ExitStack() as stack:
        broker.enter_context(local_broker(tmp_path / "kafka", port))
        deployment = stack.enter_context(Deployment(f"127.0.0.1:{port}", tmp_path))
        deployment.create_topics(partitions=2)
        worker = deployment.start_worker("--set", "checkpoint_interval=1s")
        topics = {
            f"{name}_topic": deployment.topics[name]
            for name in ("decisions", "impressions", "clicks")
        }
        client, shown = stack.enter_context(Client(deployment.bootstrap, **topics)), []

        def serve():
            shown.append(client.log_impression(client.choose("c", eligible=["a"])))
            return client.stats().problem or ""

        deployment.wait_until(lambda: not serve() and client.decision("c"))
        patient, hasty = (
            deployment.start_worker("--set", f"server.flush_timeout={time}", command="serve")
            for time in ("2m", "1s")
        )
        broker.close()
        failing = f"sending events to {topics['impressions_topic']!r}"
        deployment.wait_until(lambda: serve() and failing in client._background().problems)
        deployment.wait_until(lambda: get(worker.port, "/readyz")[0] == 503)
        assert client.choose("c").arm_id == "a"
        for server in (patient, hasty):
            [choice] = ask(server.port, "/v1/choose", {"campaign_id": "c"}).json["choices"]
            assert ask(server.port, "/v1/impressions", choice["impression"]).status == 202
        deployment.wait_until(lambda: Scrape(patient.port).values("server_kafka_up") == [0])
        assert patient.is_ready()
        assert ask(patient.port, "/page/campaigns").json["notice"]
        patient.process.terminate()
        hasty.process.terminate()
        assert hasty.process.wait(PATIENCE_SECONDS) == 1
        assert "before Kafka had taken every event: 1 lost" in hasty.log

        broker.enter_context(local_broker(tmp_path / "kafka", port))
        assert patient.process.wait(PATIENCE_SECONDS) == 0, patient.log
        deployment.wait_for_totals({"c": {"a": (len(shown) + 1, 0)}})
        deployment.wait_until(lambda: worker.is_ready() and client.stats().problem is None)
        assert client.stats().dropped_events == 0
