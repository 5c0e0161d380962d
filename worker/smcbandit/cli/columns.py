"""Flags that say how to read a user's table."""

from collections.abc import Callable, Mapping, Sequence
from typing import get_args

import click

from smcbandit.cli.options import Command
from smcbandit.evaluation.past_tests import attribute_key
from smcbandit.tables.headers import Column
from smcbandit.tables.names import Case
from smcbandit.tables.times import UNITS_MS

_USUAL = {
    "campaign": "campaign_id campaign campaign_name test_id test test_name experiment_id "
    "experiment experiment_name clickability_test_id",
    "arm": "arm_id arm item_id",
    "click": "click clicked reward is_click clicks",
    "value": "value revenue",  # only to suggest it
    "cost": "_label_cost",
    "time": "ts_ms timestamp time ts date",
    "propensity": "propensity propensity_score _label_probability",
    "eligible": "eligible eligible_arms",
    "visitor": "user_id visitor_id",
    "impressions": "impressions views",
    "clicks": "clicks",
    "class": "class",
    "text": "text headline title",
}
_USUAL_ATTRIBUTES = "image", "eyecatcher_id"

dispersion_option = click.option(
    "--dispersion",
    type=click.FloatRange(1, 1000),
    help="For totals: the clicks' variance, as a multiple of independent clicks'.",
)


def column_options(*keys: str) -> Callable[[Command], Command]:
    """Passes the command a Column under each key. One that the user names must be there."""

    def resolve(context: click.Context, option: click.Parameter, name: str | None) -> Column:
        flag, usual = option.opts[0], _USUAL[str(option.name)].split()
        if name and name.casefold() == "none":
            return Column(flag, [], required=False)
        return Column(flag, [name], is_named=True) if name else Column(flag, usual, required=False)

    def decorate(command: Command) -> Command:
        for key in reversed(keys):
            text = f"[default: {', '.join(_USUAL[key].split())}]"
            text = "What each impression earned." if key == "value" else text
            command = click.option(f"--{key}", metavar="COLUMN", callback=resolve, help=text)(
                command
            )
        return command

    return decorate


def reading_options(command: Command) -> Command:
    """Passes the command `attributes`, `time_unit`, `time_format` and `case`."""
    for option in (
        click.option(
            "--case",
            type=click.Choice(get_args(Case)),
            default="ask",
            show_default=True,
            help="For arms or campaigns whose names differ only by case.",
        ),
        click.option("--time-format", metavar="PATTERN", help="As in '%d/%m/%Y %H:%M'."),
        click.option("--time-unit", type=click.Choice(list(UNITS_MS)), help="Of times from zero."),
        click.option(
            "--attribute",
            "attributes",
            metavar="COLUMN",
            multiple=True,
            help=f"Describes an arm; may be repeated.  [default: {', '.join(_USUAL_ATTRIBUTES)}]",
        ),
    ):
        command = option(command)
    return command


def attribute_columns(named: Sequence[str]) -> tuple[Sequence[str], Mapping[str, Column]]:
    """The attributes' names, and their columns. `attributes` may hold more, as a JSON object."""
    names, is_named = named or _USUAL_ATTRIBUTES, bool(named)
    columns = {attribute_key(k): Column("--attribute", [k], is_named, is_named) for k in names}
    return names, columns | {"attributes": Column("--attribute", ["attributes"], required=False)}
