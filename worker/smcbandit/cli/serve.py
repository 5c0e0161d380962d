"""`smcbandit serve`."""

import gc
import logging
import sys

import click

from smcbandit.cli.daemon import needing_server_extra, stop_on_signals
from smcbandit.cli.options import wall_ms, with_settings
from smcbandit.service.config.settings import Settings

_SWITCH_SECONDS = 0.0005  # how long a Kafka thread may keep a request waiting for the GIL
_PURPOSES = "the API and the results page", "browsers"

log = logging.getLogger(__name__)


@click.command()
@with_settings("bootstrap", "format", "server.listen", "server.public_listen", "log_format")
def serve(settings: Settings) -> None:
    """Serve choices, take events and show results, over HTTP.

    Give it the workers' settings. It keeps no state, so run as many as you like. On SIGTERM or
    Ctrl-C it sends its last events to Kafka.
    """
    with needing_server_extra():
        from smcbandit.server.intake import why_closed
        from smcbandit.server.listeners import listening, server_listeners
        from smcbandit.server.shell import Shell

    settings.security.client_config()  # a file that cannot be used is an error now
    stopping, shell = stop_on_signals(), Shell(settings)
    listeners = server_listeners(shell, settings.server, wall_ms)
    for why in filter(None, (why_closed(settings, source) for source in settings.inputs)):
        log.warning("%s", why)
    with listening(listeners, stopping) as addresses:
        shell.background.start()
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()
        for address, purpose in zip(addresses, _PURPOSES, strict=False):
            log.info("listening for %s at http://%s", purpose, address)
        stopping.wait()
    if waiting := len(shell.background.buffer):
        log.info("sending the last events to Kafka: %d", waiting)
    shell.background.close(settings.server.flush_timeout / 1000)
    if lost := shell.background.buffer.dropped:
        raise ValueError(f"stopped before Kafka had taken every event: {lost:,} lost")
    log.info("stopped cleanly")
