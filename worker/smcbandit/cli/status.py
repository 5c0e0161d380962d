"""`smcbandit status`."""

import click

from smcbandit.cli.options import wall_ms, with_settings
from smcbandit.cli.tables import arms_table, console, plain
from smcbandit.service.settings import Settings
from smcbandit.transport.connection import Connection
from smcbandit.transport.scan import scan
from smcbandit.wire.codec import encode, latest_decisions
from smcbandit.wire.strict import unknown


@click.command()
@click.argument("campaigns", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print the whole decisions, by campaign.")
@with_settings("bootstrap", "format")
def status(settings: Settings, campaigns: tuple[str, ...], as_json: bool) -> None:
    """Show each campaign's arms, click rates and shares, as last published."""
    topic = settings.decisions
    records = (record for _, record in scan(Connection(settings.bootstrap), topic.topic))
    decisions, unreadable = latest_decisions(records, topic.format)
    if unreadable:
        problem = f"{unreadable} records in {topic.topic!r} are not {topic.format} decisions"
        if not decisions:
            raise ValueError(f"{problem}; use the workers' --format or --config")
        click.echo(problem, err=True)
    for name in campaigns:
        if name not in decisions:
            raise unknown("campaign", name, decisions)
    decisions = {name: decisions[name] for name in campaigns or sorted(decisions)}

    if as_json:
        click.echo(encode(decisions, "json"))
    elif not decisions:
        click.echo("No decisions yet. They appear once `smcbandit run` has seen an impression.")
    else:
        terminal = console()
        terminal.print(arms_table({k: (v.arms, v.allocation) for k, v in decisions.items()}))
        for name, decision in decisions.items():
            if decision.expires_ms < wall_ms():
                minutes = (wall_ms() - decision.ts_ms) / 60_000
                terminal.print(plain(f"{name}: stale, last published {minutes:,.0f} minutes ago"))
