"""Checks that the topics are as the workers need them."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing

from smcbandit.service.admin.cluster import Cluster, TopicInfo, describe
from smcbandit.service.admin.input_checks import ROUTING, check_input
from smcbandit.service.config.settings import Settings
from smcbandit.service.storage.origin import CARRY_OVER, Layout
from smcbandit.service.storage.topic import TopicCheckpoints
from smcbandit.transport.connection import Connection, asking, patiently
from smcbandit.transport.sender import Sender
from smcbandit.wire.strict import listing

COMPACTED = ("decisions", "campaigns", "state")
SEGMENT_MS = "600000"  # the open segment is never compacted, so it must close often
_LONGEST_SEGMENT_MS = 3_600_000

log = logging.getLogger(__name__)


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
    identity = {"cluster id": cluster.cluster_id}
    for source, topic in settings.inputs.items():
        if info := cluster.topics.get(source):
            identity |= {f"{source} topic id": info.topic_id, f"{source} topic": topic.topic}
    return identity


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
    if hidden := [name for name, info in named.items() if info.cleanup is None]:
        yield (
            f"the cleanup.policy of {listing(hidden, most=len(hidden))} cannot be read; check that "
            "it is as docs/operations.md says, or what was learned may be lost"
        )
    for name, info in named.items():
        if info.cleanup == "compact" and info.segment_ms > _LONGEST_SEGMENT_MS:
            yield (
                f"topic {name!r} has segments too long to compact, so it grows, and is slow to "
                "read at each start: " + _alter(settings, name, "segment.ms", SEGMENT_MS)
            )


def _alter(settings: Settings, topic: str, key: str, value: str) -> str:
    return (
        f"run `kafka-configs.sh --bootstrap-server {settings.bootstrap} --alter --topic {topic} "
        f"--add-config {key}={value}`"
    )


def sharded(settings: Settings) -> list[str]:
    """The sections whose topics need equal partition counts."""
    return [*settings.inputs, "state"]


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
        settings.topics[s].topic: existing[s].partitions for s in sharded(settings) if s in existing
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
        if section in COMPACTED:
            needed, harm = "compact", "the last record for each key must never age out"
        if info.cleanup not in (needed, None):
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
