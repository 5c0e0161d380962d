"""An upper confidence bound, which work on headline tests has preferred to Thompson sampling."""

import numpy as np

from benchmarks.quality.beta import DiscountedBeta
from benchmarks.quality.worlds import Setting
from smcbandit.arrays import Floats, Ints

_SLICES = 10


class DiscountedUCB(DiscountedBeta):
    """The bonus is scaled to the campaign's CTR, so that one `width` can suit every world.

    A step's traffic is given out in slices, each of which narrows its arm's bound. Otherwise one
    arm would have the whole of a long step.
    """

    def __init__(
        self,
        setting: Setting,
        rng: np.random.Generator,
        width: float,
        half_life_hours: float = np.inf,
        by_segment: bool = False,
    ) -> None:
        super().__init__(setting, rng, half_life_hours, by_segment=by_segment)
        self._width, self._slice = width, setting.impressions_a_step / _SLICES

    def allocate(self, live: Ints) -> Floats:
        exposure, clicks = self._counts[:, :, live]
        usual = (clicks.sum() + 1) / (exposure.sum() + 2)
        rates = (clicks + 1) / (exposure + 1 / usual) + self._rng.uniform(0, 1e-12, clicks.shape)
        bonus = self._width * np.sqrt(usual * np.log(2 + clicks.sum()))
        shares, segments = np.zeros(clicks.shape), np.arange(len(clicks))
        for _ in range(_SLICES):
            planned = exposure + shares * self._slice / len(segments) + 1
            shares[segments, (rates + bonus / np.sqrt(planned)).argmax(axis=1)] += 1
        return np.broadcast_to(shares / _SLICES, (self._num_segments, len(live)))
