"""Times as warehouses, databases and Java write them."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from dateutil import parser as dateutil

from smcbandit.wire.events import MIN_TS_MS
from smcbandit.wire.scalars import as_number

TimeUnit = Literal["s", "ms", "us", "ns"]
Epoch = Literal["utc", "local"]

_MS_PER_UNIT = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
_SKEW_MS, _PROMPT_MS = 300_000, 1_800_000  # of a record's timestamp, before and after its event
_LONGEST_TEXT = 100
_NANOS = "nanos", "_nanoseconds", "nano"  # as Protobuf, Firestore and Java name them
# Java's "[Europe/Paris]", Trino's " Europe/Paris" and BigQuery's " UTC".
_ZONE_NAME = re.compile(r"\[([\w/+:-]+)\]$| (UTC|[A-Z][A-Za-z]+(?:/[A-Za-z][\w+-]*)+)$")
# What JavaScript and Go add after an offset. The parser would read GMT+1 as POSIX does, backwards.
_ASIDES = re.compile(r" \(.*\)$|(?<= [-+]\d{4}) [A-Z+-]\w+( m=[-+][\d.]+)?$|(?:GMT|UTC)(?=[-+]\d)")
_SECONDS = re.compile(r"(?<=\d:\d\d):([0-5]\d(?:[.,]\d+)?)(?!\d)")
_SAYS_UTC = re.compile(r"\b(UTC|GMT)\b|\d ?Z$")
_YEAR_LAST = re.compile(r"(?<![\d/.:-])\d\d?[/.-]\d\d?[/.-]\d")
_FILLERS = datetime(2001, 1, 1, 1, 1), datetime(2002, 3, 2, 2, 2)  # for the parts that a text lacks


class TwoTimes(NamedTuple):
    """A local time in the hour that comes twice, when summer time ends."""

    earlier_ms: int
    later_ms: int

    def pick(self, record_ms: int, previous_ms: int | None) -> int:
        """By its record's timestamp, if that was written promptly. Else by the event before it,
        which it more likely follows than precedes."""
        earlier_ms, later_ms = self
        if MIN_TS_MS <= record_ms < later_ms + _PROMPT_MS:
            return later_ms if record_ms >= later_ms - _SKEW_MS else earlier_ms
        has_turned = (previous_ms or 0) > earlier_ms + (later_ms - earlier_ms) // 3
        return later_ms if has_turned else earlier_ms


class TimeReader:
    def __init__(self, section: str, unit: TimeUnit, epoch: Epoch, zone: str, pattern: str) -> None:
        self._section, self._pattern, self._is_local = section, pattern, epoch == "local"
        self._scale, self._zone = _MS_PER_UNIT[unit], ZoneInfo(zone) if zone else None
        self._parse_once: Callable[[str], int | TwoTimes] = lru_cache(256)(self._parse)

    def read(self, given: Any) -> int | TwoTimes:
        """Milliseconds since 1970. Raises ValueError."""
        try:
            return (
                self._of_count(given)
                if type(given) is int and not self._pattern
                else self._read(given)
            )
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{given!s:.60}: {error}") from None

    def _read(self, given: Any) -> int | TwoTimes:
        if self._pattern and isinstance(given, str | int):
            return self._parse_once(str(given)[:_LONGEST_TEXT].strip())
        if isinstance(given, str):
            return self._of_text(given[:_LONGEST_TEXT].strip())
        if (number := as_number(given)) is not None:
            return self._of_count(number)
        match given:
            case datetime():
                return self._place(given, self._zone)
            case [int(), int(), int(), int(), int(), *rest] if len(rest) <= 2:  # Jackson's
                second, nanos = (as_number(own) or 0 for own in [*rest, 0, 0][:2])
                moment = datetime(*given[:5]) + timedelta(seconds=second + nanos / 1e9)
                return self._place(moment, self._zone)
            case {"seconds": own} | {"_seconds": own} | {"epochSecond": own} if as_number(own):
                nanos = next(filter(None, map(as_number, map(given.get, _NANOS))), 0)
                return round(1000 * float(own) + nanos / 1e6)
        raise ValueError("it is not a time")

    def _of_count(self, count: float) -> int | TwoTimes:
        ms = round(count * self._scale)
        if not self._is_local:
            return ms
        return self._place(datetime(1970, 1, 1) + timedelta(milliseconds=ms), self._zone)

    def _of_text(self, text: str) -> int | TwoTimes:
        """Parsing is slow, so it is done once for each minute."""
        if not (seconds := _SECONDS.search(text)):
            number = as_number(text)
            return self._parse_once(text) if number is None else self._of_count(number)
        minute = self._parse_once(f"{text[: seconds.start()]}:00{text[seconds.end() :]}")
        more_ms = round(1000 * float(seconds[1].replace(",", ".")))
        if isinstance(minute, TwoTimes):
            return TwoTimes(minute.earlier_ms + more_ms, minute.later_ms + more_ms)
        return minute + more_ms

    def _parse(self, text: str) -> int | TwoTimes:
        if self._pattern:
            zone = UTC if _SAYS_UTC.search(text) else self._zone  # %Z reads a name, and drops it
            return self._place(datetime.strptime(text, self._pattern), zone)
        text = _ASIDES.sub("", text)
        if named := _ZONE_NAME.search(text):
            text = text[: named.start()]
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = self._parse_loosely(text)
        if named and not moment.tzinfo:
            return self._place(moment, _zone_named(named[1] or named[2]))
        return self._place(moment, self._zone)

    def _parse_loosely(self, text: str) -> datetime:
        """The parser would guess at the order of day and month, and fill in what is missing."""
        cure, names = f"set {self._section}.time_format", []

        def zone_of(name: str | None, offset: int | None) -> tzinfo | None:
            names.append(name)
            return None if offset is None else timezone(timedelta(seconds=offset))

        try:
            moment, again = (dateutil.parse(text, default=own, tzinfos=zone_of) for own in _FILLERS)
        except (ValueError, ArithmeticError):
            raise ValueError(f"it is not in a layout that is known; {cure}") from None
        if moment != again or f"{moment.year}" not in text or _YEAR_LAST.search(text):
            raise ValueError(f"it could mean several times; {cure}")
        return moment if moment.tzinfo or not names[0] else self._abbreviated(moment, names[0])

    def _abbreviated(self, moment: datetime, name: str) -> datetime:
        """Many zones share an abbreviation such as CST, so it must be one of the stated zone's."""
        for own in (moment.replace(tzinfo=self._zone, fold=fold) for fold in (0, 1)):
            if own.tzname() == name:
                return own
        raise ValueError(f"it has {name}, which several zones use; set {self._section}.timezone")

    def _place(self, moment: datetime, zone: tzinfo | None) -> int | TwoTimes:
        if moment.tzinfo:
            return round(1000 * moment.timestamp())
        if zone is None:
            raise ValueError(f"it has no zone; set {self._section}.timezone")
        first = round(1000 * moment.replace(tzinfo=zone).timestamp())
        second = round(1000 * moment.replace(tzinfo=zone, fold=1).timestamp())
        # In the hour that spring skips, the first is as a clock that is yet to be moved has it.
        return TwoTimes(first, second) if first < second else first


def check_time_format(pattern: str) -> None:
    sample = datetime(2026, 11, 23, 15, 45, tzinfo=UTC)
    with suppress(ValueError, re.error):
        found = datetime.strptime(sample.strftime(pattern), pattern).replace(tzinfo=UTC)
        if found == sample and ("%p" not in pattern or "%I" in pattern):
            return
    raise ValueError(
        f"`time_format` must give the year down to the minute, each once, as "
        f"'%d/%m/%Y %H:%M' or '%Y-%m-%d %I:%M:%S %p' does, and not as {pattern!r}"
    )


def _zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("it names a zone that is not known") from None
