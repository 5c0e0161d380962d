"""Creates the topics that are missing, and checks the rest. It never alters one that exists."""

from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

from kafka.admin import ConfigResource

from smcbandit.service.mirror import Mirror
from smcbandit.service.restore import CARRY_OVER
from smcbandit.service.settings import Settings
from smcbandit.service.takeover import Layout
from smcbandit.transport.connection import Connection, asking
from smcbandit.transport.partitioning import home_partition
from smcbandit.transport.scan import scan
from smcbandit.transport.sender import Sender
from smcbandit.wire.codec import EventDecoder
from smcbandit.wire.events import Click
from smcbandit.wire.rejections import Refusal

DEFAULT_PARTITIONS = 6
_SHARDED = ("impressions", "clicks", "state")  # these need equal partition counts
_COMPACTED = ("decisions", "campaigns", "state")
# The open segment is never compacted, so it must close often.
_COMPACT = {"cleanup.policy": "compact", "segment.ms": "600000"}
_SAMPLED_RECORDS = 200


class TopicInfo(NamedTuple):
    topic_id: str
    partitions: int
    cleanup: str


def create_topics(
    connection: Connection, settings: Settings, partitions: int | None, replicas: int | None
) -> dict[str, int]:
    """Returns the partition count of each topic made. By default they match those that exist."""
    _, existing = _describe(connection, settings)
    present = {section: existing[section].partitions for section in _SHARDED if section in existing}
    for section, count in present.items():
        if (partitions := partitions or count) != count:
            raise ValueError(
                f"topic {settings.topics[section].topic!r} has {count} partitions, not {partitions}"
                f"; {_names(settings)} need the same number, so nothing was created"
            )
    shards = partitions or DEFAULT_PARTITIONS
    created, requests = {}, {}
    for section, topic in settings.topics.items():
        if section not in existing:
            created[topic.topic] = shards if section in (*_SHARDED, "decisions") else 1
            requests[topic.topic] = {
                "num_partitions": created[topic.topic],
                "replication_factor": replicas or -1,  # the broker's default
                "configs": _COMPACT if section in _COMPACTED else {"cleanup.policy": "delete"},
            }
    if requests:
        with closing(connection.admin()) as admin, asking("create topics"):
            admin.create_topics(requests, wait_for_metadata=True)
    return created


def check_topics(connection: Connection, settings: Settings, check_keys: bool = True) -> Layout:
    """Raises one ValueError that names every problem, each with its fix."""
    cluster_id, existing = _describe(connection, settings)
    problems = _missing(settings, existing) + _unequal(settings, existing)
    problems += _wrong_cleanup(settings, existing)
    # Once workers have run, strays are counted and held for. They must not stop a restart too.
    if check_keys and not ("state" in existing and _has_run(connection, settings)):
        problems += _misplaced(connection, settings, existing)
    if problems:
        raise ValueError("\n- ".join(["the topics are not ready:", *problems]))
    num_partitions = existing["impressions"].partitions
    identity = {"cluster id": cluster_id, "partition count": str(num_partitions)}
    for section in ("impressions", "clicks"):
        identity[f"{section} topic id"] = existing[section].topic_id
    return Layout(num_partitions, identity)


def count_partitions(connection: Connection, settings: Settings, section: str) -> int:
    _, existing = _describe(connection, settings)
    if section not in existing:
        raise ValueError(f"topic {settings.topics[section].topic!r} does not exist")
    return existing[section].partitions


def _has_run(connection: Connection, settings: Settings) -> bool:
    with closing(Sender(connection)) as sender:
        return Mirror(sender, settings.state.topic, 0, settings.group).newest_manifest() is not None


def _describe(connection: Connection, settings: Settings) -> tuple[str, dict[str, TopicInfo]]:
    """The cluster's id, and those of the topics that exist, by section."""
    sections = {topic.topic: section for section, topic in settings.topics.items()}
    with closing(connection.admin()) as admin, asking("describe the topics"):
        cluster_id = str(admin.describe_cluster()["cluster_id"])
        found = [topic for topic in admin.describe_topics(list(sections)) if topic["partitions"]]
        resources = [ConfigResource("topic", topic["name"], ["cleanup.policy"]) for topic in found]
        configs = admin.describe_configs(resources, config_filter="all").get("topic", {})
    return cluster_id, {
        sections[topic["name"]]: TopicInfo(
            topic_id=str(topic.get("topic_id")),
            partitions=len(topic["partitions"]),
            cleanup=configs[topic["name"]].get("cleanup.policy", {}).get("value", "not readable"),
        )
        for topic in found
    }


def _names(settings: Settings) -> str:
    first, second, third = (repr(settings.topics[section].topic) for section in _SHARDED)
    return f"{first}, {second} and {third}"


def _missing(settings: Settings, existing: Mapping[str, TopicInfo]) -> list[str]:
    return [
        f"topic {topic.topic!r} does not exist: run `smcbandit topics create`, "
        f"or set {section}.topic"
        for section, topic in settings.topics.items()
        if section not in existing
    ]


def _unequal(settings: Settings, existing: Mapping[str, TopicInfo]) -> list[str]:
    counts = {settings.topics[s].topic: existing[s].partitions for s in _SHARDED if s in existing}
    if len(set(counts.values())) <= 1:
        return []
    listing = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
    return [
        f"the partition counts differ ({listing}), and a campaign needs the same partition in each:"
        f" use topics with equal counts. If workers have run with another count, also {CARRY_OVER}"
    ]


def _wrong_cleanup(settings: Settings, existing: Mapping[str, TopicInfo]) -> list[str]:
    problems = []
    for section, info in existing.items():
        name = settings.topics[section].topic
        needed, harm = "delete", "compaction keeps one record for each key"
        if section in _COMPACTED:
            needed, harm = "compact", "the last record for each key must never age out"
        if info.cleanup != needed:
            problems.append(
                f"topic {name!r} has cleanup.policy={info.cleanup}, but {harm}: run `kafka-configs"
                f".sh --bootstrap-server {settings.bootstrap} --alter --topic {name} "
                f"--add-config cleanup.policy={needed}`"
            )
    return problems


def _misplaced(
    connection: Connection, settings: Settings, existing: Mapping[str, TopicInfo]
) -> list[str]:
    problems = []
    for section in ("impressions", "clicks"):
        if section not in existing:
            continue
        topic, count = settings.topics[section], existing[section].partitions
        placed = _newest_placements(connection, settings, section)
        strays = [(name, at) for name, at in placed if home_partition(name, count) != at]
        # A few strays are counted rejections. This is for a producer that is set up wrongly.
        if strays and len(strays) >= min(max(3, len(placed) / 20), len(placed)):
            name, at = strays[0]
            problems.append(
                f"topic {topic.topic!r} has misplaced keys in {len(strays)} of its newest "
                f"{len(placed)} records: campaign {name!r} is on partition {at} and belongs on "
                f"{home_partition(name, count)}. Key each record by its campaign id, and partition "
                "by murmur2 as Java does (in librdkafka clients, set partitioner=murmur2_random)"
            )
    return problems


def _newest_placements(
    connection: Connection, settings: Settings, section: str
) -> list[tuple[str, int]]:
    """Each record's campaign and partition. Only the newest, so a mended producer soon passes."""
    topic = settings.topics[section]
    decoder = EventDecoder(Click, topic.format, settings.limits)  # both inputs have its fields
    placements = [
        (record.timestamp, str(event.campaign_id), partition)
        for partition, record in scan(
            connection, topic.topic, _SAMPLED_RECORDS, committed_only=True
        )
        for event in decoder.decode(record.value)[:1]
        if not isinstance(event, Refusal)
    ]
    return [placement[1:] for placement in sorted(placements, reverse=True)[:_SAMPLED_RECORDS]]
