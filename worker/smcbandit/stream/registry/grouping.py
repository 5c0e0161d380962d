"""Finds the impressions of a batch that would be counted alike, so that one can stand for all."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count

import numpy as np

from smcbandit.arrays import Ints
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.ingest.events import EventBatch
from smcbandit.wire.events import NOT_A_MAP


def first_alike(
    impressions: EventBatch, campaigns: Mapping[str, Campaign], deleted_ms: Mapping[str, int]
) -> Ints:
    """For each row, the first row of its kind."""
    size, oldest_ms = len(impressions), int(impressions.ts_ms.min())
    first_of_code = np.full(len(impressions.labels), size)
    np.minimum.at(first_of_code, impressions.codes, np.arange(size))
    labels = {n: impressions.labels[n] for n in np.flatnonzero(first_of_code < size).tolist()}
    present = {label.campaign_id for label in labels.values()}
    has_holdout = any(label.holdout for label in labels.values())
    steady = {
        campaign_id: campaign
        for campaign_id in present
        if (campaign := campaigns.get(campaign_id)) and _is_steady(campaign, oldest_ms, has_holdout)
        if oldest_ms >= deleted_ms.get(campaign_id, 0)
    }
    has_times = any(campaign.encoder.times for campaign in steady.values())
    if not (has_times or any(impressions.contexts) or len(steady) < len(present)):
        return first_of_code[impressions.codes]
    by_code = {code: steady.get(label.campaign_id) for code, label in labels.items()}
    return first_of_kind(_kinds(impressions, by_code), size)


def first_of_kind(kinds: Iterable[object], size: int) -> Ints:
    firsts: dict[object, int] = {}
    return np.fromiter(map(firsts.setdefault, kinds, count()), np.int64, size)


def _is_steady(campaign: Campaign, oldest_ms: int, has_holdout: bool) -> bool:
    """Not if a reset, or the start of its comparison with the holdout, may fall in the batch."""
    is_comparing = not (has_holdout and campaign.awaits_holdout)
    return is_comparing and oldest_ms >= campaign.spec.controls.last_reset_ms


def _kinds(impressions: EventBatch, steady: Mapping[int, Campaign | None]) -> Iterator[object]:
    """Each one's code and segment, or a mark that is like no other."""
    segmenters = {code: own.encoder.segment for code, own in steady.items() if own}
    columns = impressions.codes, impressions.contexts, impressions.ts_ms
    for code, context, ts_ms in zip(*map(np.ndarray.tolist, columns), strict=True):
        try:
            is_usual = code in segmenters and context != NOT_A_MAP
            yield (code, segmenters[code](context or {}, ts_ms)) if is_usual else object()
        except ValueError:
            yield object()
