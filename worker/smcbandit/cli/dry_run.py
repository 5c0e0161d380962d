"""`smcbandit dry-run`."""

from pathlib import Path

import click

from smcbandit.cli.options import FILE, with_settings
from smcbandit.cli.tables import arms_table, console, plain
from smcbandit.service.dry_run import Outcome, count_files
from smcbandit.service.settings import Settings
from smcbandit.wire.codec import encode


@click.command("dry-run")
@click.argument("impressions", type=FILE)
@click.argument("clicks", type=FILE)
@click.option("--json", "as_json", is_flag=True, help="Print the counts and shares as JSON.")
@with_settings()
def dry_run(settings: Settings, impressions: Path, clicks: Path, as_json: bool) -> None:
    """Check that the worker understands your events.

    IMPRESSIONS and CLICKS are JSON Lines files, each roughly in time order. No broker is needed.
    """
    files = impressions, clicks
    outcome = count_files(files, settings)
    if as_json:
        click.echo(encode(_summary(outcome), "json"))
    elif outcome.campaigns:
        console().print(
            arms_table({k: (v.arms, v.allocation) for k, v in outcome.campaigns.items()})
        )
    else:
        click.echo("No impression was counted.")
    for reason, count in outcome.rejected.items():
        example = outcome.examples[reason]
        where = f"{files[example.source]}:{example.offset}"
        line = f"rejected {count:,} as {reason}, such as {where}: {example.detail}"
        click.echo(plain(line).plain, err=as_json)
    for note in outcome.notes:
        click.echo(plain(note).plain, err=True)


def _summary(outcome: Outcome) -> dict[str, object]:
    campaigns = {
        campaign_id: {
            "arms": {
                arm_id: {
                    "impressions": arm.impressions,
                    "clicks": arm.clicks,
                    "share": advice.allocation.get(arm_id, 0.0),
                }
                for arm_id, arm in sorted(advice.arms.items())
            }
        }
        for campaign_id, advice in outcome.campaigns.items()
    }
    return {"campaigns": campaigns, "rejected": outcome.rejected}
