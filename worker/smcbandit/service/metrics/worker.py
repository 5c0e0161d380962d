"""The metrics of a worker and its partitions. Their number does not depend on the events."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, get_args

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from smcbandit.service.metrics.baseline import model_errors
from smcbandit.service.metrics.campaigns import busiest, campaign_metrics
from smcbandit.service.metrics.family import family
from smcbandit.service.metrics.report import PartitionReport, Report
from smcbandit.stream.values import MissingCause
from smcbandit.wire.decisions import HOLDS
from smcbandit.wire.inputs import Input
from smcbandit.wire.rejections import Reason

_BROADCAST = [
    ("broadcast_events_total", "Outcomes sent to every partition.", "broadcast"),
    ("broadcast_found_total", "Those whose impression or click was here.", "found"),
    ("broadcast_evicted_total", "Those that had to stop waiting early.", "evicted"),
]


class ReportCollector(Collector):
    def __init__(self, current: Callable[[], Report], max_series: int) -> None:
        self._current = current
        self._max_series = max_series

    def collect(self) -> Iterator[Metric]:
        report = self._current()
        shown = busiest(report.partitions.values(), self._max_series)
        hidden = sum(len(part.stats.campaigns) for part in report.partitions.values()) - len(shown)
        yield from _worker_metrics(report, hidden)
        yield from _event_metrics(report.partitions)
        yield from _partition_metrics(report.partitions)
        yield from campaign_metrics(shown)


def _worker_metrics(report: Report, hidden: int) -> Iterator[Metric]:
    for name, meaning, value in [
        ("ready", "1 while /readyz passes.", report.not_ready is None),
        ("partitions", "Those that the group's workers share.", report.num_partitions),
        ("decisions_total", "Decisions handed to Kafka.", report.decisions_sent),
        ("memory_used_bytes", "What its partitions take, by estimate.", report.memory_bytes[0]),
        ("memory_budget_bytes", "What they may take.", report.memory_bytes[1]),
        ("hidden_campaigns", "Campaigns left out to stay within metric_series.", hidden),
    ]:
        yield family(name, meaning, "", [((), value)])
    failures = (((store,), count) for store, count in report.checkpoint_failures.items())
    yield family("checkpoint_failures_total", "Checkpoints not written.", "store", failures)


def _of_join(field: str, part: PartitionReport, source: Input) -> int | None:
    """None while that input is off."""
    return getattr(part.stats.joins.get(source), field, None)


def _event_metrics(parts: Mapping[int, PartitionReport]) -> Iterator[Metric]:
    inputs = {source: None for part in parts.values() for source in part.stats.inputs}
    outcomes = {source: None for part in parts.values() for source in part.stats.joins}

    def by(
        label: str,
        keys: Iterable[Any],
        name: str,
        meaning: str,
        value: Callable[[PartitionReport, Any], Any],
    ) -> Metric:
        samples = (((n, key), value(part, key)) for n, part in parts.items() for key in keys)
        return family(name, meaning, f"partition {label}", samples)

    by_input, by_reason = partial(by, "input", inputs), partial(by, "reason")

    def rejected(part: PartitionReport, reason: Reason) -> float:
        return part.baseline.gain(part.stats.rejected.get(reason, 0), "rejected", reason)

    def lost(part: PartitionReport, source: Input) -> float:
        return part.baseline.gain(part.stats.inputs[source].lost, "lost", source)

    yield by_input("events_total", "Events counted.", lambda p, k: p.stats.inputs[k].counted)
    yield by_input("lag_records", "Records not yet read.", lambda p, k: p.stats.inputs[k].lag)
    yield by_input("lost_records_total", "Records that retention took unread.", lost)
    yield by_input(
        "passed_over_events_total",
        "Those that a mapping left out.",
        lambda part, source: part.stats.inputs[source].passed_over,
    )
    yield by_input(
        "unreadable_fields_total",
        "Optional fields that could not be used.",
        lambda part, source: part.stats.inputs[source].unreadable,
    )
    for name, meaning, field in _BROADCAST:
        yield by("input", outcomes, name, meaning, partial(_of_join, field))
    yield by_reason(Reason, "rejected_events_total", "Events not counted.", rejected)
    yield by_reason(
        HOLDS, "learning_held", "1 while shares are held.", lambda p, k: k in p.stats.holds
    )
    yield by_reason(
        get_args(MissingCause),
        "missing_context_values_total",
        "Context values that could not be used.",
        lambda part, cause: part.stats.missing_context.get(cause, 0),
    )


def _partition_metrics(parts: Mapping[int, PartitionReport]) -> Iterator[Metric]:
    def each(name: str, meaning: str, value: Callable[[PartitionReport], float | None]) -> Metric:
        return family(name, meaning, "partition", (((n,), value(p)) for n, p in parts.items()))

    def moment(name: str, meaning: str, ms: Callable[[PartitionReport], int]) -> Metric:
        return each(f"{name}_timestamp_seconds", meaning, lambda part: ms(part) / 1000 or None)

    def earliest(field: str) -> Callable[[PartitionReport], int]:
        return lambda part: min(
            (getattr(last, field) for last in part.stats.published.values()), default=0
        )

    def of_join(source: Input, field: str) -> Callable[[PartitionReport], int | None]:
        return lambda part: _of_join(field, part, source)

    def errors(part: PartitionReport) -> float:
        return part.baseline.gain(model_errors(part.stats), "errors")

    yield each("model_errors_total", "Model updates that failed.", errors)
    yield each("pending_impressions", "Impression ids held.", of_join(Input.CLICKS, "pending"))
    yield each("unmatched_clicks", "Clicks that are waiting.", of_join(Input.CLICKS, "unmatched"))
    yield each(
        "pending_clicks", "Clicks that may yet convert.", of_join(Input.CONVERSIONS, "pending")
    )
    yield each(
        "unmatched_conversions",
        "Conversions that are waiting.",
        of_join(Input.CONVERSIONS, "unmatched"),
    )
    yield each(
        "untracked_clicks_total",
        "Clicks with no room to wait for conversions.",
        lambda p: p.stats.untracked_clicks,
    )
    yield each(
        "unpublished_campaigns", "Those whose last decision failed.", lambda p: p.unpublished
    )
    yield moment("checkpoint", "The last checkpoint.", lambda p: p.saved_ms)
    yield moment("learned_through", "The event time reached.", lambda p: p.stats.learned_through_ms)
    yield moment("oldest_decision", "The oldest decision in force.", earliest("ts_ms"))
    yield moment("next_expiry", "When a decision will next expire.", earliest("expires_ms"))
