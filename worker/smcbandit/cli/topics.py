"""`smcbandit topics`."""

import click

from smcbandit.cli.options import route_option, with_settings
from smcbandit.service.admin.creation import DEFAULT_PARTITIONS, create_topics
from smcbandit.service.admin.topics import check_topics
from smcbandit.service.config.settings import Settings


@click.group()
def topics() -> None:
    """Create and check the Kafka topics."""


@topics.command()
@click.option(
    "--partitions",
    type=click.IntRange(min=1),
    help="The most workers that can share the work.  "
    f"[default: as the existing topics have, or {DEFAULT_PARTITIONS}]",
)
@click.option(
    "--replicas",
    type=click.IntRange(min=1),
    help="[default: 3, or the number of brokers if that is less]",
)
@with_settings("bootstrap", "format", "group")
@route_option
def create(settings: Settings, partitions: int | None, replicas: int | None) -> None:
    """Create the missing topics, and check the rest without altering them."""
    settings.check_routing()
    connection = settings.connection
    created = create_topics(connection, settings.for_worker(), partitions, replicas)
    for topic in settings.for_worker().topics.values():
        outcome = "already exists"
        if made := created.get(topic.topic):
            outcome = (
                f"created with {made.partitions} partition{'s' * (made.partitions > 1)} and "
                f"{made.replicas} replica{'s' * (made.replicas > 1)}"
            )
            if made.refused:
                outcome += f"; the cluster refused {', '.join(made.refused)}, so its own applies"
        click.echo(f"{topic.topic}: {outcome}")
    check_topics(connection, settings)
