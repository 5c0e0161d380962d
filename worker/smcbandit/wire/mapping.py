"""Reads events that have a team's own field names, nesting and times: docs/existing-topics.md."""

import difflib
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, Literal
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

from smcbandit.wire.codec import E, refuse_unread, too_many, with_value
from smcbandit.wire.events import as_context
from smcbandit.wire.limits import Limits
from smcbandit.wire.rejections import Reason, Refusal

TimeUnit = Literal["s", "ms", "us", "ns"]
Scalar = str | int | bool

_MS_PER_UNIT = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
_IDS = ("impression_id", "campaign_id", "arm_id")
_LISTED_PATHS = 200


class Fields(Struct, frozen=True, omit_defaults=True):
    """Where each is found, as a dotted path. One left out goes by its own name."""

    impression_id: str | None = None
    campaign_id: str | None = None
    arm_id: str | None = None
    ts_ms: str | None = None
    holdout: str | None = None
    value: str | None = None
    conversion_id: str | None = None
    context: str | dict[str, str] | None = None  # a map's path, or a path for each name


class Bounds(Struct, frozen=True, forbid_unknown_fields=True):
    """For `where`: the numbers from `min` to `max`, with both ends."""

    min: float = -math.inf
    max: float = math.inf

    def __post_init__(self) -> None:
        if not self.min <= self.max:
            raise ValueError("`min` must not be above `max`")

    def __contains__(self, given: object) -> bool:
        number = _as_number(given)
        return type(number) in (int, float) and self.min <= number <= self.max


Wanted = Scalar | list[Scalar] | Bounds


class FieldMapping(Struct, frozen=True):
    section: str  # of the settings, for messages
    fields: Fields
    where: Mapping[str, Wanted]
    time_unit: TimeUnit
    timezone: str | None  # of times that state none


class MappedDecoder(Generic[E]):
    """Like `EventDecoder`. An event that `where` leaves out is no rejection: it vanishes."""

    def __init__(
        self, kind: type[E], parse: Callable[[bytes], Any], mapping: FieldMapping, limits: Limits
    ) -> None:
        self._kind: type[E] = kind
        self._parse, self._mapping, self._limits = parse, mapping, limits
        names = [name for name in Fields.__struct_fields__ if name in kind.__struct_fields__]
        stated = {name: getattr(mapping.fields, name) for name in names}
        gathered = stated.pop("context") if isinstance(stated.get("context"), dict) else {}
        self._paths = {name: (path or name).split(".") for name, path in stated.items()}
        self._context = {name: path.split(".") for name, path in gathered.items()}
        self._required = [
            name for name in names if name in _IDS or (name == "ts_ms" and stated[name])
        ]
        self._hints: dict[str, str] = {}
        self._filters = [
            (path.split("."), wanted if isinstance(wanted, list | Bounds) else [wanted])
            for path, wanted in mapping.where.items()
        ]

    def decode(self, value: bytes | None) -> list[E | Refusal]:
        items = self._items(value)
        if isinstance(items, Refusal):
            return [items]
        return [self._event(item) for item in items if self._is_wanted(item)]

    def explain_filter(self, values: list[bytes | None], by_value: bool = False) -> str | None:
        """Says so if a field of `where` is in none of these records, or `by_value` never fits."""
        parsed = (self._items(value) for value in values)
        items = [item for each in parsed if not isinstance(each, Refusal) for item in each]
        for path, wanted in self._filters if items else ():
            name, found = ".".join(path), [_at(item, path) for item in items]
            cure = f"see {self._mapping.section}.where"
            if all(each is None for each in found):
                return f"no record has `{name}`{_hint(items[0], path)}; {cure}"
            if by_value and not any(each in wanted for each in found):
                seen = ", ".join(list(dict.fromkeys(f"{each!r:.40}" for each in found))[:8])
                return f"no record's `{name}` is wanted: they have {seen}; {cure}"
        return None

    def _items(self, value: bytes | None) -> list[Any] | Refusal:
        if value is None or len(value) > self._limits.record_bytes:
            return refuse_unread(value)
        try:
            parsed = self._parse(value)
        except Exception as error:  # a user's decoder may raise anything
            return Refusal(Reason.UNDECODABLE, f"{type(error).__name__}: {error}")
        items = parsed if isinstance(parsed, list) else [parsed]
        return items if len(items) <= self._limits.events_per_record else too_many(len(items))

    def _is_wanted(self, item: object) -> bool:
        return all(_at(item, path) in wanted for path, wanted in self._filters)

    def _event(self, item: object) -> E | Refusal:
        found = {name: _at(item, path) for name, path in self._paths.items()}
        for name in self._required:
            if found[name] is None:
                path = self._paths[name]
                if (
                    name not in self._hints
                ):  # it is slow to find, and a wrong path fails every event
                    self._hints[name] = _hint(item, path)
                problem = f"it has no `{'.'.join(path)}`{self._hints[name]}"
                return Refusal(Reason.INVALID, f"{problem}; set {self._setting(name)}")
        if self._context:
            found["context"] = {name: _at(item, path) for name, path in self._context.items()}
        elif (context := found.get("context")) is not None:
            found["context"] = as_context(context)
        try:
            found["ts_ms"] = self._milliseconds(found["ts_ms"])
        except (ValueError, OverflowError) as error:
            return Refusal(Reason.BAD_TIMESTAMP, f"`{'.'.join(self._paths['ts_ms'])}`: {error}")
        given = found.pop("value", None)
        try:
            event = msgspec.convert(found, self._kind)
        except msgspec.ValidationError as error:
            problem, _, name = str(error).partition(" - at `$.")
            return Refusal(Reason.INVALID, f"{problem}; see {self._setting(name.rstrip('`'))}")
        return event if given is None else with_value(event, _as_number(given))

    def _milliseconds(self, value: object) -> float | None:
        if isinstance(value, str):
            value = (
                float(value)
                if value.replace(".", "", 1).isdecimal()
                else datetime.fromisoformat(value)
            )
        if isinstance(value, datetime):
            if value.tzinfo is None and self._mapping.timezone is None:
                raise ValueError(f"{value} has no zone; set {self._mapping.section}.timezone")
            zone = value.tzinfo or ZoneInfo(self._mapping.timezone or "UTC")
            return round(1000 * value.replace(tzinfo=zone).timestamp())
        if value is None:
            return None
        if isinstance(value, int | float):
            return round(value * _MS_PER_UNIT[self._mapping.time_unit])
        raise ValueError(f"{value!r:.40} is not a time")

    def _setting(self, name: str) -> str:
        return f"{self._mapping.section}.fields.{name}"


def _as_number(given: Any) -> Any:
    """Databases write money as text or as decimals. Anything else is left as it is."""
    if isinstance(given, str | Decimal):
        with suppress(ValueError):
            return float(given)
    return given


def _at(item: Any, path: list[str]) -> Any:
    """A number picks from a list. A key may itself have dots, as flattened records' keys do."""
    for depth, step in enumerate(path):
        if isinstance(item, dict):
            if step not in item:
                return item.get(".".join(path[depth:]))
            item = item[step]
        elif isinstance(item, list) and step.isdecimal() and int(step) < len(item):
            item = item[int(step)]
        else:
            return None
    return item


def _hint(item: object, path: list[str]) -> str:
    known = [each for each, _ in zip(_paths_in(item, 4), range(_LISTED_PATHS), strict=False)]
    nearest = difflib.get_close_matches(".".join(path), known, n=1, cutoff=0.6)
    return (
        f" (did you mean `{nearest[0]}`?)"
        if nearest
        else f" (it has {', '.join(known[:12]) or 'no fields'})"
    )


def _paths_in(item: object, depth: int, prefix: str = "") -> Iterator[str]:
    for key, value in item.items() if isinstance(item, dict) else ():
        if isinstance(value, dict) and depth:
            yield from _paths_in(value, depth - 1, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"[:80]
