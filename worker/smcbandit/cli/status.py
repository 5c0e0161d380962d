"""`smcbandit status`."""

from collections.abc import Iterator, Mapping

import click
from rich.cells import cell_len, set_cell_size

from smcbandit.cli.options import wall_ms, with_settings
from smcbandit.cli.tables import arms_table, console, plain, prose
from smcbandit.results.remarks import lift_of, remarks, troubles
from smcbandit.results.row import Row
from smcbandit.results.verdict import Verdict, verdict_on
from smcbandit.service.config.settings import Settings
from smcbandit.serving.decision_table import DecisionTable
from smcbandit.transport.connection import patiently
from smcbandit.transport.offsets import LeaderlessError
from smcbandit.transport.scan import scan
from smcbandit.wire.codec import encode
from smcbandit.wire.decisions import Decision
from smcbandit.wire.layers import covers, is_prefix
from smcbandit.wire.strict import unknown

_WIDEST_ID, _WIDEST_NAME = 40, 60


@click.command()
@click.argument("campaigns", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print the whole decisions, by campaign.")
@with_settings("bootstrap", "format")
def status(settings: Settings, campaigns: tuple[str, ...], as_json: bool) -> None:
    """Show a verdict on each campaign, as last published.

    Name CAMPAIGNS for their arms, rates, shares and lift. One that ends in * is a prefix.
    """
    decisions = read_decisions(settings)
    for key in campaigns:
        if not any(covers(key, name) for name in decisions):
            raise unknown("campaign", key, decisions)
    names = (name for key in campaigns or "*" for name in sorted(decisions) if covers(key, name))
    decisions = {name: decisions[name] for name in names}
    if as_json:
        click.echo(encode(decisions, "json"))
    elif not decisions:
        click.echo("No decisions yet. They appear once `smcbandit run` has seen an impression.")
    elif all(map(is_prefix, campaigns)):
        click.echo("\n".join(verdict_lines(decisions, wall_ms())))
    else:
        print_decisions(decisions)


def read_decisions(settings: Settings) -> dict[str, Decision]:
    """Those of the partitions that have a leader."""
    topic = settings.decisions

    def read() -> DecisionTable:
        table = DecisionTable(topic.format)
        try:
            table.take(record for _, record in scan(settings.connection, topic.topic))
        except LeaderlessError as error:
            click.echo(f"Some campaigns are left out, because {error}.", err=True)
        return table

    table = patiently(read)
    if table.unreadable:
        problem = f"{table.unreadable} records in {topic.topic!r} are not {topic.format} decisions"
        if not table.decisions:
            raise ValueError(f"{problem}; use the workers' --format or --config")
        click.echo(problem, err=True)
    return table.decisions


def verdict_lines(decisions: Mapping[str, Decision], now_ms: int) -> Iterator[str]:
    """Laid out by hand, since a Rich table of thousands of rows takes seconds."""
    rows = [("campaign", "impressions", "clicks", "verdict")]
    for name, own in decisions.items():
        row = Row.of(own, now_ms)
        flags = row.overrides + row.troubles
        verdict = _in_words(row.verdict) + f" [{', '.join(flags)}]" * bool(flags)
        rows.append((plain(name).plain, f"{row.impressions:,}", f"{row.clicks:,}", verdict))
    first, second, third = (max(cell_len(row[column]) for row in rows) for column in range(3))
    for name, shown, clicked, verdict in rows:
        padding = " " * (min(first, _WIDEST_ID) - cell_len(name))
        yield f"{name}{padding}  {shown:>{second}}  {clicked:>{third}}  {verdict}"


def print_decisions(decisions: Mapping[str, Decision]) -> None:
    terminal = console()
    terminal.print(arms_table(decisions))
    for name, own in decisions.items():
        problems = (each.detail for each in troubles(own, wall_ms()))
        verdict = _in_words(verdict_on(own))
        for line in filter(None, [verdict, *remarks(own), lift_of(own), *problems]):
            terminal.print(plain(f"{name}: ") + prose(line))


def _in_words(verdict: Verdict) -> str:
    _, words, arm = verdict
    if arm is None:
        return words
    if cell_len(arm := prose(arm).plain) > _WIDEST_NAME:
        arm = set_cell_size(arm, _WIDEST_NAME - 1).rstrip() + "…"
    return f'"{arm}" {words}' if " " in arm else f"{arm} {words}"
