"""The `smcbandit` command."""

import logging
from typing import Any

import click

from smcbandit.cli.demo import demo
from smcbandit.cli.dry_run import dry_run
from smcbandit.cli.run import run
from smcbandit.cli.status import status
from smcbandit.cli.topics import topics
from smcbandit.service.checkpoints import CheckpointError
from smcbandit.transport.connection import BrokerError


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, BrokerError, CheckpointError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, commands=[demo, run, status, topics, dry_run])
@click.version_option(package_name="smcbandit")
def main() -> None:
    """Decides which ad or headline to show, from impressions and clicks on Kafka."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # The client logs each retry. What matters reaches the user as an error of ours.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
