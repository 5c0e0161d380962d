"""Where a campaign stands between its start and its end."""

import math
from typing import Literal

from smcbandit.wire.spec import Spec

Phase = Literal["scheduled", "active", "ended"]


def phase_at(
    spec: Spec, wall_ms: int, had_ended: bool, read_through_ms: int
) -> tuple[Phase, tuple[float, float]]:
    """With the span of wall time for which that holds."""
    start_ms, end_ms = spec.start_ms or 0, spec.end_ms or math.inf
    if wall_ms < start_ms:
        return "scheduled", (0, start_ms)
    if wall_ms >= end_ms and (had_ended or read_through_ms >= end_ms):
        return "ended", (end_ms, math.inf)
    return "active", (start_ms, end_ms)
