"""The `smcbandit` command."""

from importlib import import_module
from typing import Any

import click

from smcbandit.cli import logs
from smcbandit.service.storage.origin import CheckpointError
from smcbandit.transport.connection import BrokerError

_COMMANDS = [
    "campaign",
    "checkpoint",
    "demo",
    "dry-run",
    "replay",
    "route",
    "run",
    "serve",
    "simulate",
    "status",
    "topics",
]


class _Commands(click.Group):
    """Loads a command only when it is wanted, so that a worker carries no plotting library."""

    def list_commands(self, context: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        name = name.replace("-", "_")
        command: click.Command = getattr(import_module(f"smcbandit.cli.{name}"), name)
        return command

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, BrokerError, CheckpointError) as error:
            if not logs.is_json():
                raise click.ClickException(str(error)) from error
            logs.log.critical("%s", error)
            context.exit(1)


@click.group(cls=_Commands)
@click.version_option(package_name="smcbandit")
def main() -> None:
    """Decides which ad or headline to show, from impressions and clicks on Kafka."""
    logs.log_as_text()
