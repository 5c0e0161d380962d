"""`smcbandit route`."""

from contextlib import ExitStack

import click
from msgspec.structs import replace

from smcbandit.cli.daemon import (
    listen,
    open_router,
    relax_garbage_collection,
    repeat,
    stop_on_signals,
)
from smcbandit.cli.options import with_settings
from smcbandit.service.admin.topics import check_topics
from smcbandit.service.config.settings import Settings
from smcbandit.service.metrics.router import RouterCollector


@click.command()
@with_settings("bootstrap", "format", "group", "start_from", "listen", "log_format")
def route(settings: Settings) -> None:
    """Run a router until SIGTERM or Ctrl-C.

    It reads your own event topics, whatever their keys and partitions, and writes a pair for
    workers that have routing = "separate". Start more to share the work.
    """
    settings, stopping = replace(settings, routing="separate"), stop_on_signals()
    connection = settings.connection
    layout = check_topics(connection, settings)
    with ExitStack() as stack:
        router = open_router(stack, connection, settings, layout)
        listen(stack, settings, [RouterCollector(lambda: router.report)], lambda: [router.report])
        relax_garbage_collection()
        repeat(router.run_once, stopping)
