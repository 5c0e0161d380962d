"""Features that come from an event's time."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")

# Two waves a day in place of 24 levels, so that each hour learns from its neighbours. The values
# are sixteenths, which every language holds exactly.
HOUR_ROWS = {
    str(hour): [
        round(16 * wave(turns * math.tau * hour / 24)) / 16
        for turns in (1, 2)
        for wave in (math.sin, math.cos)
    ]
    for hour in range(24)
}
ROWS = {
    "hour_of_day": HOUR_ROWS,
    "day_of_week": {day: [float(day == other) for other in DAYS] for day in DAYS},
}


def level_at(kind: str, ts_ms: int, timezone: str) -> str:
    local = datetime.fromtimestamp(ts_ms // 1000, ZoneInfo(timezone))
    return str(local.hour) if kind == "hour_of_day" else DAYS[local.weekday()]


def width_of(kind: str) -> int:
    return len(next(iter(ROWS[kind].values())))
