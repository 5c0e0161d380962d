"""`smcbandit status`."""

import math
from collections.abc import Iterator, Mapping

import click

from smcbandit.cli.options import wall_ms, with_settings
from smcbandit.cli.tables import arms_table, console, plain
from smcbandit.service.config.settings import Settings
from smcbandit.serving.decision_table import DecisionTable
from smcbandit.transport.connection import patiently
from smcbandit.transport.offsets import LeaderlessError
from smcbandit.transport.scan import scan
from smcbandit.wire.codec import encode
from smcbandit.wire.decisions import HOLDS, Decision, Goal, Lift
from smcbandit.wire.layers import covers
from smcbandit.wire.strict import listing, unknown

_NOTABLE_MISMATCH, _NOTABLE_SHORTFALL = 0.05, 0.5
_STATUSES = {
    "paused": "paused, so nothing is served",
    "frozen": "frozen, so the shares are held and nothing is learned",
    "scheduled": "not served until its start",
    "ended": "ended",
}


@click.command()
@click.argument("campaigns", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print the whole decisions, by campaign.")
@with_settings("bootstrap", "format")
def status(settings: Settings, campaigns: tuple[str, ...], as_json: bool) -> None:
    """Show each campaign's arms, rates, shares and lift, as last published."""
    decisions = read_decisions(settings)
    for key in campaigns:
        if not any(covers(key, name) for name in decisions):
            raise unknown("campaign", key, decisions)
    names = (name for key in campaigns or "*" for name in sorted(decisions) if covers(key, name))
    decisions = {name: decisions[name] for name in names}
    if as_json:
        click.echo(encode(decisions, "json"))
    elif decisions:
        print_decisions(decisions)
    else:
        click.echo("No decisions yet. They appear once `smcbandit run` has seen an impression.")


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


def print_decisions(decisions: Mapping[str, Decision]) -> None:
    terminal = console()
    terminal.print(arms_table(decisions))
    for name, decision in decisions.items():
        for remark in _remarks(decision, wall_ms()):
            terminal.print(plain(f"{name}: {remark}"))


def _remarks(decision: Decision, now_ms: int) -> Iterator[str]:
    if decision.goal != "clicks":
        yield f"its goal is {decision.goal}"
    if decision.status in _STATUSES:
        winner = f"; the winner is {decision.winner}" if decision.winner else ""
        yield _STATUSES[decision.status] + winner
    if len(decision.allocation) > 1 and decision.status != "ended":
        yield f"stopping now on the leader would lose {decision.expected_loss:.2%}, on average"
    if decision.lift:
        yield _lift(decision.lift, decision.goal)
    elif decision.holdout_share:
        yield "no lift yet: it needs impressions both in the holdout and out of it"
    yield from _features(decision)
    yield from _delivery(decision)
    if waiting := sum(arm.state == "waiting" for arm in decision.arms.values()):
        why = "the floors leave no room" if decision.status == "active" else "it is not learning"
        yield f"{waiting} new arms are counted but not served, because {why}"
    yield from _troubles(decision, now_ms)


def _troubles(decision: Decision, now_ms: int) -> Iterator[str]:
    if decision.hold:
        yield f"not learning, because {HOLDS[decision.hold]}"
    if decision.conversions_hold:
        yield f"not learning from conversions, because {HOLDS[decision.conversions_hold]}"
    if decision.spec_error:
        yield f"its newest spec is not in use: {decision.spec_error}"
    if decision.expires_ms < now_ms:
        yield f"stale, last published {(now_ms - decision.ts_ms) / 60_000:,.0f} minutes ago"


def _features(decision: Decision) -> Iterator[str]:
    """The most important first."""
    what = "CTR" if decision.goal == "clicks" else decision.goal
    for name, own in sorted(decision.importance.items(), key=lambda each: -each[1].arms):
        yield (
            f"feature {name!r} sets the arms apart by about {own.arms:.0%} of their {what}, "
            f"and moves them all by {own.shared:.0%}"
        )


def _delivery(decision: Decision) -> Iterator[str]:
    why = "targeting rules arms out, or an ad server is not following the decisions"
    if decision.mismatch >= _NOTABLE_MISMATCH:
        yield f"{decision.mismatch:.0%} of recent traffic was not served as published: {why}"
    arms = decision.arms
    if starved := [k for k in decision.allocation if arms[k].shortfall >= _NOTABLE_SHORTFALL]:
        most = 1 - min(arms[name].shortfall for name in starved)
        part = f"at most {math.ceil(100 * most)}%" if most else "none"
        yield f"{listing(starved)} lately had {part} of the impressions due: {why}"


def _lift(lift: Lift, goal: Goal) -> str:
    if lift.estimate is None or lift.high is None:
        what = goal.removesuffix("s")
        return f"no lift yet: the holdout has no {what} in {lift.holdout_impressions:,} impressions"
    interval = f"95% interval {lift.low:+.1%} to {lift.high:+.1%}"
    terms = f" in {goal}" * (goal != "clicks")
    return f"lift{terms} over the holdout {lift.estimate:+.1%} ({interval})"
