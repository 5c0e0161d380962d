"""Points in time as a spec gives them."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from msgspec import Meta

from smcbandit.wire import strict
from smcbandit.wire.events import MAX_TS_MS, MIN_TS_MS

Moment = Annotated[
    Annotated[datetime, Meta(tz=True)] | Annotated[int, Meta(ge=MIN_TS_MS, le=MAX_TS_MS)],
    Meta(description="An RFC 3339 time with its zone, or milliseconds since 1970 UTC."),
]


def milliseconds(moment: datetime | int | None) -> int | None:
    return round(1000 * moment.timestamp()) if isinstance(moment, datetime) else moment


def check_timezone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise strict.unknown("timezone", name, sorted(available_timezones())) from None
