"""Creates the topics that are missing, and checks the rest. It never alters one that exists."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import NamedTuple

from smcbandit.service.admin.cluster import Cluster, TopicInfo, describe
from smcbandit.service.admin.input_checks import ROUTING, check_input
from smcbandit.service.config.settings import Settings
from smcbandit.service.storage.origin import CARRY_OVER, Layout
from smcbandit.service.storage.topic import TopicCheckpoints
from smcbandit.transport.connection import Connection, asking, patiently
from smcbandit.transport.sender import Sender
from smcbandit.wire.durations import DAY_MS
from smcbandit.wire.strict import listing

DEFAULT_PARTITIONS = 6
_COMPACTED = ("decisions", "campaigns", "state")
# The open segment is never compacted, so it must close often.
_COMPACT = {"cleanup.policy": "compact", "segment.ms": "600000"}
_LONGEST_SEGMENT_MS = 3_600_000
# A worker that has been down must still find the deletions, as long as it finds the events.
_KEEP_DELETIONS = {"min.compaction.lag.ms": str(7 * DAY_MS), "delete.retention.ms": str(7 * DAY_MS)}
_MOST_REPLICAS = 3

log = logging.getLogger(__name__)


class Created(NamedTuple):
    partitions: int
    replicas: int


def create_topics(
    connection: Connection, settings: Settings, partitions: int | None, replicas: int | None
) -> dict[str, Created]:
    """Returns the topics made. By default their partition counts match those that exist."""
    _, brokers, existing = describe(connection, settings)
    present = {
        section: existing[section].partitions
        for section in _sharded(settings)
        if section in existing
    }
    for section, count in present.items():
        if (partitions := partitions or count) != count:
            raise ValueError(
                f"topic {settings.topics[section].topic!r} has {count} partitions, not {partitions}"
                f"; {_names(settings)} need the same number, so nothing was created. {ROUTING}"
            )
    shards, replicas = partitions or DEFAULT_PARTITIONS, replicas or min(_MOST_REPLICAS, brokers)
    created, requests = {}, {}
    for section, topic in settings.topics.items():
        if section not in existing:
            count = shards if section in (*_sharded(settings), "decisions") else 1
            created[topic.topic] = Created(count, replicas)
            requests[topic.topic] = {
                "num_partitions": count,
                "replication_factor": replicas,
                "configs": _configs_for(section, replicas),
            }
    if requests:
        with closing(connection.admin()) as admin, asking("create topics"):
            admin.create_topics(requests, wait_for_metadata=True)
    return created


def _configs_for(section: str, replicas: int) -> dict[str, str]:
    configs = _COMPACT if section in _COMPACTED else {"cleanup.policy": "delete"}
    # Two copies of every write, wherever that still leaves one broker free to fail.
    configs = configs | {"min.insync.replicas": "2" if replicas > 2 else "1"}
    return configs | _KEEP_DELETIONS if section == "campaigns" else configs


def check_topics(connection: Connection, settings: Settings, sample: bool = True) -> Layout:
    """Raises one ValueError that names every problem, each with its fix."""
    settings.check_routing()
    is_routed, given, settings = settings.routing != "off", settings, settings.for_worker()
    cluster = describe(connection, settings)
    existing = cluster.topics
    problems = _missing(settings, existing, is_routed) + _unequal(settings, existing, is_routed)
    problems += _wrong_cleanup(settings, existing)
    if sample:
        problems += patiently(
            lambda: (
                _check_sources(connection, given)
                if is_routed
                else _check_inputs(connection, settings, existing)
            )
        )
    if problems:
        raise ValueError("\n- ".join(["the topics are not ready:", *problems]))
    for risk in _risks(settings, existing):
        log.warning("%s", risk)
    count = existing["impressions"].partitions
    return Layout(count, _identity(cluster, settings) | {"partition count": str(count)})


def identify(connection: Connection, settings: Settings) -> dict[str, str]:
    """The ids of the cluster, and of the event topics as the settings name them."""
    return _identity(describe(connection, settings), settings)


def _identity(cluster: Cluster, settings: Settings) -> dict[str, str]:
    sections = [section for section in settings.inputs if section in cluster.topics]
    return {"cluster id": cluster.cluster_id} | {
        f"{each} topic id": cluster.topics[each].topic_id for each in sections
    }


def count_partitions(connection: Connection, settings: Settings, section: str) -> int:
    existing = describe(connection, settings).topics
    if section not in existing:
        raise ValueError(f"topic {settings.topics[section].topic!r} does not exist")
    return existing[section].partitions


def _has_run(connection: Connection, settings: Settings, partition: int) -> bool:
    with closing(Sender(connection)) as sender:
        topic = TopicCheckpoints(sender, settings.state.topic, partition, settings.group, {})
        return topic.newest_manifest() is not None


def _risks(settings: Settings, existing: Mapping[str, TopicInfo]) -> Iterator[str]:
    """What is no reason to stop, but will hurt some day."""
    named = {settings.topics[section].topic: info for section, info in existing.items()}
    if single := [name for name, info in named.items() if info.replicas == 1]:
        yield (
            f"these topics are unreplicated, so one broker's failure stops or loses them: "
            f"{listing(single, most=len(single))}; add replicas with kafka-reassign-partitions.sh"
        )
    for name, info in named.items():
        if info.cleanup == "compact" and info.segment_ms > _LONGEST_SEGMENT_MS:
            yield (
                f"topic {name!r} has segments too long to compact, so it grows, and is slow to "
                "read at each start: "
                + _alter(settings, name, "segment.ms", _COMPACT["segment.ms"])
            )


def _alter(settings: Settings, topic: str, key: str, value: str) -> str:
    return (
        f"run `kafka-configs.sh --bootstrap-server {settings.bootstrap} --alter --topic {topic} "
        f"--add-config {key}={value}`"
    )


def _sharded(settings: Settings) -> list[str]:
    """The sections whose topics need equal partition counts."""
    return [*settings.inputs, "state"]


def _names(settings: Settings) -> str:
    *others, last = (repr(settings.topics[section].topic) for section in _sharded(settings))
    return f"{', '.join(others)} and {last}"


def _missing(settings: Settings, existing: Mapping[str, TopicInfo], is_routed: bool) -> list[str]:
    cure = "run `smcbandit topics create" + " --route" * is_routed + "`"
    return [
        f"topic {topic.topic!r} does not exist: {cure}"
        + f", or set {section}.topic" * (not is_routed)
        for section, topic in settings.topics.items()
        if section not in existing
    ]


def _unequal(settings: Settings, existing: Mapping[str, TopicInfo], is_routed: bool) -> list[str]:
    counts = {
        settings.topics[s].topic: existing[s].partitions
        for s in _sharded(settings)
        if s in existing
    }
    if len(set(counts.values())) <= 1:
        return []
    listing = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
    return [
        f"the partition counts differ ({listing}), and a campaign needs the same partition in each:"
        " use topics with equal counts. "
        + f"{ROUTING}. " * (not is_routed)
        + f"If workers have run with another count, {CARRY_OVER}"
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
                f"topic {name!r} has cleanup.policy={info.cleanup}, but {harm}: "
                + _alter(settings, name, "cleanup.policy", needed)
            )
    return problems


def _check_sources(connection: Connection, settings: Settings) -> list[str]:
    """The topics that the routers read. Any keys and partition counts will do."""
    with closing(connection.admin()) as admin, asking("list the topics"):
        existing = set(admin.list_topics())
    problems = []
    for source, topic in settings.inputs.items():
        if topic.topic in existing:
            problems += check_input(connection, settings, source, partitions=None)
        else:
            problems.append(f"topic {topic.topic!r} does not exist: set {source}.topic")
    return problems


def _check_inputs(
    connection: Connection, settings: Settings, existing: Mapping[str, TopicInfo]
) -> list[str]:
    # Once workers have run, strays are counted and held for. They must not stop a restart too.
    led = existing["state"].led if "state" in existing else []
    is_first_run = not (led and _has_run(connection, settings, led[0]))
    return [
        problem
        for source, topic in settings.inputs.items()
        if (info := existing.get(source)) and info.led
        if is_first_run or topic.is_mapped
        for problem in check_input(
            connection, settings, source, info.partitions if is_first_run else None
        )
    ]
