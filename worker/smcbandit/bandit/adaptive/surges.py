"""Keeps a bot's burst of clicks from the filter: "Surges" in docs/model.md.

Nothing but time can tell a burst from a real rise. So an arm's counts are left out while its clicks
are far above what is expected, until that has lasted long enough.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from smcbandit.arrays import Bools, Floats, Ints, grown
from smcbandit.bandit.adaptive.filter import Logits
from smcbandit.smc.compiled import indices, kernel
from smcbandit.smc.elementary import exp

_SURPRISE = 3.5  # standard deviations
_FEWEST_CLICKS = 5.0  # in excess; fewer can do no harm, and are all that an arm at its floor shows
# In one long window, earlier counts would hide a burst until the filter had believed it.
_WINDOWS_MS = (2000, 10_000, 60_000)
# A rise to twice the rate is believed after twice this time, or twice this many expected clicks,
# or twice the evidence that the expectation rests on.
_PATIENCE_MS, _PATIENCE_CLICKS = 30_000, 500
_MOST_PATIENCE = 60.0
_LATE_ALLOWANCE = 1.1  # clicks beyond their exposure may answer earlier exposure, up to this rate

EXPECTED, SEEN, _VARIANCE, _EXPOSURE = range(4)  # in a forecast
_LAST_PART = 2  # in a window, after the first two of those
_OWED, _LASTED, _AS_OF_MS = range(3)


@dataclass
class Surges:
    windows: Floats  # (arms, windows, 3): clicks expected and seen, and the last step's part in it
    history: Floats  # (arms, 3): clicks that may still come, the surge so far, and its last counts

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros((0, len(_WINDOWS_MS), 3)), np.zeros((0, 3)))

    def add_arm(self) -> None:
        self.windows, self.history = grown(self.windows), grown(self.history)

    def remove_arm(self, arm: int) -> None:
        self.windows = np.delete(self.windows, arm, axis=0)
        self.history = np.delete(self.history, arm, axis=0)

    def screen(self, now_ms: int, forecast: Floats, dispersion: float) -> Bools:
        """Which arms' new counts to leave out."""
        return _screen(self.windows, self.history, float(now_ms), forecast, dispersion)

    def end_round(self) -> None:
        """The filter can no longer pool a late click with its exposure."""
        self.history[:, _OWED] = 0.0

    def explain(self, forecast: Floats, fitted: Floats) -> None:
        """What the model has learned from a step is no surprise at the next."""
        explained = (fitted - forecast)[:, EXPECTED, None]
        self.windows[:, :, EXPECTED] += self.windows[:, :, _LAST_PART] * explained


@kernel
def forecast_of(
    logits: Logits, arms: Ints, offsets: Floats, doubts: Floats, counts: Floats
) -> Floats:
    """(arms, 4): the clicks expected, those seen, the variance of the logit, and the exposure.

    `offsets` are what each count's context adds to its logit, and `doubts` are their variances.
    """
    forecast = np.zeros((len(logits.means), 4))
    for row in indices(len(arms)):
        arm, exposure, clicks = arms[row], counts[row, 0], counts[row, 1]
        expected = max(exposure, clicks) / (1 + exp(-logits.means[arm] - offsets[row]))
        forecast[arm, EXPECTED] += expected
        forecast[arm, SEEN] += clicks
        forecast[arm, _VARIANCE] += expected**2 * doubts[row]
        forecast[arm, _EXPOSURE] += exposure
    for arm, own in enumerate(forecast):
        own[_VARIANCE] = logits.variances[arm] + own[_VARIANCE] / (own[EXPECTED] ** 2 + 1e-300)
    return forecast


@kernel
def _screen(
    windows: Floats, history: Floats, now_ms: float, forecast: Floats, dispersion: float
) -> Bools:
    is_held = np.zeros(len(history), np.bool_)
    for arm, own in enumerate(history):
        expected, clicks, variance, exposure = forecast[arm]
        if not expected:
            continue
        elapsed_ms, own[_AS_OF_MS] = max(now_ms - own[_AS_OF_MS], 0.0), now_ms
        due, rise = expected + max(min(clicks - exposure, own[_OWED]), 0.0), 0.0
        for index, length_ms in enumerate(_WINDOWS_MS):
            window, kept = windows[arm, index], math.exp(-elapsed_ms / length_ms)
            all_due, all_clicks = kept * window[EXPECTED] + due, kept * window[SEEN] + clicks
            if _is_surprising(all_clicks, all_due, variance, dispersion):
                rise = max(rise, all_clicks / all_due)
            outside = 1 - length_ms / max(elapsed_ms, length_ms)  # of a long step
            window[EXPECTED], window[SEEN] = all_due - outside * due, all_clicks - outside * clicks
            window[_LAST_PART] = 1 - outside
        waited = own[_LASTED] + elapsed_ms / _PATIENCE_MS if own[_LASTED] else 0.0
        own[_LASTED] = waited + expected * (1 / _PATIENCE_CLICKS + variance) if rise else 0.0
        is_held[arm] = own[_LASTED] < min(rise, _MOST_PATIENCE)
        own[_OWED] += 0.0 if is_held[arm] else _LATE_ALLOWANCE * expected - clicks
    return is_held


@kernel
def _is_surprising(clicks: float, expected: float, variance: float, dispersion: float) -> bool:
    """Beyond what chance and the doubt about the logit can explain between them."""
    if clicks < expected + _FEWEST_CLICKS:
        return False
    rise = math.log(clicks / expected)
    deviance = 2 * (clicks * rise - clicks + expected)
    return dispersion / deviance + variance / rise**2 < 1 / _SURPRISE**2
