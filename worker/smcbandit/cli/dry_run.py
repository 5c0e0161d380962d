"""`smcbandit dry-run`."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import click

from smcbandit.checkpoint import envelope
from smcbandit.checkpoint.format3 import Campaign
from smcbandit.cli.options import FILE, check_new_file, with_settings
from smcbandit.cli.progress import progress_bar
from smcbandit.cli.tables import arms_table, console, plain
from smcbandit.service.admin.transfer import of_history
from smcbandit.service.config.settings import Settings
from smcbandit.service.dry_run.accounts import accounts, place_in
from smcbandit.service.dry_run.live_sample import sample_topics
from smcbandit.service.dry_run.replay import DryRun, count_files, count_records
from smcbandit.stream.ingest.events import Event
from smcbandit.stream.values import RejectionSample
from smcbandit.tables.workspace import workspace
from smcbandit.wire.codec import encode
from smcbandit.wire.decisions import Decision
from smcbandit.wire.events import MIN_TS_MS
from smcbandit.wire.inputs import Input


@click.command("dry-run")
@click.argument("files", nargs=-1, type=FILE, metavar="[IMPRESSIONS CLICKS [CONVERSIONS]]")
@click.option("--json", "as_json", is_flag=True, help="Print the counts and shares as JSON.")
@click.option(
    "--records",
    type=click.IntRange(min=1),
    default=5000,
    show_default=True,
    help="Of each live partition.",
)
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the models to this file, for `checkpoint import`.",
)
@with_settings("bootstrap", "format")
def dry_run(
    settings: Settings, files: tuple[Path, ...], as_json: bool, records: int, save: Path | None
) -> None:
    """Check that the worker understands your events.

    The files are JSON Lines, the output of `kcat -J`, CSV or Parquet, each roughly in time order.
    Without them, it samples the live topics, joining no group and writing nothing.
    """
    if save:
        check_new_file(save)
    if len(files) in (2, 3):
        by_input = dict(zip(Input, files, strict=False))
        with progress_bar() as show, workspace(show) as space:
            result = count_files(space, by_input, settings)
        _report(result, as_json, partial(place_in, by_input))
    elif files:
        raise click.UsageError(
            "give a file each of impressions and clicks, and one of conversions if you have them; "
            "a mixed file may be repeated"
        )
    else:
        found, places, span_ms = sample_topics(settings.connection, settings, records)
        streams = {source: iter(own) for source, own in found.items()}
        result = count_records(streams, settings, settings.task_config(0, 1))
        if span_ms is not None:
            result.notes.append(
                f"The sample covers only the last {span_ms / 1000:,.0f} s, so what follows "
                "earlier impressions looks like an orphan. For a fairer share, raise --records."
            )
        _report(result, as_json, lambda sample: places[sample.source][sample.offset])
    if save:
        _save(result, save)


def _save(result: DryRun, file: Path) -> None:
    if result.timeless:
        raise ValueError(
            f"nothing was saved, because {result.timeless[0]} has no times. A worker could not "
            "tell how old the models are, or which events they have had; see fields.ts_ms"
        )
    campaigns = {k: own for k, own in result.models().items() if _has_impressions(own)}
    if not campaigns:
        raise ValueError("nothing was saved, because no impression was counted")
    file.write_bytes(envelope.encode(of_history(campaigns)))
    click.echo(plain(f"Saved {len(campaigns):,} campaigns to {file}.").plain, err=True)


def _has_impressions(campaign: Campaign) -> bool:
    return any(own.impressions for own in campaign.arms.records.values())


def _report(result: DryRun, as_json: bool, place_of: Callable[[RejectionSample], str]) -> None:
    def say(line: str) -> None:
        click.echo(plain(line).plain, err=as_json)

    for source, events in result.first_events.items():
        for event in events:
            say(f"{source.singular}: {_as_understood(event)}")
    decided = {name: own for name, own in result.decisions.items() if own}
    if as_json:
        click.echo(encode(_summary(result), "json"))
    elif decided:
        console().print(arms_table(decided))
    else:
        click.echo("No impression was counted.")
    for line in accounts(result, place_of):
        say(line)
    for note in result.notes:
        click.echo(plain(note).plain, err=True)


def _as_understood(event: Event) -> str:
    parts = [f"id {event.impression_id!r}"]
    parts += [f"campaign {event.campaign_id!r}"] * bool(event.campaign_id)
    parts += [f"arm {event.arm_id!r}"] * bool(event.arm_id)
    if event.ts_ms > MIN_TS_MS:
        parts.append(f"at {datetime.fromtimestamp(event.ts_ms / 1000, UTC).isoformat()}")
    parts += ["in the holdout"] * bool(event.holdout)
    parts += [f"value {event.value:g}"] if event.value is not None and event.value >= 0 else []
    parts += [f"conversion id {event.conversion_id!r}"] * bool(event.conversion_id)
    return ", ".join(parts + [f"context {event.context!r:.200}"] * bool(event.context))


def _summary(result: DryRun) -> dict[str, object]:
    campaigns = {
        name: {"arms": _arms(own) if own else {}} for name, own in result.decisions.items()
    }
    passed_over = {"passed_over": result.passed_over} if result.passed_over else {}
    return {"campaigns": campaigns, "rejected": result.rejected, **passed_over}


def _arms(decision: Decision) -> dict[str, object]:
    shares = decision.allocation
    return {
        name: {
            "impressions": arm.impressions,
            "clicks": arm.clicks,
            "conversions": arm.conversions,
            "value": arm.total_value,
            "share": shares.get(name, 0.0),
        }
        for name, arm in sorted(decision.arms.items())
    }
