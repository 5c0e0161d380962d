"""Campaigns as a table. Names come from events, so they are shown as plain text."""

from collections.abc import Callable, Mapping

from msgspec.structs import astuple
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from smcbandit.stream.values import DecisionDraft
from smcbandit.wire.decisions import Arm, Decision

_UNWRAPPED = 10_000


def console() -> Console:
    """Lines are never folded when they go to a file or a pipe."""
    terminal = Console(highlight=False, markup=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = _UNWRAPPED
    return terminal


def plain(text: str) -> Text:
    """Spells out control characters, which a terminal would obey."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))


def new_table(*headings: str, text_columns: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        is_text = index < text_columns
        table.add_column(
            heading, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text
        )
    return table


def arms_table(campaigns: Mapping[str, Decision | DecisionDraft]) -> Table:
    """It has columns for conversions, value and worth only where there is something to show."""
    arms = [arm for each in campaigns.values() for arm in each.arms.values()]
    goals = {each.goal for each in campaigns.values()}
    converts = "conversions" in goals or any(arm.conversions for arm in arms)
    columns: dict[str, Callable[[Arm], str] | None] = {
        "impressions": lambda arm: f"{arm.impressions:,}",
        "clicks": lambda arm: f"{arm.clicks:,}",
        "conversions": (lambda arm: f"{arm.conversions:,}") if converts else None,
        "value": (lambda arm: f"{arm.total_value:,.2f}") if "value" in goals else None,
        "CTR now": lambda arm: f"{arm.ctr:.2%}",
        "90% interval": (lambda arm: f"{100 * arm.ctr_low:.2f}-{arm.ctr_high:.2%}")
        if "clicks" in goals
        else None,
        "goal per 1,000 (90%)": _worth if goals != {"clicks"} else None,
        "P(best)": lambda arm: f"{arm.probability_best:.0%}",
    }
    shown = {heading: own for heading, own in columns.items() if own}
    table = new_table("campaign", "arm", *shown, "share", text_columns=2)
    for campaign_id, each in sorted(campaigns.items()):
        allocation = each.allocation
        for arm_id in sorted(each.arms, key=lambda name: (-allocation.get(name, 0.0), name)):
            cells = (own(each.arms[arm_id]) for own in shown.values())
            share = _share(each.arms[arm_id], allocation.get(arm_id, 0.0))
            table.add_row(plain(campaign_id), plain(arm_id), *cells, share)
    return table


def _worth(arm: Arm) -> str:
    if not arm.worth:
        return ""
    numbers = (1000 * each for each in astuple(arm.worth))
    return "{} ({}-{})".format(*(f"{own:,.0f}" if own >= 100 else f"{own:.3g}" for own in numbers))


def _share(arm: Arm, share: float) -> str:
    if arm.state == "active":
        return f"{share:.1%}"
    return f"pinned {share:.0%}" if arm.state == "pinned" else arm.state
