"""Campaigns as a table. Names come from events, so they are shown as plain text."""

from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from smcbandit.wire.decisions import Allocation, Arm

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


def arms_table(campaigns: Mapping[str, tuple[Mapping[str, Arm], Allocation]]) -> Table:
    headings = "campaign", "arm", "impressions", "clicks", "CTR now", "90% interval"
    table = new_table(*headings, "P(best)", "share", text_columns=2)
    for campaign_id, (arms, allocation) in sorted(campaigns.items()):
        for arm_id in sorted(arms, key=lambda name: (-allocation.get(name, 0.0), name)):
            arm = arms[arm_id]
            table.add_row(
                plain(campaign_id),
                plain(arm_id),
                f"{arm.impressions:,}",
                f"{arm.clicks:,}",
                f"{arm.ctr:.2%}",
                f"{100 * arm.ctr_low:.2f}-{arm.ctr_high:.2%}",
                f"{arm.probability_best:.0%}",
                _share(arm, allocation.get(arm_id, 0.0)),
            )
    return table


def _share(arm: Arm, share: float) -> str:
    if arm.state == "active":
        return f"{share:.1%}"
    return f"pinned {share:.0%}" if arm.state == "pinned" else arm.state
