"""Serves /metrics, /healthz and /readyz from a background thread."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import Protocol
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.registry import Collector

from smcbandit.service.config.address import Address

STUCK_AFTER_MS = 300_000


class LoopReport(Protocol):
    @property
    def alive_ms(self) -> int: ...
    @property
    def not_ready(self) -> str | None: ...


@contextmanager
def serve_endpoints(
    address: Address,
    own: Sequence[Collector],
    loops: Callable[[], Sequence[LoopReport]],
    clock: Callable[[], int],
) -> Iterator[Address]:
    """Yields the address in use, which tells the port when 0 was asked for."""
    collectors = CollectorRegistry()
    for collector in own:
        collectors.register(collector)
    ProcessCollector(registry=collectors)

    class Handler(MetricsHandler):
        registry = collectors
        timeout = 30

        def do_GET(self) -> None:  # noqa: N802
            path = urlsplit(self.path).path
            if path == "/metrics":
                super().do_GET()
            elif path == "/healthz":
                stuck = any(clock() - loop.alive_ms > STUCK_AFTER_MS for loop in loops())
                self.answer_probe("the loop is stuck" if stuck else None)
            elif path == "/readyz":
                self.answer_probe("; ".join(loop.not_ready for loop in loops() if loop.not_ready))
            else:
                self.answer(HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz")

        def answer_probe(self, problem: str | None) -> None:
            self.answer(
                HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, problem or "ok"
            )

        def answer(self, status: HTTPStatus, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    class Server(ThreadingHTTPServer):
        address_family = address.family

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise address.unusable("listen", error) from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Address(address.host, server.server_address[1])
        finally:
            server.shutdown()
