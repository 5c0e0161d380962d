"""What the commands that run until they are stopped share."""

import gc
import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from prometheus_client.registry import Collector

from smcbandit.cli.options import wall_ms
from smcbandit.service.config.address import Address
from smcbandit.service.config.settings import Settings
from smcbandit.service.metrics.endpoints import LoopReport, serve_endpoints
from smcbandit.service.routing.router import Router
from smcbandit.service.storage.origin import Layout
from smcbandit.transport.connection import Connection
from smcbandit.transport.sender import Sender
from smcbandit.transport.sources import SourceReader

log = logging.getLogger(__name__)


def stop_on_signals() -> threading.Event:
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    return stopping


@contextmanager
def needing_server_extra() -> Iterator[None]:
    """Goes around the imports that need it."""
    try:
        yield
    except ModuleNotFoundError as error:
        cure = "in the project's folder, run: pip install '.[server]'"
        raise ValueError(f"this needs the extra `server` ({error}); {cure}") from None


def relax_garbage_collection() -> None:
    """A poll makes thousands of short-lived objects, which the default would trace repeatedly."""
    gc.freeze()
    gc.set_threshold(50_000)


def open_router(
    stack: ExitStack, connection: Connection, settings: Settings, layout: Layout
) -> Router:
    topics = list(settings.input_topics.values())
    sources = SourceReader(
        connection, settings.router_group, topics, settings.session_timeout, settings.gates()
    )
    stack.enter_context(closing(sources))
    sender = stack.enter_context(closing(Sender(connection)))
    router = Router(settings, layout.num_partitions, sources, sender, wall_ms)
    stack.callback(router.stop)
    return router


def listen(
    stack: ExitStack,
    settings: Settings,
    collectors: Sequence[Collector],
    loops: Callable[[], Sequence[LoopReport]],
) -> None:
    address = Address.parse("listen", settings.listen)
    host, port = stack.enter_context(serve_endpoints(address, collectors, loops, wall_ms))
    log.info("metrics at http://%s:%d/metrics", host, port)


def repeat(step: Callable[[], None], stopping: threading.Event) -> None:
    """When this loop ends, for any reason, so do the others."""
    try:
        while not stopping.is_set():
            step()
    finally:
        stopping.set()
