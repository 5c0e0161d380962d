"""Creates the topics that are missing. It never alters one that exists."""

from contextlib import closing
from itertools import combinations
from typing import Any, NamedTuple

from kafka.errors import (
    InvalidConfigurationError,
    InvalidRequestError,
    NoError,
    PolicyViolationError,
    for_code,
)

from smcbandit.service.admin.cluster import describe
from smcbandit.service.admin.input_checks import ROUTING
from smcbandit.service.admin.topics import COMPACTED, SEGMENT_MS, sharded
from smcbandit.service.config.settings import Settings
from smcbandit.transport.connection import Connection, asking, failure
from smcbandit.wire.durations import DAY_MS

DEFAULT_PARTITIONS = 6
# A worker that has been down must still find the deletions, as long as it finds the events.
_KEEP_DELETIONS = {"min.compaction.lag.ms": str(7 * DAY_MS), "delete.retention.ms": str(7 * DAY_MS)}
_MOST_REPLICAS = 3
_REFUSALS = InvalidConfigurationError, InvalidRequestError, PolicyViolationError


class Created(NamedTuple):
    partitions: int
    replicas: int
    refused: tuple[str, ...]  # the configs that the service would not take


def create_topics(
    connection: Connection, settings: Settings, partitions: int | None, replicas: int | None
) -> dict[str, Created]:
    """Returns the topics made. By default their partition counts match those that exist."""
    _, brokers, existing = describe(connection, settings)
    counts = {own: existing[own].partitions for own in sharded(settings) if own in existing}
    for section, count in counts.items():
        if (partitions := partitions or count) != count:
            raise ValueError(
                f"topic {settings.topics[section].topic!r} has {count} partitions, not {partitions}"
                f"; {_names(settings)} need the same number, so nothing was created. {ROUTING}"
            )
    shards, replicas = partitions or DEFAULT_PARTITIONS, replicas or min(_MOST_REPLICAS, brokers)
    missing = {
        section: own.topic for section, own in settings.topics.items() if section not in existing
    }
    if not missing:
        return {}
    created = {}
    with closing(connection.admin()) as admin, asking("create topics"):
        for section, name in missing.items():
            count = shards if section in (*sharded(settings), "decisions") else 1
            created[name] = create_topic(admin, name, section, count, replicas)
        admin.wait_for_topics(list(created))
    return created


def create_topic(admin: Any, name: str, section: str, partitions: int, replicas: int) -> Created:
    """With all the configs that the service takes. Managed ones refuse some, and do not all say
    which, so it leaves out ever more."""
    needed, wanted = _configs_for(section, replicas)
    for refused in (own for size in range(len(wanted) + 1) for own in combinations(wanted, size)):
        configs = needed | {key: value for key, value in wanted.items() if key not in refused}
        request = {"num_partitions": partitions, "replication_factor": replicas, "configs": configs}
        (answer,) = admin.create_topics({name: request}, raise_errors=False)["topics"]
        if (kind := for_code(answer["error_code"])) is NoError:
            return Created(partitions, replicas, refused)
        error = kind(answer.get("error_message"))
        if kind not in _REFUSALS:
            raise failure(f"create topic {name!r}", error)
    raise ValueError(
        f"the cluster will not create topic {name!r} ({error}); try --replicas, or make it with "
        f"the service's own tools, with {partitions} partitions and cleanup.policy="
        + needed.get("cleanup.policy", "delete")
    )


def _configs_for(section: str, replicas: int) -> tuple[dict[str, str], dict[str, str]]:
    """Those that it needs, and those that it can do without."""
    # Two copies of every write, wherever that still leaves one broker free to fail.
    wanted = {"min.insync.replicas": "2" if replicas > 2 else "1"}
    if section not in COMPACTED:
        return {}, wanted | {"cleanup.policy": "delete"}
    wanted |= {"segment.ms": SEGMENT_MS} | (_KEEP_DELETIONS if section == "campaigns" else {})
    return {"cleanup.policy": "compact"}, wanted


def _names(settings: Settings) -> str:
    *others, last = (repr(settings.topics[section].topic) for section in sharded(settings))
    return f"{', '.join(others)} and {last}"
