"""A group that loads a command only when it is wanted, so that a worker has no plotting library."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click


class LazyGroup(click.Group):
    def __init__(self, *arguments: Any, modules: Sequence[str], **named: Any) -> None:
        """Each of `modules` is a command, in the module and the function of its name."""
        super().__init__(*arguments, **named)
        self._modules = modules

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted([*self.commands, *self._modules])

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in self._modules:
            return self.commands.get(name)
        name = name.replace("-", "_")
        command: click.Command = getattr(import_module(f"smcbandit.cli.{name}"), name)
        return command
