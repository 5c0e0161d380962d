"""Reads a column of times. What bare digits mean is decided by the whole column."""

import re
from typing import NamedTuple

import duckdb

from smcbandit.tables.cells import Kind
from smcbandit.tables.table import Table
from smcbandit.wire.events import MAX_TS_MS, MIN_TS_MS

UNITS_MS = {"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1e3, "min": 6e4, "h": 3.6e6, "d": 8.64e7}
ORIGIN_MS = 1_577_836_800_000  # any midnight would do, for times that have no date

_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%g"}
_FIRST_YEAR, _LAST_YEAR = 1990, 2099
_FEWEST_SECONDS = MIN_TS_MS // 1000  # less is not a time since 1970
_COUNT = r"\d{1,19}([.,]\d+)?"
_CLOCK = r"([T ]\d\d?:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?| UTC)?)?"
_ISO = rf"\d{{4}}[-/]\d\d?[-/]\d\d?{_CLOCK}"
_BASIC = r"'^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)', '\1-\2-\3T\4:\5:\6'"
_RULE = (
    "must be like 2026-01-31T09:30:00Z, or seconds or ms since 1970. For another layout, give "
    "--time-format, as in '%d/%m/%Y %H:%M'; for the file's own order, --time none"
)
_NO_DATE = r"regexp_matches({0}, '^\d\d?:\d')", "has no date; name the dates' column with --time"


class Clock(NamedTuple):
    """What the user says of the times."""

    unit: str | None = None
    pattern: str | None = None


def read_times(table: Table, key: str, clock: Clock) -> str:
    """Milliseconds since 1970, in SQL."""
    if clock.pattern:
        return _by_pattern(table, key, clock.pattern)
    if unit := clock.unit or _unit_of_small_counts(table, key):
        return _in_unit(table, key, unit)
    count = "try_cast(replace({0}, ',', '.') AS DOUBLE)"
    scaled = (
        f"WHEN {count} * {UNITS_MS[unit]} < {MAX_TS_MS} THEN {count} * {UNITS_MS[unit]}"
        for unit in ("s", "ms", "us", "ns")
    )
    loosely = f"regexp_replace(replace({{0}}, ',', '.'), {_escaped(_BASIC)})"
    loosely = rf"regexp_replace({loosely}, ' ([+-])', '\1')"
    value = f"""CASE WHEN regexp_full_match({{0}}, '{_escaped(_COUNT)}')
        THEN {_as_date_in_digits(table, key) or f"CASE {' '.join(scaled)} END"}
        ELSE coalesce({_iso("{0}")}, {_iso(loosely)}) END"""
    return table.read(key, Kind(_checked(value), _RULE, (_NO_DATE,)))


def _escaped(pattern: str) -> str:
    return pattern.replace("{", "{{").replace("}", "}}")


def _iso(text: str) -> str:
    """The cast alone would take 01-02-03 for a date, and guess at what CST means."""
    is_iso = f"regexp_full_match({text}, '{_escaped(_ISO)}')"
    return f"CASE WHEN {is_iso} THEN epoch_ms(try_cast({text} AS TIMESTAMPTZ)) END"


def _checked(milliseconds: str) -> str:
    return (
        f"list_filter([{milliseconds}], lambda t: t BETWEEN {MIN_TS_MS} AND {MAX_TS_MS})[1]::BIGINT"
    )


def _as_date_in_digits(table: Table, key: str) -> str | None:
    """As a time since 1970, 2026013109 would be in 2034, and the like further off still."""
    cell = table[key]
    width, low, high = table.space.one(
        f"SELECT max(length({cell})), min({cell}), max({cell}) FROM {table.rows}"
    )
    years = (int(each[:4]) if each.isascii() and each.isdigit() else 0 for each in (low, high))
    if width in _DIGITS and all(_FIRST_YEAR <= year <= _LAST_YEAR for year in years):
        return f"epoch_ms(try_strptime({{0}}, '{_DIGITS[width]}'))"
    return None


def _unit_of_small_counts(table: Table, key: str) -> str | None:
    """Times counted from zero do not show their unit, but the column's name may."""
    cell = table[key]
    row = table.first(f"try_cast(replace({cell}, ',', '.') AS DOUBLE) < {_FEWEST_SECONDS}")
    if row is None or _as_date_in_digits(table, key):
        return None
    if named := re.search(r"(?:^|_)(ns|us|ms|s|sec|secs|seconds)$", table.name_of(key).casefold()):
        return named[1] if named[1] in UNITS_MS else "s"
    raise table.fault(
        row,
        key,
        "is not a time since 1970. If times count from zero, give --time-unit; if they are dates "
        "in digits, --time-format, as in %y%m%d%H; for the file's own order, --time none",
    )


def _in_unit(table: Table, key: str, unit: str) -> str:
    count = f"as_number({{0}}) * {UNITS_MS[unit]}"
    value = table.read(key, Kind(count, f"is not a count of {unit}"))
    low, high = table.space.one(f"SELECT min({value}), max({value}) FROM {table.rows}")
    if low < MIN_TS_MS < high - low:
        raise table.fault(table.first(f"{value} <= ?", low) or 0, key, "is years before the rest")
    from_ms = 0 if low >= MIN_TS_MS else ORIGIN_MS
    return table.read(key, Kind(_checked(f"{count} + {from_ms}"), f"is too late to be in {unit}"))


def _by_pattern(table: Table, key: str, pattern: str) -> str:
    table.space.run("SET VARIABLE time_format = ?", pattern)
    value = _checked("epoch_ms(try_strptime({0}, getvariable('time_format')::VARCHAR))")
    try:
        return table.read(key, Kind(value, f"is not a date like {pattern!r}"))
    except duckdb.InvalidInputException:
        raise ValueError(f"--time-format {pattern!r} is not like '%d/%m/%Y %H:%M'") from None
