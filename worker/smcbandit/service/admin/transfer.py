"""Carries the campaigns of one set of topics, or one partition count, to another."""

import json
from collections.abc import Iterator, Mapping, Sequence

from smcbandit.checkpoint.format3 import Campaign, EventTime, Snapshot
from smcbandit.service.config.settings import Settings
from smcbandit.service.storage.origin import CheckpointError, Layout, difference
from smcbandit.stream.task import PartitionTask
from smcbandit.transport.partitioning import home_partition
from smcbandit.wire.inputs import Input

_ROUTED = "routed"
_EXPORT = "offsets by partition"  # in the origin of an export, in place of a partition
_HISTORY = "history through ms"  # and this in that of a dry run's models, which have no offsets


def of_history(campaigns: dict[str, Campaign]) -> Snapshot:
    records = (own for campaign in campaigns.values() for own in campaign.arms.records.values())
    through_ms = max(own.last_seen_ms for own in records)
    return Snapshot(origin={_HISTORY: str(through_ms)}, campaigns=campaigns)


def history_end_ms(export: Snapshot) -> int | None:
    """The time just after its last impression, if it is from a dry run."""
    return int(export.origin[_HISTORY]) + 1 if _HISTORY in export.origin else None


def gather(checkpoints: Mapping[int, Snapshot], settings: Settings) -> Snapshot:
    """All the campaigns in one snapshot, with their models as they stood."""
    if not checkpoints:
        raise CheckpointError(f"group {settings.group!r} has no checkpoint: check `group`")
    origin = dict(next(iter(checkpoints.values())).origin)
    count = int(origin["partition count"])
    if missing := sorted(set(range(count)) - checkpoints.keys()):
        raise CheckpointError(f"partitions {missing} of {count} have no checkpoint")
    campaigns: dict[str, Campaign] = {}
    for number in range(count):
        config = settings.for_worker().task_config(number, count)
        campaigns |= PartitionTask(config, checkpoints[number]).export()
    del origin["partition"]
    origin[_EXPORT] = json.dumps([checkpoints[number].offsets for number in range(count)])
    origin[_ROUTED] = "no" if settings.routing == "off" else "yes"
    return Snapshot(origin=origin, campaigns=campaigns)


def offsets_read(export: Snapshot) -> list[dict[str, int]]:
    """By partition, then by input."""
    if _EXPORT not in export.origin:
        raise ValueError("this is one partition's checkpoint, and not an export")
    offsets: list[dict[str, int]] = json.loads(export.origin[_EXPORT])
    return offsets


def same_topics(export: Snapshot, identity: Mapping[str, str]) -> dict[str, bool]:
    """For each of the export's inputs."""

    def is_same(source: str) -> bool:
        keys = "cluster id", f"{source} topic id", f"{source} topic"
        return not difference(export.origin, {key: identity.get(key, "") for key in keys})

    return {source: is_same(source) for source in offsets_read(export)[0]}


def check_routing(export: Snapshot, layout: Layout, is_routed: bool) -> None:
    """Routed events are copies. An export has no ids, so reading them afresh would count twice."""
    is_nearby = export.origin.get("cluster id") == layout.identity["cluster id"]
    is_copied = is_routed or export.origin.get(_ROUTED) == "yes"
    if is_copied and is_nearby and not all(same_topics(export, layout.identity).values()):
        raise CheckpointError(
            "events in the export would be counted again. Keep `routing` on, and set router.group "
            "and the routers' topics, such as router.clicks_topic, to the names that they had"
        )


def scatter(
    export: Snapshot, layout: Layout, starts: Mapping[Input, Sequence[int]]
) -> Iterator[Snapshot]:
    """By partition. A topic that is the same goes on where it was; the rest from `starts`.

    The topics may still hold a history's events. Its ids are gone, so those are refused as late.
    """
    end_ms = history_end_ms(export) or 0
    read = [] if end_ms else offsets_read(export)
    same = same_topics(export, layout.identity) if read else {}
    homes = {name: home_partition(name, layout.num_partitions) for name in export.campaigns}
    for number in range(layout.num_partitions):
        offsets = {str(source): own[number] for source, own in starts.items()}
        if number < len(read):
            offsets |= {source: offset for source, offset in read[number].items() if same[source]}
        own = {name: each for name, each in export.campaigns.items() if homes[name] == number}
        time = EventTime(horizon_ms=end_ms)
        yield Snapshot(origin=layout.origin(number), offsets=offsets, time=time, campaigns=own)
