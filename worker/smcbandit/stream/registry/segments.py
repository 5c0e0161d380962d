"""Cuts an impression's context down to what its campaign can learn from, and has room for."""

from smcbandit.serving.features import Segment
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.ingest.events import Event
from smcbandit.stream.registry.capacity import Capacity
from smcbandit.stream.registry.missing_context import WHOLE_CONTEXT, MissingContext
from smcbandit.wire.events import NOT_A_MAP


def segment_of(
    campaign: Campaign, impression: Event, count: int, missing: MissingContext
) -> Segment:
    encoder, context = campaign.encoder, impression.context or {}
    if not ((context or encoder.times) and campaign.is_learning):
        return ()
    if context == NOT_A_MAP and campaign.spec.features:
        missing.add(impression.campaign_id, WHOLE_CONTEXT, "wrong_type", count)
    try:
        return encoder.segment(context, impression.ts_ms)
    except ValueError:
        for name in encoder.unusable(context):
            missing.add(impression.campaign_id, name, "wrong_type", count)
        return encoder.known_segment(context, impression.ts_ms)


def admit_levels(
    campaign_id: str,
    campaign: Campaign,
    segment: Segment,
    count: int,
    capacity: Capacity,
    missing: MissingContext,
) -> Segment:
    """Returns the segment without the levels that cannot be added."""
    for name, level in [(k, str(v)) for k, v in segment if campaign.encoder.is_new_level(k, v)]:
        if cause := capacity.check_level(campaign_id, campaign, name, level):
            missing.add(campaign_id, name, cause, count)
            segment = tuple(value for value in segment if value[0] != name)
        else:
            campaign.add_level(name, level)
            capacity.measure(campaign_id, campaign)
    if campaign.encoder.numerics:
        campaign.learn_scales(segment, count)
    return segment
