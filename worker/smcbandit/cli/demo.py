"""`smcbandit demo`."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import click
from msgspec.structs import replace
from rich.console import Console
from rich.live import Live

from smcbandit.cli import demo_loops
from smcbandit.cli.daemon import needing_server_extra, stop_on_signals
from smcbandit.cli.demo_view import DemoView, verdict
from smcbandit.cli.options import with_settings
from smcbandit.cli.tables import console
from smcbandit.evaluation.ad_servers import AdServers
from smcbandit.service.config.settings import Settings
from smcbandit.stream.warm_up import compile_kernels
from smcbandit.wire.durations import Duration

# The fast clock is held back, so that the day can be watched.
_TERMINAL_SECONDS, _PAGE_SECONDS = 20, 60
_DAY = Duration.parse("1d")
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
@click.option("--page", is_flag=True, help="Add some headline tests, and show all in a browser.")
@with_settings("format", "server.listen")
def demo(settings: Settings, broker: str | None, duration: str, seed: int, page: bool) -> None:
    """Watch traffic follow the best of four ads while their click rates drift."""
    terminal = console()
    if broker and page:
        raise click.UsageError("--page needs no Kafka; with it, `smcbandit serve` has the page")
    if broker:
        terminal.print(f"Serving four ads for {duration}, as the workers on {broker} decide.\n")
        settings = replace(settings, bootstrap=broker)
        _watch(demo_loops.through_kafka(settings, Duration.parse(duration), seed), terminal, 0)
    elif page:
        _with_page(settings, seed, terminal)
    else:
        _prepare(terminal)
        _watch(demo_loops.in_memory(_DAY, seed), terminal, _TERMINAL_SECONDS * terminal.is_terminal)


def _with_page(settings: Settings, seed: int, terminal: Console) -> None:
    with needing_server_extra():
        from smcbandit.server.listeners import listening, page_listener
        from smcbandit.server.page.board import Board

    board, clock = Board(), demo_loops.FastClock()
    listener = page_listener(board, settings.server, clock)
    with listening([listener], threading.Event()) as [address]:
        terminal.print(f"Open http://{address} to see it all, with some headline tests.")
        _prepare(terminal)
        steps = demo_loops.in_newsroom(_DAY, seed, clock, board.note)
        if _watch(steps, terminal, _PAGE_SECONDS * terminal.is_terminal):
            stopping = stop_on_signals()
            terminal.print(f"\nThe day is over. The page stays at http://{address} until Ctrl-C.")
            stopping.wait()


def _prepare(terminal: Console) -> None:
    logging.getLogger("smcbandit").setLevel(logging.ERROR)
    with terminal.status("Compiling the filter (slow only the first time)"):
        compile_kernels()
    terminal.print("A simulated day of four ads, served as the worker decides.\n")


def _watch(steps: Iterator[AdServers], terminal: Console, least_seconds: float) -> bool:
    """Returns whether it ran to the end."""
    servers = _animate(steps, terminal, least_seconds)
    if servers and servers.decision is None:
        raise ValueError("no decision came: start a worker with `smcbandit run`, then try again")
    if servers and servers.score.impressions:
        terminal.print(f"\n{verdict(servers.score)}")
    return bool(servers and servers.progress == 1)


def _animate(
    steps: Iterator[AdServers], terminal: Console, least_seconds: float
) -> AdServers | None:
    view, servers = DemoView(), None
    started = drawn = time.monotonic()
    with Live(console=terminal, auto_refresh=False) as live, suppress(KeyboardInterrupt):
        for servers in steps:
            view.record(servers)
            time.sleep(max(started + least_seconds * servers.progress - time.monotonic(), 0))
            if servers.progress == 1 or time.monotonic() - drawn > _FRAME_SECONDS:
                live.update(view.render(servers), refresh=True)
                drawn = time.monotonic()
    return servers
