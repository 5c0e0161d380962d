"""`smcbandit checkpoint`."""

from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import click

from smcbandit.checkpoint import envelope
from smcbandit.checkpoint.envelope import DamagedCheckpointError, NewerFormatError
from smcbandit.checkpoint.format3 import Snapshot
from smcbandit.checkpoint.reading import load
from smcbandit.cli.options import FILE, check_new_file, wall_ms, with_settings
from smcbandit.cli.tables import arms_table, console, plain
from smcbandit.service.admin.topics import check_topics, count_partitions, identify
from smcbandit.service.admin.transfer import (
    check_routing,
    gather,
    history_end_ms,
    offsets_read,
    same_topics,
    scatter,
)
from smcbandit.service.config.settings import Settings
from smcbandit.service.routing.router import Note
from smcbandit.service.storage.disk import DiskCheckpoints, read_file
from smcbandit.service.storage.origin import CheckpointError, Layout
from smcbandit.service.storage.restore import find_checkpoint
from smcbandit.service.storage.topic import TopicCheckpoints
from smcbandit.stream.task import PartitionTask
from smcbandit.stream.values import TaskStats
from smcbandit.transport.connection import patiently
from smcbandit.transport.group import has_members
from smcbandit.transport.scan import offsets_from
from smcbandit.transport.sender import Sender
from smcbandit.transport.sources import Commit, set_commits
from smcbandit.wire.codec import encode
from smcbandit.wire.inputs import Input

_settings = with_settings("bootstrap", "format", "group", "state_dir")


@click.group()
def checkpoint() -> None:
    """Look into checkpoints, and carry models to other topics."""


@checkpoint.command()
@click.argument("files", nargs=-1, type=FILE)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each.")
@_settings
def inspect(settings: Settings, files: tuple[Path, ...], as_json: bool) -> None:
    """Check and summarise FILES. With none, the checkpoints that the group would restore."""
    found = {str(file): _read(file) for file in files} or {
        f"partition {number}": each for number, each in _stored(settings).items()
    }
    if not found:
        raise CheckpointError(f"group {settings.group!r} has no checkpoint")
    for name, each in found.items():
        stats = PartitionTask(Settings().task_config(0, 1), each).stats()
        facts = _facts(each, stats)
        drafts = {key: campaign.draft for key, campaign in stats.campaigns.items()}
        if as_json:
            campaigns = {k: {"arms": v.arms, "allocation": v.allocation} for k, v in drafts.items()}
            click.echo(encode({"name": name, **facts, "campaigns": campaigns}, "json"))
            continue
        click.echo(plain(name).plain)
        for key, value in facts.items():
            click.echo(plain(f"  {key}: {value}").plain)
        if drafts:
            console().print(arms_table(drafts))


@checkpoint.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_settings
def export(settings: Settings, file: Path) -> None:
    """Write every campaign's model and totals to FILE. Stop the workers first."""
    check_new_file(file)
    if has_members(settings.connection, settings.group):
        raise CheckpointError(
            f"group {settings.group!r} still has workers running, and an export would lack all "
            "that came since their last checkpoint: stop them first. One that was killed leaves "
            "the group after `session_timeout`"
        )
    whole = gather(_stored(settings), settings)
    file.write_bytes(envelope.encode(whole))
    click.echo(f"Wrote {len(whole.campaigns):,} campaigns to {file}.")


@checkpoint.command("import")
@click.argument("file", type=FILE)
@_settings
def import_(settings: Settings, file: Path) -> None:
    """Give the campaigns in FILE to a new group, on the topics of these settings.

    FILE is from `checkpoint export`, or from `dry-run --save`.
    """
    exported, connection = _read(file), settings.connection
    layout = check_topics(connection, settings, sample=False)
    if _stored(settings):
        raise CheckpointError(
            f"group {settings.group!r} has checkpoints already: set a new `group`"
        )
    if end_ms := history_end_ms(exported):
        _follow_history(settings, end_ms)
    else:
        _follow_export(settings, exported, layout)
    starts = _offsets_from(settings.for_worker(), end_ms or 0)
    with closing(Sender(connection)) as sender:
        for number, own in enumerate(scatter(exported, layout, starts)):
            task = PartitionTask(settings.for_worker().task_config(0, 1), own)
            if end_ms:
                task.resume_at(wall_ms())
            topic = _topic_checkpoints(sender, settings, number, own.origin)
            topic.lease.claim()
            list(topic.save(task.checkpoint()))
    campaigns = f"{len(exported.campaigns):,} campaigns"
    click.echo(
        f"Group {settings.group!r} now has {campaigns} on {layout.num_partitions} partitions."
    )


def _follow_history(settings: Settings, end_ms: int) -> None:
    if end_ms > wall_ms() + settings.join.clock_skew:
        raise ValueError(
            f"the history runs to {_date(end_ms)}, and all events until then would be refused as "
            "late. Check its times, and save it again"
        )
    if settings.routing != "off":
        _hand_to_routers(settings, _offsets_from(settings, end_ms))


def _follow_export(settings: Settings, exported: Snapshot, layout: Layout) -> None:
    is_routed, read = settings.routing != "off", offsets_read(exported)
    if is_routed and all(same_topics(exported, identify(settings.connection, settings)).values()):
        _hand_to_routers(settings, {k: [own[k] for own in read] for k in Input if k in read[0]})
    else:
        check_routing(exported, layout, is_routed)


def _offsets_from(settings: Settings, ts_ms: int) -> dict[Input, list[int]]:
    topics = settings.input_topics.items()
    return {source: offsets_from(settings.connection, topic, ts_ms) for source, topic in topics}


def _hand_to_routers(settings: Settings, offsets: Mapping[Input, list[int]]) -> None:
    """So that they go on from where the models have come to."""
    note = encode(Note(time_ms=0, from_ms=0), "json").decode()
    commits = {
        (topic, partition): Commit(offset, note)
        for source, topic in settings.input_topics.items()
        for partition, offset in enumerate(offsets.get(source, ()))
    }
    # A cluster in which no group has run has no coordinator until it is first asked for one.
    patiently(lambda: set_commits(settings.connection, settings.router_group, commits))


def _date(ts_ms: int) -> str:
    return datetime.fromtimestamp(ts_ms // 1000, UTC).isoformat()


def _read(file: Path) -> Snapshot:
    try:
        _, head, read_parts = read_file(file)
        return load(head, read_parts)
    except (DamagedCheckpointError, NewerFormatError) as error:
        raise CheckpointError(f"cannot open {file}: {error}") from None


def _stored(settings: Settings) -> dict[int, Snapshot]:
    disk = DiskCheckpoints(Path(settings.state_dir).expanduser(), settings.group)
    with closing(Sender(settings.connection)) as sender:
        found = {
            number: find_checkpoint(number, disk, _topic_checkpoints(sender, settings, number, {}))
            for number in range(count_partitions(settings.connection, settings, "state"))
        }
    return {number: each for number, each in found.items() if each}


def _topic_checkpoints(
    sender: Sender, settings: Settings, partition: int, origin: dict[str, str]
) -> TopicCheckpoints:
    return TopicCheckpoints(sender, settings.state.topic, partition, settings.group, origin)


def _facts(found: Snapshot, stats: TaskStats) -> dict[str, object]:
    return {
        **found.origin,
        "offsets": found.offsets,
        "learned through": _date(stats.learned_through_ms) if stats.learned_through_ms else None,
        "pending impressions": stats.joins[Input.CLICKS].pending,
        "unmatched clicks": stats.joins[Input.CLICKS].unmatched,
        "pending clicks": sum(
            len(own.keys)
            for own in found.ids
            if (own.outcome, own.table) == (Input.CONVERSIONS, "trials")
        ),
        "rejected": stats.rejected,
        "records lost to retention": list(found.lost.values()),
    }
