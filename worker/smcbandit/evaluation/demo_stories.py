"""A made-up newsroom's headline tests, so that the demo's page has a list to show."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.evaluation.demo_world import ADS, FOUR_ADS, World
from smcbandit.wire.arms import ArmSpec
from smcbandit.wire.spec import Spec

_HOLDOUT = 0.1
_AD_TEXTS = (
    "Free shipping on every order",
    "The new season is here",
    "Last chance: the sale ends tonight",
    "Our staff's picks",
)


class Story(NamedTuple):
    id: str
    start: float  # as a share of the run
    impressions: int  # were it to last the whole run
    headlines: dict[str, float]  # with their click rates


_STORIES = (
    Story(
        "bridge-closure",
        0.0,
        260_000,
        {
            "River bridge to close for repairs": 0.021,
            "The bridge closes on Monday: your best detours": 0.034,
            "Council approves bridge works": 0.015,
        },
    ),
    Story(
        "rent-survey",
        0.1,
        200_000,
        {"Rents rise again across the city": 0.024, "What your rent buys in 12 districts": 0.028},
    ),
    Story(
        "cup-final",
        0.0,
        150_000,
        {"Rovers win the cup in extra time": 0.045, "Extra-time goal wins Rovers the cup": 0.045},
    ),
    Story(
        "night-trains",
        0.3,
        140_000,
        {
            "Night trains return in spring": 0.019,
            "Five cities you can reach while you sleep": 0.031,
            "Rail operator adds sleeper routes": 0.014,
            "Is the night train cheaper than flying?": 0.026,
        },
    ),
    Story(
        "lentil-soup",
        0.2,
        40_000,
        {"A lentil soup for cold nights": 0.016, "Dinner in 20 minutes, from one pot": 0.022},
    ),
    Story(
        "storm-warning",
        0.8,
        240_000,
        {"Storm warning for the coast": 0.038, "Storm tonight: when it reaches you": 0.055},
    ),
    Story(
        "library-hours",
        0.95,
        20_000,
        {"Libraries to open on Sundays": 0.012, "Sunday reading is back": 0.011},
    ),
)


def newsroom(start_ms: int, duration_ms: int) -> Iterator[tuple[World, Spec]]:
    """The four ads first."""
    yield FOUR_ADS, _spec_of(dict(zip(ADS, _AD_TEXTS, strict=True)), None)
    for story in _STORIES:
        texts = dict(zip("abcd", story.headlines, strict=False))
        world = World(story.id, tuple(texts), story.impressions, partial(_click_rates, story))
        yield world, _spec_of(texts, start_ms + int(story.start * duration_ms))


def _spec_of(texts: dict[str, str], start_ms: int | None) -> Spec:
    arms = [ArmSpec(name, text=text) for name, text in texts.items()]
    return Spec(arms=[*arms], holdout=_HOLDOUT, start=start_ms)


def _click_rates(story: Story, progress: float) -> Floats:
    """A story's appeal fades, whatever its headline."""
    faded = math.exp((story.start - progress) / 4)
    return np.array([faded * rate for rate in story.headlines.values()])
