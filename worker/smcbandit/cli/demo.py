"""`smcbandit demo`."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress

import click
from msgspec.structs import replace
from rich.console import Console
from rich.live import Live

from smcbandit.cli import demo_loops
from smcbandit.cli.demo_view import DemoView, verdict
from smcbandit.cli.options import with_settings
from smcbandit.cli.tables import console
from smcbandit.evaluation.ad_servers import AdServers
from smcbandit.service.config.settings import Settings
from smcbandit.stream.warm_up import compile_kernels
from smcbandit.wire.durations import Duration

_SHOW_SECONDS = 20  # on a terminal, the fast clock is held back so that it can be watched
_FRAME_SECONDS = 0.1


@click.command()
@click.option(
    "--bootstrap",
    "broker",
    metavar="HOST:PORT",
    help="Send the traffic through Kafka, to running workers.",
)
@click.option(
    "--duration", default="5m", show_default=True, help="How long it lasts with --bootstrap."
)
@click.option("--seed", type=click.IntRange(min=0), default=2, show_default=True)
@with_settings("format")
def demo(settings: Settings, broker: str | None, duration: str, seed: int) -> None:
    """Watch traffic follow the best of four ads while their click rates drift."""
    terminal = console()
    if broker:
        terminal.print(f"Serving four ads for {duration}, as the workers on {broker} decide.\n")
        settings = replace(settings, bootstrap=broker)
        steps = demo_loops.through_kafka(settings, Duration.parse(duration), seed)
    else:
        logging.getLogger("smcbandit").setLevel(logging.ERROR)
        with terminal.status("Compiling the filter (slow only the first time)"):
            compile_kernels()
        terminal.print("A simulated day of four ads, served as the worker decides.\n")
        steps = demo_loops.in_memory(Duration.parse("1d"), seed)
    servers = _watch(steps, terminal)
    if servers and servers.decision is None:
        raise ValueError("no decision came: start a worker with `smcbandit run`, then try again")
    if servers and servers.score.impressions:
        terminal.print(f"\n{verdict(servers.score)}")


def _watch(steps: Iterator[AdServers], terminal: Console) -> AdServers | None:
    view, servers = DemoView(), None
    started = drawn = time.monotonic()
    with Live(console=terminal, auto_refresh=False) as live, suppress(KeyboardInterrupt):
        for servers in steps:
            view.record(servers)
            if terminal.is_terminal:
                time.sleep(max(started + _SHOW_SECONDS * servers.progress - time.monotonic(), 0))
            if servers.progress == 1 or time.monotonic() - drawn > _FRAME_SECONDS:
                live.update(view.render(servers), refresh=True)
                drawn = time.monotonic()
    return servers
