"""What a user would not see in a dry run's counts."""

from collections.abc import Iterator, Mapping

from smcbandit.stream.values import CampaignStats, TaskStats, TickOutput
from smcbandit.wire.decisions import Arm
from smcbandit.wire.durations import DAY_MS
from smcbandit.wire.inputs import Input
from smcbandit.wire.rejections import Reason
from smcbandit.wire.strict import listing

_LONG_GAP_MS = 7 * DAY_MS
_YEAR_2100_MS = 4_102_444_800_000
_NOTABLE_SHARE = 0.05
_HIGHEST_LIKELY_CTR = 0.5
_FEWEST_TO_JUDGE = 20  # impressions; a hand-made example may be all clicks
_FEWEST_FOR_A_CLICK = 10_000


def remarks(stats: TaskStats, output: TickOutput) -> Iterator[str]:
    gap = stats.inputs[Input.IMPRESSIONS].longest_gap
    if stats.rejected.keys() & {Reason.LATE_IMPRESSION, Reason.LATE_CLICK, Reason.LATE_CONVERSION}:
        yield "Some events are out of order: sort each file by ts_ms, or raise join.lateness."
    if gap.length_ms > _LONG_GAP_MS:
        yield (
            f"No impression comes for {gap.length_ms // DAY_MS:,} days after ts_ms {gap.after_ms}, "
            "and over such a gap the model forgets most of what it knew."
        )
    if stats.latest_event_ms > _YEAR_2100_MS:
        yield "Some times are past the year 2100. If they are dates in digits, set time_format."
    yield from _unlikely_totals(stats)
    for name, campaign in sorted(stats.campaigns.items()):
        yield from _of_campaign(name, campaign)
    for notice in output.context_notices:
        yield f"In {notice}."
    yield from (f"{notice[0].upper()}{notice[1:]}." for notice in output.notices)


def _unlikely_totals(stats: TaskStats) -> Iterator[str]:
    arms = [own for campaign in stats.campaigns.values() for own in campaign.draft.arms.values()]
    shown = sum(own.impressions for own in arms)
    repeats = stats.rejected.get(Reason.DUPLICATE_IMPRESSION, 0)
    if repeats > max(shown, _FEWEST_TO_JUDGE):
        yield (
            f"{repeats / (shown + repeats):.0%} of the impressions repeat an earlier id, so the "
            "CTRs may be too high. Each showing needs its own id, even from a cached page."
        )
    if shown >= _FEWEST_FOR_A_CLICK and not any(own.clicks for own in arms):
        yield f"None of {shown:,} impressions has a click, so nothing can be learned."


def _of_campaign(name: str, campaign: CampaignStats) -> Iterator[str]:
    arms, mix = campaign.draft.arms, campaign.traffic
    if not any(own.impressions for own in arms.values()):
        yield f"Campaign {name!r} has a spec, but no impression."
        return
    if (status := campaign.draft.status) != "active":
        yield f"Campaign {name!r} is {status} at the time of the last event."
    elif waiting := [key for key, arm in arms.items() if arm.state == "waiting"]:
        yield f"In campaign {name!r}, the floors leave no room for {len(waiting)} of the arms."
    if all(arm.state == "retired" for arm in arms.values() if arm.impressions):
        yield f"In campaign {name!r}, every impression is of a retired arm, so nothing is learned."
    yield from _unlikely_rates(name, arms)
    yield from _of_goal(name, campaign)
    for feature in campaign.features if any(mix.values()) else ():
        lacking = sum(count for segment, count in mix.items() if feature not in dict(segment))
        if (share := lacking / sum(mix.values())) >= _NOTABLE_SHARE:
            yield (
                f"In campaign {name!r}, feature {feature!r} is missing, or is not a listed "
                f"level, in {share:.0%} of the latest impressions."
            )


def _of_goal(name: str, campaign: CampaignStats) -> Iterator[str]:
    goal, valued = campaign.draft.goal, " and ".join(campaign.valued)
    conversions = sum(arm.conversions for arm in campaign.draft.arms.values())
    start = f'In campaign {name!r}, the goal is "{goal}"'
    if valued and goal != "value":
        yield f'{start}, so the values of its {valued} are ignored; try goal = "value".'
    elif conversions and goal == "clicks":
        yield f'{start}, so its conversions are ignored; try goal = "conversions".'
    elif goal == "conversions" and not conversions:
        yield f"{start}, but none was counted, so the shares go by clicks."
    elif goal == "value" and not valued:
        yield f"{start}, but no event has a usable `value`; see the inputs' `fields.value`."


def _unlikely_rates(name: str, arms: Mapping[str, Arm]) -> Iterator[str]:
    rates = {
        arm: own.clicks / own.impressions
        for arm, own in arms.items()
        if own.clicks > _HIGHEST_LIKELY_CTR * own.impressions
    }
    if sum(arms[arm].impressions for arm in rates) >= _FEWEST_TO_JUDGE:
        yield (
            f"In campaign {name!r}, a CTR of {max(rates.values()):.0%} is not likely to be right "
            f"({listing(list(rates))}). Check that a cached page does not reuse its impression "
            "id, that unclicked impressions are logged too, and that the clicks are only clicks."
        )
