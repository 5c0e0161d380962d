"""The `smcbandit` command."""

from typing import Any

import click

from smcbandit.cli import logs
from smcbandit.cli.lazy_group import LazyGroup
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


class _Commands(LazyGroup):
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


@click.group(cls=_Commands, modules=_COMMANDS)
@click.version_option(package_name="smcbandit")
def main() -> None:
    """Decides which ad or headline to show, from impressions and clicks on Kafka."""
    logs.log_as_text()
