"""The worker's report as Prometheus metrics. docs/operations.md lists them."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from smcbandit.service.report import PartitionReport, Report
from smcbandit.stream.advice import Advice
from smcbandit.wire.decisions import HOLDS
from smcbandit.wire.records import Input
from smcbandit.wire.rejections import Reason

_SERIES_PER_CAMPAIGN, _SERIES_PER_ARM = 12, 8

Samples = Iterable[tuple[tuple[object, ...], float]]


class ReportCollector(Collector):
    def __init__(self, current: Callable[[], Report], max_series: int) -> None:
        self._current = current
        self._max_series = max_series

    def collect(self) -> Iterator[Metric]:
        report = self._current()
        everything = {k: v for part in report.partitions.values() for k, v in part.advice.items()}
        shown = _busiest(everything, self._max_series)
        yield from _worker_metrics(report, hidden=len(everything) - len(shown))
        yield from _partition_metrics(report.partitions)
        yield from _campaign_metrics(shown, report.partitions.values())
        yield from _value_metrics(shown)
        yield from _arm_metrics(shown)


def family(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    made = kind(f"smcbandit_{name}", meaning, labels=labels.split())
    for values, number in samples:
        made.add_metric([str(value) for value in values], number)
    return made


def _busiest(campaigns: Mapping[str, Advice], budget: int) -> dict[str, Advice]:
    def impressions(name: str) -> int:
        return sum(arm.impressions for arm in campaigns[name].arms.values())

    shown = {}
    for name in sorted(campaigns, key=impressions, reverse=True):
        cost = _SERIES_PER_CAMPAIGN + _SERIES_PER_ARM * len(campaigns[name].arms)
        if cost <= budget:
            shown[name], budget = campaigns[name], budget - cost
    return shown


def _worker_metrics(report: Report, hidden: int) -> Iterator[Metric]:
    for name, meaning, value in [
        ("ready", "1 while /readyz passes.", report.not_ready is None),
        ("decisions_total", "Decisions handed to Kafka.", report.decisions_sent),
        ("hidden_campaigns", "Campaigns left out to stay within metric_series.", hidden),
    ]:
        yield family(name, meaning, "", [((), value)])
    failures = (((store,), count) for store, count in report.checkpoint_failures.items())
    yield family("checkpoint_failures_total", "Checkpoints not written.", "store", failures)


def _partition_metrics(parts: Mapping[int, PartitionReport]) -> Iterator[Metric]:
    def each(name: str, meaning: str, value: Callable[[PartitionReport], float]) -> Metric:
        return family(name, meaning, "partition", (((n,), value(p)) for n, p in parts.items()))

    lags = (
        ((number, source.name.lower()), part.lag[source])
        for number, part in parts.items()
        if part.lag
        for source in Input
    )
    yield family("lag_records", "Records not yet read.", "partition input", lags)
    rejected = (
        ((number, reason), part.rejected.get(reason, 0))
        for number, part in parts.items()
        for reason in Reason
    )
    yield family("rejected_events_total", "Events not counted.", "partition reason", rejected)
    gaps = (
        ((n, source.name.lower()), p.gaps[source]) for n, p in parts.items() for source in Input
    )
    yield family(
        "lost_records_total", "Records that retention took unread.", "partition input", gaps
    )
    holds = (((number, why), part.hold == why) for number, part in parts.items() for why in HOLDS)
    yield family("learning_held", "1 while the allocations are held.", "partition reason", holds)
    yield each("model_errors_total", "Model updates that failed.", lambda p: p.model_errors)
    yield each("pending_impressions", "Impression ids held.", lambda p: p.pending_impressions)
    yield each(
        "unmatched_clicks", "Clicks awaiting their impression.", lambda p: p.unmatched_clicks
    )
    yield each("checkpoint_timestamp_seconds", "The last checkpoint.", lambda p: p.saved_ms / 1000)
    yield each(
        "learned_through_timestamp_seconds",
        "The event time that the models have reached.",
        lambda p: p.learned_through_ms / 1000,
    )


def _campaign_metrics(
    shown: Mapping[str, Advice], parts: Iterable[PartitionReport]
) -> Iterator[Metric]:
    for name, meaning, field in [
        ("effective_sample_size", "Of the filter's particles.", "effective_sample_size"),
        ("particles", "The filter's particles.", "particles"),
        ("filter_steps_total", "Filter steps taken.", "steps"),
        ("resamples_total", "Times that the particles were resampled.", "resamples"),
    ]:
        samples = (((key,), getattr(advice.diagnostics, field)) for key, advice in shown.items())
        yield family(name, meaning, "campaign", samples)
    published = (
        ((key,), ms / 1000)
        for part in parts
        for key, ms in part.published_ms.items()
        if key in shown
    )
    yield family("decision_timestamp_seconds", "The last decision.", "campaign", published)


def _value_metrics(shown: Mapping[str, Advice]) -> Iterator[Metric]:
    def each(name: str, meaning: str, value: Callable[[Advice], float | None]) -> Metric:
        values = (((key,), value(advice)) for key, advice in shown.items())
        return family(name, meaning, "campaign", ((k, v) for k, v in values if v is not None))

    def of_lift(field: str) -> Callable[[Advice], float | None]:
        return lambda advice: getattr(advice.lift, field, None)

    yield each("lift_ratio", "The gain over the holdout.", of_lift("estimate"))
    yield each("lift_low_ratio", "The lower end of its 95% interval.", of_lift("low"))
    yield each("lift_high_ratio", "The upper end of its 95% interval.", of_lift("high"))
    yield each("expected_loss_ratio", "Value lost by stopping now.", lambda a: a.expected_loss)
    yield each("mismatch_ratio", "Recent traffic not served as published.", lambda a: a.mismatch)
    yield each("spec_error", "1 while the newest spec is unused.", lambda a: bool(a.spec_error))
    statuses = (((key, advice.status), 1) for key, advice in shown.items())
    yield family("campaign_status", "1, for its status.", "campaign status", statuses)


def _arm_metrics(shown: Mapping[str, Advice]) -> Iterator[Metric]:
    arms = {(key, arm_id): arm for key in shown for arm_id, arm in shown[key].arms.items()}
    for name, meaning, field in [
        ("impressions_total", "Impressions counted.", "impressions"),
        ("clicks_total", "Clicks counted.", "clicks"),
        ("estimated_ctr_ratio", "The current CTR, by the model.", "ctr"),
        ("estimated_ctr_low_ratio", "The lower end of its 90% interval.", "ctr_low"),
        ("estimated_ctr_high_ratio", "The upper end of its 90% interval.", "ctr_high"),
        ("probability_best_ratio", "The chance that the arm is the best.", "probability_best"),
    ]:
        yield family(
            name, meaning, "campaign arm", ((k, getattr(v, field)) for k, v in arms.items())
        )
    observed = ((key, arm.clicks / arm.impressions) for key, arm in arms.items() if arm.impressions)
    yield family("observed_ctr_ratio", "All clicks over all impressions.", "campaign arm", observed)
    shares = ((key, shown[key[0]].allocation.get(key[1], 0.0)) for key in arms)
    yield family("allocation_ratio", "The arm's share of traffic.", "campaign arm", shares)
