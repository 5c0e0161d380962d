"""Campaigns as a table. Names come from events, so they are shown as plain text."""

from collections.abc import Callable, Mapping
from unicodedata import category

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


def prose(text: str) -> Text:
    """Like `plain`, but keeps the joiners and spaces that Persian, French and emoji need."""
    return Text("".join(c if _is_written(c) else repr(c)[1:-1] for c in text))


def _is_written(character: str) -> bool:
    is_kept = character in "\u200c\u200d" or category(character) in ("Zs", "Cn")  # Cn: newer ones
    return character.isprintable() or is_kept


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
    columns: list[tuple[str, bool, Callable[[Arm], str]]] = [
        ("impressions", True, lambda arm: f"{arm.impressions:,}"),
        ("clicks", True, lambda arm: f"{arm.clicks:,}"),
        ("conversions", converts, lambda arm: f"{arm.conversions:,}"),
        ("value", "value" in goals, lambda arm: f"{arm.total_value:,.2f}"),
        ("CTR now", True, lambda arm: f"{arm.ctr:.2%}"),
        ("90% interval", "clicks" in goals, lambda a: f"{100 * a.ctr_low:.2f}-{a.ctr_high:.2%}"),
        ("goal per 1,000 (90%)", goals != {"clicks"}, _worth),
        ("P(best)", True, lambda arm: f"{arm.probability_best:.0%}"),
    ]
    shown = {heading: own for heading, is_shown, own in columns if is_shown}
    table = new_table("campaign", "arm", *shown, "share", text_columns=2)
    for campaign_id, each in sorted(campaigns.items()):
        allocation = each.allocation
        for arm_id in sorted(each.arms, key=lambda name: (-allocation.get(name, 0.0), name)):
            cells = (own(each.arms[arm_id]) for own in shown.values())
            share = _share(each.arms[arm_id], allocation.get(arm_id, 0.0))
            text = each.arms[arm_id].text
            label = prose(text) + plain(f" ({arm_id})") if text else plain(arm_id)
            table.add_row(plain(campaign_id), label, *cells, share)
    return table


def _worth(arm: Arm) -> str:
    if not arm.worth:
        return ""
    numbers = (round(1000 * each, 6) for each in astuple(arm.worth))
    return "{} ({}-{})".format(*(f"{own:,.0f}" if own >= 100 else f"{own:.3g}" for own in numbers))


def _share(arm: Arm, share: float) -> str:
    if arm.state == "active":
        return f"{share:.1%}"
    return f"pinned {share:.0%}" if arm.state == "pinned" else arm.state
