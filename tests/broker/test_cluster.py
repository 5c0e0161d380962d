"""Three brokers, of which the third fails."""

import json
import signal
import time
from itertools import count

import confluent_kafka
import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource

from local_broker import free_port, local_cluster, missing_tools
from smcbandit.client import Client
from smcbandit.transport.connection import Connection
from smcbandit.transport.partitioning import home_partition
from smcbandit.transport.scan import scan
from tests.support.deployment import Deployment
from tests.support.environment import unavailable
from tests.support.events import DAY, MINUTE, SECOND, click, impression
from tests.support.scraping import Scrape, get

pytestmark = [pytest.mark.kafka, pytest.mark.xdist_group("cluster")]

# Which partition of each topic is on the third broker alone. Partition 0 of the state topic is
# where a start looks first.
AT_RISK = {"state": 0, "impressions": 1, "decisions": 2}
PARTITIONS = 4
NAMES = [
    next(f"c{n}" for n in count() if home_partition(f"c{n}", PARTITIONS) == partition)
    for partition in range(PARTITIONS)
]


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    if missing_tools():
        unavailable("a cluster needs Java and Maven")
    with local_cluster(tmp_path_factory.mktemp("cluster"), [free_port() for _ in "123"]) as nodes:
        yield nodes


@pytest.fixture
def deployment(nodes, tmp_path):
    """The test's own clients know only the brokers that stay."""
    with Deployment(nodes[0].address, tmp_path) as deployment:
        deployment.environment["SMCBANDIT_BOOTSTRAP"] = ",".join(n.address for n in nodes[::-1])
        yield deployment


def connect(deployment):
    names = "decisions", "impressions", "clicks"
    topics = {f"{name}_topic": deployment.topics[name] for name in names}
    return deployment.enter_context(Client(deployment.environment["SMCBANDIT_BOOTSTRAP"], **topics))


def shown(client):
    decisions = map(client.decision, NAMES)
    return [decision and decision.arms["a"].impressions for decision in decisions]


def serve(client):
    for name in NAMES:
        for _ in range(10):
            client.log_impression(client.choose(name, eligible=["a"]))


def test_an_open_transaction_is_lag_and_its_markers_are_neither_lag_nor_loss(deployment):
    deployment.create_topics(partitions=1)
    tight = "join.window=1m", "join.lateness=1s", "join.idle_after=1s"
    worker = deployment.start_worker(*(word for each in tight for word in ("--set", each)))
    topic, clicks = deployment.topics["impressions"], [click(n, n * SECOND) for n in range(600)]
    deployment.send([impression(-1)])
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": deployment.bootstrap, "transactional.id": deployment.group}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, deployment.encode(impression("in it")), "c")
    producer.flush(60)
    deployment.send([event | {"arm_id": "a"} for event in clicks], clicks)

    def lag():
        return Scrape(worker.port).values("lag_records", input="impressions")

    deployment.wait_until(lambda: lag() == [601])
    time.sleep(5)  # long enough to be taken for idle, and for the clicks to move time on
    producer.commit_transaction(60)
    deployment.wait_for_totals({"c": {"a": (602, 600)}})
    deployment.wait_until(lambda: lag() == [0])
    worker.stop()

    part = TopicPartition(topic, 0)
    assert (
        deployment.admin.list_group_offsets(deployment.group)[deployment.group][part].offset == 603
    )
    deployment.admin.delete_records({part: 603})  # as retention does, marker and all
    worker = deployment.start_worker()
    assert Scrape(worker.port).values("lost_records_total") == [0, 0]


def with_routing(deployment):
    deployment.environment["SMCBANDIT_ROUTING"] = "embedded"
    for kind in ("impressions", "clicks"):
        deployment.topics[f"routed {kind}"] = f"{deployment.group}-routed-{kind}"


def test_routers_whose_offsets_have_expired_go_on_from_them_and_count_what_is_lost(deployment):
    deployment.create_topics(partitions=1)
    with_routing(deployment)
    deployment.create_topics(partitions=1)
    worker = deployment.start_worker()
    deployment.send(map(impression, range(10)))
    deployment.wait_for_totals({"c": {"a": (10, 0)}})
    worker.stop()

    deployment.admin.delete_groups([f"{deployment.group}-router"])
    days_ago = int(1000 * time.time()) - 2 * DAY
    deployment.send(map(impression, range(10, 30)), timestamp_ms=days_ago)
    deployment.admin.delete_records({TopicPartition(deployment.topics["impressions"], 0): 13})
    worker = deployment.start_worker()
    deployment.wait_for_totals({"c": {"a": (27, 0)}})
    assert Scrape(worker.port).values("router_lost_records_total") == [3]


def routed_beside(deployment):
    """Another team's worker, whose router reads one partition on the third broker."""
    (folder := deployment.folder / "routed").mkdir()
    routed = deployment.enter_context(Deployment(deployment.bootstrap, folder))
    sources = [routed.topics[kind] for kind in ("impressions", "clicks")]
    requests = {topic: {"assignments": {0: [1], 1: [3]}} for topic in sources}
    routed.admin.create_topics(requests, wait_for_metadata=True)
    with_routing(routed)
    routed.create_topics(partitions=1)
    routed.send([impression(0)], partition=1)
    routed.start_worker()
    routed.wait_for_totals({"c": {"a": (1, 0)}})
    return routed


def move_the_coordinator(deployment):
    """Of every group, to another of the brokers that stay."""
    admin, offsets = deployment.admin, TopicPartition("__consumer_offsets", 0)

    def leader():
        return admin.describe_topics([offsets.topic])[0]["partitions"][0]["leader_id"]

    order = [2, 1, 3] if leader() == 1 else [1, 2, 3]
    admin.alter_partition_reassignments({offsets: order})

    def is_elected():
        admin.elect_leaders(0, {offsets.topic: [0]}, raise_errors=False)
        return leader() == order[0]

    deployment.wait_until(is_elected)


def test_partitions_with_no_leader_stop_no_others_and_lose_nothing(nodes, deployment):
    routed = routed_beside(deployment)
    move_the_coordinator(deployment)
    for section, topic in deployment.topics.items():
        places = {n: [3 if AT_RISK.get(section) == n else 1 + n % 2] for n in range(PARTITIONS)}
        policy = "compact" if section in ("decisions", "campaigns", "state") else "delete"
        request = {"assignments": places, "configs": {"cleanup.policy": policy}}
        deployment.admin.create_topics({topic: request}, wait_for_metadata=True)
    worker, client = deployment.start_worker(), connect(deployment)
    assert "these topics are unreplicated" in worker.log
    assert f"{deployment.topics['state']!r} has segments too long to compact" in worker.log
    serve(client)
    deployment.wait_until(lambda: shown(client) == [10] * 4)

    nodes[2].process.kill()
    try:
        status = deployment.command("status", "--json")
        assert json.loads(status.stdout).keys() == set(NAMES) - {NAMES[2]}
        assert f"no broker leads {deployment.topics['decisions']}/2" in status.stderr
        serve(client)
        deployment.wait_until(lambda: shown(client) == [20, 10, 10, 20], lambda: str(shown(client)))
        deployment.wait_until(lambda: get(worker.port, "/readyz")[1].count("partitions [") == 3)
        worker.stop()
        routed.send([impression(n, n * MINUTE) for n in range(1, 100)], partition=0)
        routed.wait_for_totals({"c": {"a": (100, 0)}})

        newcomer, worker = connect(deployment), deployment.start_worker(wait=False)
        serve(client)
        deployment.wait_until(lambda: shown(newcomer) == [20, 10, None, 30])
        assert not newcomer.wait_until_ready(0)
        assert "no broker leads" in newcomer.stats().problem
        assert client.stats()[2:5] == (100, 20, 0)
    finally:
        nodes[2].launch()
        nodes[2].await_start()

    assert client.flush(100)
    deployment.wait_until(
        lambda: shown(client) == shown(newcomer) == [30] * 4 and worker.is_ready()
    )
    assert newcomer.wait_until_ready(100)
    records = scan(Connection(nodes[0].address), deployment.topics["impressions"])
    assert sum(len(deployment.decode(record.value)) for _, record in records) == 120  # none twice


def test_new_topics_are_replicated_and_a_frozen_broker_stops_no_start(nodes, deployment):
    assert "with 6 partitions and 3 replicas" in deployment.command("topics", "create").stdout
    for topic in deployment.admin.describe_topics(list(deployment.topics.values())):
        assert {len(partition["replica_nodes"]) for partition in topic["partitions"]} == {3}
        configs = deployment.admin.describe_configs([ConfigResource("topic", topic["name"])])
        assert configs["topic"][topic["name"]]["min.insync.replicas"]["value"] == "2"
    deployment.send([impression(1)])

    nodes[2].process.send_signal(signal.SIGSTOP)
    try:
        worker = deployment.start_worker()  # before the cluster itself has noticed
        assert "unreplicated" not in worker.log
        for _ in range(15):
            Connection(deployment.environment["SMCBANDIT_BOOTSTRAP"]).admin().close()
        client = connect(deployment)
        client.log_impression(client.choose("c", eligible=["a"]))
        deployment.wait_until(
            lambda: client.decision("c") and client.decision("c").arms["a"].impressions == 2
        )
        worker.stop()
    finally:
        nodes[2].process.send_signal(signal.SIGCONT)
