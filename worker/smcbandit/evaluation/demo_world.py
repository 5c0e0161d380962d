"""The demo's campaign: four ads whose click rates cross. Time is `progress`, from 0 to 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from smcbandit.arrays import Floats

ADS = ("free-shipping", "new-season", "last-chance", "staff-picks")
CLICK_DELAY = 30 / 86_400  # the median: half a minute, when the whole run is a day


class World(NamedTuple):
    campaign_id: str
    arms: tuple[str, ...]
    impressions: int  # over the whole run
    click_rates: Callable[[float], Floats]


def click_rates(progress: float) -> Floats:
    """The first ad wears out, the second catches on, and the third takes off all at once."""
    rates: Floats = np.array(
        [
            0.018 + 0.022 * expit((0.3 - progress) / 0.06),
            0.020 + 0.014 * expit((progress - 0.3) / 0.06),
            0.045 if progress > 0.65 else 0.021,
            0.016,
        ]
    )
    time_of_day = 1 + 0.15 * float(np.sin(2 * np.pi * progress))
    return rates * time_of_day


FOUR_ADS = World("demo", ADS, 400_000, click_rates)
