"""`smcbandit run`."""

import logging
import signal
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import click

from smcbandit.cli.options import wall_ms, with_settings
from smcbandit.service.checkpoints import DiskCheckpoints
from smcbandit.service.endpoints import serve_endpoints
from smcbandit.service.settings import Address, Settings
from smcbandit.service.topics import check_topics
from smcbandit.service.warm_up import compile_kernels
from smcbandit.service.worker import Worker
from smcbandit.transport.connection import Connection
from smcbandit.transport.group import GroupReader
from smcbandit.transport.sender import Sender

log = logging.getLogger(__name__)


@click.command()
@with_settings("bootstrap", "format", "group", "state_dir", "start_from", "listen")
def run(settings: Settings) -> None:
    """Run a worker until SIGTERM or Ctrl-C."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())

    connection = Connection(settings.bootstrap)
    layout = check_topics(connection, settings)
    checkpoints = DiskCheckpoints(Path(settings.state_dir).expanduser(), settings.group)
    checkpoints.folder.mkdir(parents=True, exist_ok=True)  # a wrong `state_dir` fails at once
    compile_kernels()
    topics = [topic.topic for topic in settings.inputs]
    with ExitStack() as stack:
        inputs = GroupReader(connection, settings.group, topics, settings.session_timeout)
        stack.enter_context(closing(inputs))
        outputs = stack.enter_context(closing(Sender(connection)))
        worker = Worker(settings, layout, inputs, outputs, checkpoints, wall_ms)
        address = Address.parse("listen", settings.listen)
        host, port = stack.enter_context(
            serve_endpoints(address, lambda: worker.report, wall_ms, settings.metric_series)
        )
        log.info(
            "metrics at http://%s:%d/metrics; checkpoints in %s", host, port, checkpoints.folder
        )
        while not stopping.is_set():
            worker.run_once()
        worker.stop()
    log.info("stopped cleanly")
