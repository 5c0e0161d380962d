"""The metrics of campaigns and their arms, for as many of the busiest as there is room for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from prometheus_client.core import Metric

from smcbandit.service.metrics.family import family
from smcbandit.service.metrics.report import PartitionReport
from smcbandit.stream.values import CampaignStats
from smcbandit.wire.decisions import Arm
from smcbandit.wire.inputs import Input

_SERIES_PER_CAMPAIGN, _SERIES_PER_ARM, _SERIES_FOR_GOALS = 14, 9, 5


class ListedCampaign(NamedTuple):
    name: str
    stats: CampaignStats
    part: PartitionReport

    @property
    def has_outcomes(self) -> bool:
        """Beyond plain clicks. Otherwise their series would only take room."""
        return Input.CONVERSIONS in self.part.stats.inputs or self.stats.draft.goal != "clicks"


def busiest(parts: Iterable[PartitionReport], budget: int) -> list[ListedCampaign]:
    def traffic(each: ListedCampaign) -> tuple[float, int]:
        return each.stats.heat, sum(arm.impressions for arm in each.stats.draft.arms.values())

    shown = []
    everything = (
        ListedCampaign(name, own, part)
        for part in parts
        for name, own in part.stats.campaigns.items()
    )
    for each in sorted(everything, key=traffic, reverse=True):
        per_arm = _SERIES_PER_ARM + _SERIES_FOR_GOALS * each.has_outcomes
        if (cost := _SERIES_PER_CAMPAIGN + per_arm * len(each.stats.draft.arms)) <= budget:
            shown.append(each)
            budget -= cost
    return shown


def campaign_metrics(shown: Sequence[ListedCampaign]) -> Iterator[Metric]:
    def each(name: str, meaning: str, value: Callable[[CampaignStats], float | None]) -> Metric:
        return family(name, meaning, "campaign", (((c.name,), value(c.stats)) for c in shown))

    def of_filter(field: str) -> Callable[[CampaignStats], float | None]:
        return lambda own: getattr(own.diagnostics, field)

    def of_draft(field: str) -> Callable[[CampaignStats], float]:
        return lambda own: getattr(own.draft, field)

    def has_spec_error(own: CampaignStats) -> bool:
        return bool(own.draft.spec_error)

    def of_lift(field: str) -> Callable[[CampaignStats], float | None]:
        return lambda own: getattr(own.draft.lift, field, None)

    def gained(name: str, meaning: str, field: str) -> Metric:
        totals = ((c, getattr(c.stats.diagnostics, field)) for c in shown)
        gains = (((c.name,), c.part.baseline.gain(total, field, c.name)) for c, total in totals)
        return family(name, meaning, "campaign", gains)

    yield each("effective_sample_size", "Of the particles.", of_filter("effective_sample_size"))
    yield each("particles", "The filter's particles.", of_filter("particles"))
    yield each("learned_drift", "How far an arm's logit wanders in a day.", of_filter("drift"))
    yield each(
        "learned_dispersion_ratio", "Clicks' variance over a binomial's.", of_filter("dispersion")
    )
    yield gained("filter_steps_total", "Filter steps taken.", "steps")
    yield gained("resamples_total", "Times that the particles were resampled.", "resamples")
    yield each("lift_ratio", "The gain over the holdout.", of_lift("estimate"))
    yield each("lift_low_ratio", "The lower end of its 95% interval.", of_lift("low"))
    yield each("lift_high_ratio", "The upper end of its 95% interval.", of_lift("high"))
    yield each("expected_loss_ratio", "Value lost by stopping now.", of_draft("expected_loss"))
    yield each("mismatch_ratio", "Recent traffic not served as published.", of_draft("mismatch"))
    yield each("spec_error", "1 while the newest spec is unused.", has_spec_error)
    statuses = (((c.name, c.stats.draft.status), 1) for c in shown)
    yield family("campaign_status", "1, for its status.", "campaign status", statuses)
    last = ((c.name, c.part.stats.published.get(c.name)) for c in shown)
    times = (((name,), own.ts_ms / 1000) for name, own in last if own)
    yield family("decision_timestamp_seconds", "The last decision.", "campaign", times)
    yield from _arm_metrics(shown)


def _arm_metrics(shown: Sequence[ListedCampaign]) -> Iterator[Metric]:
    def each(
        name: str, meaning: str, value: Callable[[ListedCampaign, str, Arm], float | None]
    ) -> Metric:
        samples = (
            ((c.name, k), value(c, k, arm)) for c in shown for k, arm in c.stats.draft.arms.items()
        )
        return family(name, meaning, "campaign arm", samples)

    def of(field: str) -> Callable[[ListedCampaign, str, Arm], float]:
        return lambda _, __, arm: getattr(arm, field)

    def gained(field: str) -> Callable[[ListedCampaign, str, Arm], float]:
        return lambda c, key, arm: c.part.baseline.gain(getattr(arm, field), field, c.name, key)

    def of_outcomes(field: str) -> Callable[[ListedCampaign, str, Arm], float | None]:
        return lambda c, key, arm: gained(field)(c, key, arm) if c.has_outcomes else None

    def of_worth(field: str) -> Callable[[ListedCampaign, str, Arm], float | None]:
        return lambda c, _, arm: getattr(arm.worth, field, None) if c.has_outcomes else None

    def observed(_: ListedCampaign, __: str, arm: Arm) -> float | None:
        return arm.clicks / arm.impressions if arm.impressions else None

    yield each("impressions_total", "Impressions counted.", gained("impressions"))
    yield each("clicks_total", "Clicks counted.", gained("clicks"))
    yield each("conversions_total", "Conversions counted.", of_outcomes("conversions"))
    yield each("value_total", "The value of clicks and conversions.", of_outcomes("total_value"))
    yield each("estimated_worth", "What an impression adds to the goal.", of_worth("estimate"))
    yield each("estimated_worth_low", "The lower end of its 90% interval.", of_worth("low"))
    yield each("estimated_worth_high", "The upper end of its 90% interval.", of_worth("high"))
    yield each("observed_ctr_ratio", "All clicks over all impressions.", observed)
    yield each("estimated_ctr_ratio", "The current CTR, by the model.", of("ctr"))
    yield each("estimated_ctr_low_ratio", "The lower end of its 90% interval.", of("ctr_low"))
    yield each("estimated_ctr_high_ratio", "The upper end of its 90% interval.", of("ctr_high"))
    yield each("probability_best_ratio", "The chance that it is the best.", of("probability_best"))
    yield each(
        "allocation_ratio",
        "Its share of traffic.",
        lambda c, k, _: c.stats.draft.allocation.get(k, 0.0),
    )
    yield each(
        "click_delay_seconds",
        "The geometric mean delay of its recent clicks.",
        lambda c, key, _: c.stats.click_delays_s.get(key),
    )
