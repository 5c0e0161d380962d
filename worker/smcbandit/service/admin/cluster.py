"""What a cluster says of itself, and of the topics that the settings name."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

from kafka.admin import ConfigResource
from kafka.errors import TopicAuthorizationFailedError

from smcbandit.service.config.settings import Settings
from smcbandit.transport.connection import Connection, asking, patiently

_CONFIGS = ["cleanup.policy", "segment.ms", "max.compaction.lag.ms"]


class TopicInfo(NamedTuple):
    topic_id: str
    partitions: int
    replicas: int
    cleanup: str | None  # None if the service does not show it
    segment_ms: int  # how long the open segment can stay open
    led: list[int]  # the partitions that have a leader


class Cluster(NamedTuple):
    cluster_id: str
    brokers: int
    topics: dict[str, TopicInfo]  # those that exist, by section


def describe(connection: Connection, settings: Settings) -> Cluster:
    return patiently(lambda: _describe_once(connection, settings))


def _describe_once(connection: Connection, settings: Settings) -> Cluster:
    sections = {topic.topic: section for section, topic in settings.topics.items()}
    with closing(connection.admin()) as admin, asking("describe the topics"):
        cluster = admin.describe_cluster()
        described = admin.describe_topics(list(sections))
        refused = {
            t["name"] for t in described if t["error_code"] == TopicAuthorizationFailedError.errno
        }
        if names := ", ".join(repr(name) for name in sections if name in refused):
            raise ValueError(f"this user may not use topics {names}: docs/security.md has the ACLs")
        found = [topic for topic in described if topic["partitions"]]
        resources = [ConfigResource("topic", topic["name"], _CONFIGS) for topic in found]
        configs = admin.describe_configs(resources, config_filter="all").get("topic", {})
    topics = {sections[each["name"]]: _info(each, configs.get(each["name"], {})) for each in found}
    return Cluster(str(cluster["cluster_id"]), len(cluster["brokers"]), topics)


def _info(topic: Mapping[str, Any], configs: Mapping[str, Any]) -> TopicInfo:
    cleanup, *limits_ms = (configs.get(key, {}).get("value") for key in _CONFIGS)
    return TopicInfo(
        topic_id=str(topic.get("topic_id")),
        partitions=len(topic["partitions"]),
        replicas=min(len(each["replica_nodes"]) for each in topic["partitions"]),
        cleanup=cleanup or None,
        segment_ms=min((int(each) for each in limits_ms if each), default=0),
        led=sorted(
            each["partition_index"] for each in topic["partitions"] if each["leader_id"] >= 0
        ),
    )
