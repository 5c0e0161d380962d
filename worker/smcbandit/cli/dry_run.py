"""`smcbandit dry-run`."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import click

from smcbandit.cli.options import FILE, with_settings
from smcbandit.cli.tables import arms_table, console, plain
from smcbandit.service.admin.input_checks import mend
from smcbandit.service.config.settings import Settings
from smcbandit.service.dry_run.live_sample import sample_topics
from smcbandit.service.dry_run.replay import DryRun, count_files, count_records
from smcbandit.stream.ingest.events import Event
from smcbandit.stream.values import RejectionSample
from smcbandit.wire.codec import encode
from smcbandit.wire.decisions import Decision
from smcbandit.wire.events import MIN_TS_MS
from smcbandit.wire.inputs import Input, unjoined_reasons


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
@with_settings("bootstrap", "format")
def dry_run(settings: Settings, files: tuple[Path, ...], as_json: bool, records: int) -> None:
    """Check that the worker understands your events.

    The files are JSON Lines or the output of `kcat -J`, each roughly in time order.
    Without them, it samples the live topics, joining no group and writing nothing.
    """
    if len(files) in (2, 3):
        by_input = dict(zip(Input, files, strict=False))
        result = count_files(by_input, settings)
        _report(result, as_json, lambda sample: f"{by_input[sample.source]}:{sample.offset}")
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
    for line in _shares(result):
        say(line)
    for reason, count in result.rejected.items():
        example = result.examples[reason]
        say(f"rejected {count:,} as {reason}, such as {place_of(example)}: {example.detail}")
        if cure := mend(reason, example.detail, example.source):
            say(f"  to mend: {cure}")
    for note in result.notes:
        click.echo(plain(note).plain, err=True)


def _shares(result: DryRun) -> Iterator[str]:
    for source, count in result.passed_over.items():
        yield f"passed over {count:,} among the {source}, by `where` or as records with no event"
    arms = [arm for own in result.decisions.values() if own for arm in own.arms.values()]
    for source, trial in ((Input.CLICKS, "an impression"), (Input.CONVERSIONS, "a click")):
        joined = sum(getattr(arm, source) for arm in arms)
        if count := joined + sum(result.rejected.get(each, 0) for each in unjoined_reasons(source)):
            yield f"{joined:,} of {count:,} {source} joined {trial} ({joined / count:.1%})"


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
