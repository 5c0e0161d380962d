"""Carries the campaigns of one set of topics, or one partition count, to another."""

import json
from collections.abc import Callable, Mapping, Sequence

from smcbandit.service.checkpoints import CheckpointError
from smcbandit.service.settings import Settings
from smcbandit.service.takeover import Layout
from smcbandit.stream.snapshot import Snapshot
from smcbandit.stream.state import TaskState
from smcbandit.stream.task import Task
from smcbandit.transport.partitioning import home_partition
from smcbandit.wire.records import Input

_EXPORT = "offsets by partition"  # in the origin of an export, in place of a partition


def gather(checkpoints: Mapping[int, Snapshot], settings: Settings) -> Snapshot:
    """All the campaigns in one snapshot, with what was pending taken as unclicked."""
    if not checkpoints:
        raise CheckpointError(f"group {settings.group!r} has no checkpoint: check `group`")
    origin = dict(next(iter(checkpoints.values())).origin)
    count = int(origin["partition count"])
    if missing := sorted(set(range(count)) - checkpoints.keys()):
        raise CheckpointError(f"partitions {missing} of {count} have no checkpoint")
    whole = TaskState(offsets=[0, 0])
    for partition in range(count):
        state = checkpoints[partition].state
        task = Task(state, settings.task_config(partition, count), follow_specs=False)
        for source in Input:
            task.end_input(source)
        task.close_window()
        whole.campaigns |= state.campaigns
    del origin["partition"]
    origin[_EXPORT] = json.dumps([checkpoints[number].state.offsets for number in range(count)])
    return Snapshot(origin, whole)


def scatter(
    export: Snapshot, layout: Layout, starts_of: Callable[[int], Sequence[int]]
) -> list[Snapshot]:
    """By partition. A topic that is the same goes on where it was; the rest from `starts_of`."""
    if _EXPORT not in export.origin:
        raise ValueError("this is one partition's checkpoint, and not an export")
    read = json.loads(export.origin[_EXPORT])
    keys = [("cluster id", f"{source.name.lower()} topic id") for source in Input]
    same = [all(export.origin.get(key) == layout.identity[key] for key in own) for own in keys]
    snapshots = []
    for partition in range(layout.num_partitions):
        starts = starts_of(partition)
        offsets = [
            read[partition][n] if same[n] and partition < len(read) else starts[n] for n in Input
        ]
        snapshots.append(Snapshot(layout.origin(partition), TaskState(offsets)))
    for campaign_id, campaign in export.state.campaigns.items():
        home = home_partition(campaign_id, layout.num_partitions)
        snapshots[home].state.campaigns[campaign_id] = campaign
    return snapshots
