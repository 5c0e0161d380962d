"""Flags that name the columns of a user's file."""

from collections.abc import Callable

import click

from smcbandit.cli.options import Command
from smcbandit.evaluation.tabular import Column


def column_option(key: str, *usual: str, required: bool = True) -> Callable[[Command], Command]:
    """Passes the command a Column as `KEY_column`. One that the user names must be there."""

    def resolve(context: click.Context, option: click.Parameter, name: str | None) -> Column:
        return Column(f"--{key}", [name] if name else usual, required or bool(name))

    text = f"[default: {', '.join(usual)}{'' if required else ', or none'}]"
    return click.option(f"--{key}", f"{key}_column", metavar="COLUMN", callback=resolve, help=text)
