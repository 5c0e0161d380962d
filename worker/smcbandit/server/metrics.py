"""A server's probes, and its Prometheus metrics. None names a campaign."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from smcbandit.server.endpoint import Endpoint
from smcbandit.server.operation import NO_STORE, Call, Operation, Reply
from smcbandit.server.shell import Shell
from smcbandit.service.metrics.family import family
from smcbandit.wire.inputs import Input

_TEXT = [(b"content-type", b"text/plain; charset=utf-8"), *NO_STORE]
_RETRYABLE = (429, 503)  # their series start at zero, so that an alert sees the first one

Endpoints = Mapping[str, Sequence[Endpoint]]  # by listener


def probes(shell: Shell, endpoints: Endpoints) -> list[Operation]:
    registry = CollectorRegistry()
    registry.register(ServerCollector(shell, endpoints))
    ProcessCollector(registry=registry)

    def metrics(call: Call) -> Reply:
        kind = CONTENT_TYPE_PLAIN_0_0_4.encode()
        return Reply(200, generate_latest(registry), [(b"content-type", kind), *NO_STORE])

    def readiness(call: Call) -> Reply:
        """It stays ready when Kafka goes, or one outage would take every server out of use."""
        if shell.background.ready.is_set():
            return Reply(200, b"ok\n", _TEXT)
        return Reply(503, f"{shell.notice()}\n".encode(), _TEXT)

    return [
        Operation("GET", "/healthz", lambda call: Reply(200, b"ok\n", _TEXT)),
        Operation("GET", "/readyz", readiness),
        Operation("GET", "/metrics", metrics),
    ]


class ServerCollector(Collector):
    def __init__(self, shell: Shell, endpoints: Endpoints) -> None:
        self._shell, self._endpoints = shell, endpoints

    def collect(self) -> Iterator[Metric]:
        shell, buffer = self._shell, self._shell.background.buffer
        is_sound = shell.notice() is None
        for name, meaning, number in [
            ("kafka_up", "Whether it has read the decisions, and all is well.", int(is_sound)),
            ("campaigns", "Those that have a decision.", len(shell.choosers)),
            ("sent_events_total", "Events that Kafka has acknowledged.", buffer.sent),
            ("buffer_used_bytes", "Taken by events on their way.", buffer.used_bytes),
            ("buffer_bytes", "The room for those.", buffer.most_bytes),
        ]:
            yield family(f"server_{name}", meaning, "", [((), number)])
        sources = ("fresh", "stale", "even", "none")
        choices = (((source,), shell.choosing.counts[source]) for source in sources)
        yield family("server_choices_total", "Requests for a choice.", "source", choices)
        fates = product(Input, ("accepted", "invalid", "buffer_full"))
        events = ((key, shell.intake.counts[key]) for key in fates)
        yield family("server_events_total", "Events received.", "input result", events)
        yield family("server_requests_total", "Replies.", "listener path code", self._replies())

    def _replies(self) -> Iterator[tuple[tuple[object, ...], int]]:
        for listener, endpoints in self._endpoints.items():
            for each in endpoints:
                expected = _RETRYABLE if each.operation.most_bytes else ()
                for status in sorted({*expected, *each.replies}):
                    yield (listener, each.operation.path, status), each.replies[status]
