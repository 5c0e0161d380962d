"""The slow clock. Coefficients hold still for a round, and change between rounds.

A particle that tries a jump must meet enough evidence to be judged before the next resampling, so
rounds follow evidence and event time, and never the number of steps.
"""

from dataclasses import dataclass

from smcbandit.wire.durations import DAY_MS

ROUND_CLICKS = 24.0
LONGEST_ROUND_MS = DAY_MS // 24
LONGEST_COLD_ROUND_MS = 7 * DAY_MS
# A campaign that fills rounds faster than this also changes faster than priors in days expect.
_LEAST_AGEING_MS = 1_200_000
_REFIT_GROWTH = 1.25


@dataclass
class Round:
    started_ms: int
    expected_ctr: float | None = None  # None while the campaign is cold: its level is unknown
    exposure: float = 0.0
    clicks: float = 0.0
    refitted_at: tuple[float, float] = (0.0, 0.0)  # exposure, clicks

    def is_over(self, now_ms: int, shortest_ms: int) -> bool:
        longest_ms = LONGEST_COLD_ROUND_MS if self.expected_ctr is None else LONGEST_ROUND_MS
        length_ms = shortest_ms if self._has_evidence() else max(shortest_ms, longest_ms)
        return now_ms - self.started_ms >= length_ms

    def days_until(self, now_ms: int) -> float:
        """How much the coefficients age, if the round ends now."""
        elapsed_ms = now_ms - self.started_ms
        return max(elapsed_ms, _LEAST_AGEING_MS) / DAY_MS if elapsed_ms else 0.0

    def next(self, now_ms: int) -> "Round":
        if now_ms - self.started_ms >= LONGEST_COLD_ROUND_MS:
            return Round(now_ms)
        expected_ctr = self.expected_ctr
        if self._has_evidence():
            expected_ctr = (self.clicks + 1) / (self.exposure + 2)
        return Round(now_ms, expected_ctr)

    def add(self, exposure: float, clicks: float) -> bool:
        """Returns whether to refit all the sites, which while cold were fitted far from the truth.

        Refits thin out geometrically.
        """
        self.exposure += exposure
        self.clicks += clicks
        exposure, clicks = self.refitted_at
        grown = self.exposure > _REFIT_GROWTH * exposure or self.clicks > _REFIT_GROWTH * clicks
        if wants_refit := self.expected_ctr is None and grown:
            self.refitted_at = self.exposure, self.clicks
        return wants_refit

    def _has_evidence(self) -> bool:
        # Clicks that fail to come are evidence too.
        expected_clicks = self.exposure * (self.expected_ctr or 0.0)
        return max(self.clicks, expected_clicks) >= ROUND_CLICKS
