"""How long clicks take to come."""

from bisect import bisect_left
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr

from smcbandit.arrays import Floats

INSTALMENTS = 6

_EDGES_MS = (250 * 1.3 ** np.arange(64)).tolist()  # the upper end of each bin
_MINUTE_MS = 60_000
_PRIOR_CLICKS = 10
_PRIOR_MEDIAN_MS, _PRIOR_LOG_SD = 30_000, 1.4
_MEMORY_CLICKS = 10_000


def _prior() -> Floats:
    cumulative = ndtr(np.log(np.array(_EDGES_MS) / _PRIOR_MEDIAN_MS) / _PRIOR_LOG_SD)
    clicks: Floats = _PRIOR_CLICKS * np.diff(cumulative, prepend=0.0)
    return clicks


@dataclass
class DelayCurve:
    closed: Floats = field(default_factory=_prior)  # clicks in each bin, from closed windows
    open: dict[int, Floats] = field(default_factory=dict)  # the rest, by the impression's minute

    def observe(self, impression_ms: int, click_ms: int) -> None:
        minute = impression_ms // _MINUTE_MS
        if minute not in self.open:
            self.open[minute] = np.zeros(len(_EDGES_MS))
        index = bisect_left(_EDGES_MS, click_ms - impression_ms, hi=len(_EDGES_MS) - 1)
        self.open[minute][index] += 1

    def close(self, before_ms: int) -> None:
        for minute in sorted(m for m in self.open if (m + 1) * _MINUTE_MS <= before_ms):
            self.closed = self.closed + self.open.pop(minute)
            self.closed *= min(1.0, _MEMORY_CLICKS / self.closed.sum())

    def instalment_delays(self, now_ms: int, window_ms: int) -> list[int]:
        """The middle delay of each equal part of the clicks, shortest first."""
        quantiles = (np.arange(INSTALMENTS) + 0.5) / INSTALMENTS
        delays = np.interp(quantiles, self._cumulative(now_ms), _EDGES_MS)
        return [min(int(delay), window_ms) for delay in delays]

    def _cumulative(self, now_ms: int) -> Floats:
        """Lynden-Bell's estimator. An open window has its quick clicks and lacks its slow ones, so
        it speaks only of bins that it is old enough to have filled: of the clicks that came by a
        bin's end, how many came before its start?
        """
        clicks = np.array([self.closed, *self.open.values()])
        ages_ms = np.array([np.inf, *(now_ms - (m + 1) * _MINUTE_MS for m in self.open)])
        filled = ages_ms[:, None] >= np.array(_EDGES_MS)
        earlier = 1 - (clicks * filled).sum(axis=0) / (clicks.cumsum(axis=1) * filled).sum(axis=0)
        return np.append(np.cumprod(earlier[:0:-1])[::-1], 1.0)
