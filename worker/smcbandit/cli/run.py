"""`smcbandit run`."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import click

from smcbandit.cli.daemon import (
    listen,
    open_router,
    relax_garbage_collection,
    repeat,
    stop_on_signals,
)
from smcbandit.cli.options import route_option, wall_ms, with_settings
from smcbandit.service.admin.topics import check_topics
from smcbandit.service.config.settings import Settings
from smcbandit.service.metrics.router import RouterCollector
from smcbandit.service.metrics.worker import ReportCollector
from smcbandit.service.runtime.worker import Worker
from smcbandit.service.storage.disk import DiskCheckpoints
from smcbandit.service.storage.origin import Layout
from smcbandit.stream.warm_up import compile_kernels
from smcbandit.transport.connection import Connection
from smcbandit.transport.group import GroupReader
from smcbandit.transport.sender import Sender

log = logging.getLogger(__name__)


@click.command()
@with_settings("bootstrap", "format", "group", "state_dir", "start_from", "listen", "log_format")
@route_option
def run(settings: Settings) -> None:
    """Run a worker until SIGTERM or Ctrl-C."""
    stopping, connection = stop_on_signals(), settings.connection
    layout = check_topics(connection, settings)
    with ExitStack() as stack:
        worker = open_worker(stack, connection, settings.for_worker(), layout)
        is_routing = settings.routing == "embedded"
        routers = [open_router(stack, connection, settings, layout)] if is_routing else []
        collectors = [
            ReportCollector(lambda: worker.report, settings.metric_series),
            *(RouterCollector(lambda: routers[0].report) for _ in routers),
        ]
        listen(stack, settings, collectors, lambda: [worker.report, *(r.report for r in routers)])
        relax_garbage_collection()
        threads = stack.enter_context(ThreadPoolExecutor())
        routing = [threads.submit(repeat, router.run_once, stopping) for router in routers]
        repeat(worker.run_once, stopping)
        worker.stop()
        for each in routing:
            each.result()
    log.info("stopped cleanly")


def open_worker(
    stack: ExitStack, connection: Connection, settings: Settings, layout: Layout
) -> Worker:
    checkpoints = DiskCheckpoints(Path(settings.state_dir).expanduser(), settings.group)
    checkpoints.folder.mkdir(parents=True, exist_ok=True)  # a wrong `state_dir` fails at once
    log.info("checkpoints in %s", checkpoints.folder)
    log.info("loading the kernels; the first start after an install compiles them, in about 30 s")
    compile_kernels()
    inputs = GroupReader(
        connection,
        settings.group,
        settings.input_topics,
        settings.session_timeout,
        settings.gates(),
    )
    stack.enter_context(closing(inputs))
    outputs = stack.enter_context(closing(Sender(connection)))
    log.info("the memory budget for state is %.0f MB", settings.memory_budget().size / 1e6)
    return Worker(settings, layout, inputs, outputs, checkpoints, wall_ms)
