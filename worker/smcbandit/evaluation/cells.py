"""What a cell's text means. Each error reads on from the cell's value; none is a guess."""

import re
from datetime import UTC, datetime

from smcbandit.wire.events import MAX_TS_MS, MIN_TS_MS

_TRUTH = {"1": 1, "true": 1, "t": 1, "yes": 1, "y": 1, "0": 0, "false": 0, "f": 0, "no": 0, "n": 0}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'\s])\d{3}(\1\d{3})*")


def name(text: str) -> str:
    if not text:
        raise ValueError("is empty")
    return text


def truth(text: str) -> int:
    plain = re.sub(r"(?<=\d)[.,]0+$", "", text.casefold())
    if plain not in _TRUTH:
        raise ValueError("must be 0 or 1, true or false, or yes or no: one row is one impression")
    return _TRUTH[plain]


def number(text: str) -> float:
    """With a decimal point or a decimal comma."""
    if (grouped := _GROUPED.fullmatch(text)) and grouped[1] == "," and not grouped[2]:
        raise ValueError("may be a decimal or thousands; save numbers with a decimal point alone")
    try:
        value = float(text.replace(",", ".").replace("\u2212", "-").removesuffix("%"))
    except ValueError:
        raise ValueError("is not a plain number") from None
    if not abs(value) < 1e100:
        raise ValueError("is not a finite number")
    return value / 100 if text.endswith("%") else value


def optional_number(text: str) -> float | None:
    return None if text.casefold() in _MISSING else number(text)


def probability(text: str) -> float:
    value = 1.0 if text == "1,000" else number(text)
    if not 0 < value <= 1:
        raise ValueError("must be above 0 and at most 1")
    return value


def count(text: str) -> int:
    if grouped := _GROUPED.fullmatch(text):
        if grouped[1] == "." and not grouped[2]:
            raise ValueError("may be a decimal or thousands; save counts with no separators")
        text = text.replace(grouped[1], "")
    value = number(text)
    if not (0 <= value <= 1e12 and value.is_integer()):
        raise ValueError("must be a whole number, 0 or more")
    return int(value)


def timestamp_ms(text: str) -> int:
    """ISO 8601, in UTC unless it says otherwise; or since 1970, in seconds down to nanoseconds."""
    if re.fullmatch(r"\d{9,19}([.,]\d+)?", text):
        value = float(text.replace(",", "."))
        return next(
            round(value * unit) for unit in (1e3, 1, 1e-3, 1e-6) if value * unit < MAX_TS_MS
        )
    try:
        moment = datetime.fromisoformat(text.removesuffix(" UTC").replace("/", "-"))
    except ValueError:
        raise ValueError("must be like 2026-01-31T09:30:00Z, or seconds or ms since 1970") from None
    ts_ms = round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    if ts_ms < MIN_TS_MS:
        raise ValueError("is too long ago to be a real time")
    return ts_ms
