import zlib

import pytest
from kafka.admin import ConfigResource

from local_broker import free_port
from smcbandit.service.admin import creation
from smcbandit.transport.connection import BrokerError
from tests.support.events import impression

pytestmark = pytest.mark.kafka


def make(deployment, section, partitions, policy="delete"):
    configs = {"cleanup.policy": policy}
    request = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
    deployment.admin.create_topics({deployment.topics[section]: request}, wait_for_metadata=True)


def describe(deployment, section):
    name = deployment.topics[section]
    configs = deployment.admin.describe_configs([ConfigResource("topic", name)])["topic"][name]
    (topic,) = deployment.admin.describe_topics([name])
    return len(topic["partitions"]), configs["cleanup.policy"]["value"]


def test_run_names_every_problem_at_once_and_creates_nothing(deployment):
    make(deployment, "impressions", 4, "compact")
    make(deployment, "clicks", 2)
    make(deployment, "decisions", 1)
    result, topics = deployment.command("run"), deployment.topics

    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert f"{topics['state']!r} does not exist: run `smcbandit topics create`" in result.stderr
    assert f"{topics['impressions']!r} has 4, {topics['clicks']!r} has 2" in result.stderr
    assert f"{topics['impressions']} --add-config cleanup.policy=delete" in result.stderr
    assert f"{topics['decisions']} --add-config cleanup.policy=compact" in result.stderr
    assert topics["state"] not in deployment.admin.list_topics()


def test_create_fits_in_with_existing_topics_and_never_alters_one(deployment):
    make(deployment, "impressions", 5)
    make(deployment, "decisions", 2)
    refused = deployment.command("topics", "create", "--partitions", 8)
    assert "has 5 partitions, not 8" in refused.stderr

    result = deployment.command("topics", "create")
    assert "cleanup.policy=delete, but" in result.stderr
    assert describe(deployment, "decisions") == (2, "delete")
    assert describe(deployment, "impressions") == describe(deployment, "clicks") == (5, "delete")
    assert describe(deployment, "state") == (5, "compact")


def test_a_config_that_the_cluster_refuses_is_left_out_and_the_rest_are_kept(
    deployment, monkeypatch
):
    monkeypatch.setattr(creation, "SEGMENT_MS", "-5")
    name = deployment.topics["campaigns"]
    assert creation.create_topic(deployment.admin, name, "campaigns", 1, 1).refused == (
        "segment.ms",
    )
    deployment.admin.wait_for_topics([name])
    configs = deployment.admin.describe_configs([ConfigResource("topic", name)])["topic"][name]
    assert configs.keys() >= {"cleanup.policy", "delete.retention.ms", "min.compaction.lag.ms"}
    with pytest.raises(BrokerError, match="InvalidReplicationFactor"):
        creation.create_topic(deployment.admin, deployment.topics["state"], "state", 1, 9)


def test_keys_placed_as_librdkafka_does_are_named_until_the_producer_is_mended(deployment):
    deployment.create_topics(partitions=6)
    for name in map(str, range(30)):
        deployment.send([impression(1, campaign=name)], partition=zlib.crc32(name.encode()) % 6)
    result = deployment.command("run")
    assert result.returncode == 1
    assert "has misplaced keys" in result.stderr
    assert "partitioner=murmur2_random" in result.stderr

    deployment.send([impression(number) for number in range(250)])
    assert deployment.command("topics", "create").returncode == 0


def test_status_says_why_it_has_nothing_to_show(deployment):
    assert "does not exist" in deployment.command("status").stderr
    deployment.create_topics()
    assert "No decisions yet" in deployment.command("status").stdout
    nobody = f"127.0.0.1:{free_port()}"
    assert (
        f"cannot reach Kafka at {nobody}"
        in deployment.command("status", "--bootstrap", nobody).stderr
    )
