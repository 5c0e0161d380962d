"""The `smcbandit` command."""

import logging
from importlib import import_module
from typing import Any

import click

from smcbandit.service.checkpoints import CheckpointError
from smcbandit.transport.connection import BrokerError

_COMMANDS = [
    "campaign",
    "checkpoint",
    "demo",
    "dry-run",
    "replay",
    "route",
    "run",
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
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands)
@click.version_option(package_name="smcbandit")
def main() -> None:
    """Decides which ad or headline to show, from impressions and clicks on Kafka."""
    # Libraries stay quiet: the Kafka client logs each retry, and what matters becomes our error.
    logging.basicConfig(level=logging.CRITICAL, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("smcbandit").setLevel(logging.INFO)
