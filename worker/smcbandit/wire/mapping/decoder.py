"""Turns a team's own records into the events of the plain contract."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from msgspec import Struct

from smcbandit.wire import strict
from smcbandit.wire.codec import (
    SchemaUnavailableError,
    in_another_format,
    refuse_unread,
    too_many,
    with_value,
)
from smcbandit.wire.events import QUIET_FIELDS, ArmIds, Message, as_context
from smcbandit.wire.inputs import INPUT_KINDS, Input, no_campaign_id
from smcbandit.wire.limits import Limits
from smcbandit.wire.mapping.fields import FieldMapping, Fields, Paths, listed
from smcbandit.wire.mapping.paths import Finder, Path, unpacked
from smcbandit.wire.mapping.selection import Selection
from smcbandit.wire.rejections import Reason, Refusal
from smcbandit.wire.scalars import as_id, as_level, checked_boolean, checked_number
from smcbandit.wire.tally import Tally

_COUNTED = "fields.value", "fields.conversion_id"  # an event that lacks one changes the totals


class _Field(Struct):
    name: str
    setting: str
    paths: Sequence[Path]
    find: Finder
    convert: Callable[[Any], Any]  # raises ValueError
    blanks: tuple[object, ...]  # what formats with no null write for a field that is unset
    is_stated: bool
    is_required: bool


class MappedDecoder:
    """Like `EventDecoder`. An event that `where` leaves out is tallied, and not rejected."""

    def __init__(
        self, parse: Callable[[bytes], Any], mapping: FieldMapping, limits: Limits
    ) -> None:
        self.tally = Tally()
        self._parse, self._mapping, self._limits = parse, mapping, limits
        self._kind = INPUT_KINDS[mapping.source].message
        self._selection = Selection(mapping, self.tally)
        names = [name for name in Fields.__struct_fields__ if name in self._kind.__struct_fields__]
        stated = {name: getattr(mapping.fields, name) for name in names}
        gathered = stated.pop("context") if isinstance(stated.get("context"), dict) else {}
        self._fields = [self._field(name, paths) for name, paths in stated.items()]
        self._context = [self._field(name, path, "context.") for name, path in gathered.items()]
        self._required = [field for field in self._fields if field.is_required]
        self._hints: dict[str, str] = {}  # slow to find, and a wrong path fails every event
        for name in Fields.__struct_fields__:
            if name not in names and getattr(mapping.fields, name):
                why = f"{mapping.source.singular} has any use for `{name}`, so it is not read"
                self.tally.note_miss(f"{mapping.source}.fields.{name}", partial(str, why))

    def decode(self, value: bytes | None) -> list[Message | Refusal]:
        if value is None:  # a change feed's tombstone
            self.tally.passed_over += 1
            return []
        if len(value) > self._limits.record_bytes:
            return [refuse_unread(value)]
        try:
            parsed = self._parse(value)
        except SchemaUnavailableError:
            raise
        except Exception as error:  # a user's decoder may raise anything
            wire_format, section = self._mapping.wire_format, self._mapping.source
            misread = wire_format and in_another_format(value, wire_format, section)
            return [misread or Refusal(Reason.UNDECODABLE, f"{type(error).__name__}: {error}")]
        found, is_wanted = self._selection.events_in(parsed), self._selection.is_wanted
        if len(found) > self._limits.events_per_record:
            return [too_many(len(found))]
        events = []
        for item, record, was_batched in found:
            if not is_wanted(item, record):
                continue
            # With no batch, it is one event sent alone, or else a request that got no ad.
            if was_batched or all(own.find(item, record) is not None for own in self._required):
                events.append(self._event(item, record))
            else:
                self.tally.passed_over += 1
        return events

    def _field(self, name: str, stated: Paths | None, prefix: str = "") -> _Field:
        mapping, paths = self._mapping, [Path(text) for text in listed(stated or name)]
        converters: dict[str, Callable[..., Any]] = {
            "ts_ms": mapping.times.read,
            "holdout": checked_boolean,
            "propensity": _propensity,
            "eligible": _arm_ids,
            "value": checked_number,
            "context": _whole_context,
        }
        convert = as_level if prefix else converters.get(name, _joined_id if paths[1:] else as_id)
        required = {"campaign_id": mapping.needs_campaign, "ts_ms": bool(stated)}
        is_required = not prefix and required.get(name, name in ("impression_id", "arm_id"))
        setting = f"{mapping.source}.fields.{prefix}{name}"
        find = partial(_find_parts, paths, is_required) if paths[1:] else paths[0].find
        may_be_zero = is_required or name not in ("campaign_id", "ts_ms")
        blanks = (None,) if prefix else (None, "") if may_be_zero else (None, "", 0)
        return _Field(name, setting, paths, find, convert, blanks, bool(stated), is_required)

    def _event(self, item: object, record: object) -> Message | Refusal:
        found = self._read(self._fields, item, record)
        if isinstance(found, Refusal):
            return found
        if self._context:
            found["context"] = self._read(self._context, item, record)
        given = found.pop("value", None)
        event: Any = self._kind(**found)
        return cast(
            "Message | Refusal", event if given is None else with_value(event, given, self.tally)
        )

    def _read(self, fields: list[_Field], item: object, record: object) -> dict[str, Any] | Refusal:
        found, matched = {}, self.tally.matched
        for field in fields:
            given = field.find(item, record)
            if not (is_blank := given in field.blanks):
                matched.add(field.setting)
                try:
                    found[field.name] = field.convert(given)
                except ValueError as error:
                    if refusal := self._unreadable(field, error):
                        return refusal
            elif field.is_required:
                return self._lacking(field, item, record)
            if field.is_stated and (is_blank or (field.convert is _joined_id and "" in given)):
                describe = partial(self._describe_miss, field, item, record)
                self.tally.note_miss(field.setting, describe, field.setting.endswith(_COUNTED))
        return found

    def _describe_miss(self, field: _Field, item: object, record: object) -> str:
        path = _first_lacking(field, item, record)
        return path.describe_miss(self._mapping.source.singular, item, record)

    def _lacking(self, field: _Field, item: object, record: object) -> Refusal:
        if (path := _first_lacking(field, item, record)).text not in self._hints:
            self._hints[path.text] = path.hint(item, record)
        problem, source = f"it has no `{path.text}`{self._hints[path.text]}", self._mapping.source
        if field.name == "campaign_id" and source is not Input.IMPRESSIONS:
            return no_campaign_id(source, problem)
        return Refusal(Reason.INVALID, f"{problem}; set {field.setting}")

    def _unreadable(self, field: _Field, error: Exception) -> Refusal | None:
        fault = f"`{'`, `'.join(path.text for path in field.paths)}`: {error}"
        if not field.is_required:
            if field.is_stated or field.name not in QUIET_FIELDS:
                self.tally.note_unreadable(field.setting, fault)
            return None
        if field.name == "ts_ms":
            return Refusal(Reason.BAD_TIMESTAMP, fault)
        return Refusal(Reason.INVALID, f"{fault}; see {field.setting}")


def _find_parts(paths: Sequence[Path], needs_all: bool, item: object, record: object) -> Any:
    parts = ["" if (own := path.find(item, record)) is None else own for path in paths]
    return None if parts.count("") >= (1 if needs_all else len(parts)) else parts


def _first_lacking(field: _Field, item: object, record: object) -> Path:
    return next(path for path in field.paths if path.find(item, record) in field.blanks)


def _joined_id(parts: list[Any]) -> str:
    """Escaped, so that different parts never make the same id."""
    return ":".join(str(as_id(part)).replace("\\", r"\\").replace(":", r"\:") for part in parts)


def _propensity(given: object) -> float:
    if not 0 <= (number := checked_number(given)) <= 1:
        raise ValueError(f"{given!r:.40} is not from 0 to 1")
    return float(number)


def _arm_ids(given: object) -> list[str | int]:
    if not isinstance(arms := unpacked(given), list):
        raise ValueError(f"{given!r:.40} is not a list")
    return strict.convert(list(map(as_id, arms)), ArmIds)


def _whole_context(given: object) -> dict[str, Any]:
    return {name: as_level(own) for name, own in as_context(unpacked(given)).items()}
