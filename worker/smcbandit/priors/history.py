"""Past arms, as what each one's counts say of it beside the other arms of its campaign."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.priors.features import Description
from smcbandit.wire.spec import level_name

MOST_ARMS = 50_000  # the latest are kept
# What a click rate varies by that no text explains: the clicks' clumps, and each arm's own luck.
_DISPERSION, _OWN_VARIANCE = 2.0, 0.05
_SMOOTHING_CLICKS = 3.0


class History(NamedTuple):
    """A row for each arm, campaign by campaign, earliest first."""

    arms: list[Description]
    campaigns: Ints  # from 0
    logits: Floats  # against the campaign's own rate
    weights: Floats  # their precisions


def read_history(rows: Iterable[Mapping[str, Any]]) -> History:
    """Leaves out what cannot set two arms apart, such as a campaign with no click."""
    campaigns = defaultdict(list)
    for number, row in enumerate(rows, start=1):
        try:
            shown, clicks = _count(row, "impressions"), _count(row, "clicks")
            if clicks > shown:
                raise ValueError(f"{clicks:g} clicks are more than {shown:g} impressions")
            if row.get("campaign_id") is None:
                raise ValueError("it has no `campaign_id`")
            if shown:
                campaigns[level_name(row["campaign_id"])].append((describe(row), shown, clicks))
        except ValueError as error:
            raise ValueError(f"row {number}: {error}") from None
    kept = [own for own in campaigns.values() if len(own) > 1 and _has_both_outcomes(own)]
    sizes = np.cumsum([len(own) for own in reversed(kept)])
    kept = kept[len(kept) - int(sizes.searchsorted(MOST_ARMS, side="right")) :]

    numbers = np.repeat(np.arange(len(kept)), [len(own) for own in kept]).astype(np.int64)
    impressions, clicked = np.reshape([arm[1:] for own in kept for arm in own], (-1, 2)).T
    rates = (np.bincount(numbers, clicked) / np.bincount(numbers, impressions))[numbers]
    expected = rates * impressions
    # A log of the ratio, which turns linear where the clicks are too few for a log.
    added = np.minimum(expected, _SMOOTHING_CLICKS)
    logits = (1 + added / expected) * np.log((clicked + added) / (expected + added)) / (1 - rates)
    weights = 1 / (_DISPERSION / (expected * (1 - rates)) + _OWN_VARIANCE)
    return History([arm[0] for own in kept for arm in own], numbers, logits, weights)


def describe(arm: Mapping[str, Any]) -> Description:
    """Of a past arm, or of one in a spec. A data frame's NaN is a missing value."""
    text, attributes = (_given(arm.get(key)) for key in ("text", "attributes"))
    if not isinstance(attributes, Mapping | None):
        raise ValueError(f"`attributes` must be a map, not {attributes!r:.40}")
    known = {str(k): level_name(v) for k, v in (attributes or {}).items() if _given(v) is not None}
    return Description("" if text is None else str(text).strip(), known)


def _given(value: Any) -> Any:
    return None if value != value or value == "" else value


def _count(row: Mapping[str, Any], key: str) -> float:
    with suppress(KeyError, TypeError, ValueError):
        if 0 <= (count := float(row[key])) <= 1e12:
            return count
    raise ValueError(f"`{key}` must be a number, 0 or more, not {row.get(key)!r:.40}")


def _has_both_outcomes(arms: list[tuple[Description, float, float]]) -> bool:
    return 0 < sum(arm[2] for arm in arms) < sum(arm[1] for arm in arms)
