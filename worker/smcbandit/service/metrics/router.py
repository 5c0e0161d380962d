"""The router's report as Prometheus metrics."""

from collections.abc import Callable, Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from smcbandit.service.metrics.family import family
from smcbandit.service.routing.router import RouterReport
from smcbandit.wire.rejections import Reason


class RouterCollector(Collector):
    def __init__(self, current: Callable[[], RouterReport]) -> None:
        self._current = current

    def collect(self) -> Iterator[Metric]:
        report = self._current()
        for name, meaning, counts in [
            ("events", "Events passed on.", report.routed),
            ("passed_over_events", "Those that a mapping left out.", report.passed_over),
            ("unreadable_fields", "Optional fields that could not be used.", report.unreadable),
        ]:
            samples = (((source,), count) for source, count in counts.items())
            yield family(f"router_{name}_total", meaning, "input", samples)
        rejected = (((reason,), report.rejected.get(reason, 0)) for reason in Reason)
        yield family("router_rejected_events_total", "Events not passed on.", "reason", rejected)
        yield family(
            "router_lag_records", "Records not yet routed.", "topic partition", report.lag.items()
        )
        yield family(
            "router_lost_records_total",
            "Records that retention took.",
            "",
            [((), report.lost_records)],
        )
