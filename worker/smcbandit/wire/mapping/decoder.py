"""Turns a team's own records into the events of the plain contract."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from msgspec import Struct

from smcbandit.wire.codec import (
    SchemaUnavailableError,
    in_another_format,
    refuse_unread,
    too_many,
    with_value,
)
from smcbandit.wire.events import Message, as_context
from smcbandit.wire.inputs import INPUT_KINDS, Input, no_campaign_id
from smcbandit.wire.limits import Limits
from smcbandit.wire.mapping.fields import FieldMapping, Fields, Paths, listed
from smcbandit.wire.mapping.paths import Finder, Path, unpacked
from smcbandit.wire.mapping.selection import Selection
from smcbandit.wire.rejections import Reason, Refusal
from smcbandit.wire.scalars import as_id, as_level, checked_boolean, checked_number
from smcbandit.wire.tally import Tally


class _Field(Struct):
    name: str
    setting: str
    paths: Sequence[Path]
    find: Finder
    convert: Callable[[Any], Any]  # raises ValueError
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
        self._hints: dict[str, str] = {}  # slow to find, and a wrong path fails every event

    def decode(self, value: bytes | None) -> list[Message | Refusal]:
        if value is None and self._mapping.where:  # a tombstone has nothing that could be wanted
            self.tally.passed_over += 1
            return []
        if value is None or len(value) > self._limits.record_bytes:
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
        return [self._event(item, record) for item, record in found if is_wanted(item, record)]

    def _field(self, name: str, stated: Paths | None, prefix: str = "") -> _Field:
        mapping, paths = self._mapping, [Path(text) for text in listed(stated or name)]
        converters: dict[str, Callable[..., Any]] = {
            "ts_ms": mapping.times.read,
            "holdout": checked_boolean,
            "value": checked_number,
            "context": _whole_context,
        }
        convert = as_level if prefix else converters.get(name, _joined_id if paths[1:] else as_id)
        required = {"campaign_id": mapping.needs_campaign, "ts_ms": bool(stated)}
        is_required = not prefix and required.get(name, name in ("impression_id", "arm_id"))
        setting = f"{mapping.source}.fields.{prefix}{name}"
        find = partial(_find_all, paths) if paths[1:] else paths[0].find
        return _Field(name, setting, paths, find, convert, bool(stated), is_required)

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
            # Formats with no null write an empty string, though a feature may have it as a level.
            if given is not None and (given != "" or fields is self._context):
                matched.add(field.setting)
                try:
                    found[field.name] = field.convert(given)
                except ValueError as error:
                    if refusal := self._unreadable(field, error):
                        return refusal
            elif field.is_required:
                return self._lacking(field, item, record)
            elif field.is_stated and field.setting not in matched:
                self.tally.note_miss(
                    field.setting, partial(self._describe_miss, field, item, record)
                )
        return found

    def _describe_miss(self, field: _Field, item: object, record: object) -> str:
        path = _first_lacking(field.paths, item, record)
        return path.describe_miss(self._mapping.source.singular, item, record)

    def _lacking(self, field: _Field, item: object, record: object) -> Refusal:
        if (path := _first_lacking(field.paths, item, record)).text not in self._hints:
            self._hints[path.text] = path.hint(item, record)
        problem, source = f"it has no `{path.text}`{self._hints[path.text]}", self._mapping.source
        if field.name == "campaign_id" and source is not Input.IMPRESSIONS:
            return no_campaign_id(source, problem)
        return Refusal(Reason.INVALID, f"{problem}; set {field.setting}")

    def _unreadable(self, field: _Field, error: Exception) -> Refusal | None:
        fault = f"`{'`, `'.join(path.text for path in field.paths)}`: {error}"
        if not field.is_required:
            self.tally.note_unreadable(field.setting, fault)
            return None
        if field.name == "ts_ms":
            return Refusal(Reason.BAD_TIMESTAMP, fault)
        return Refusal(Reason.INVALID, f"{fault}; see {field.setting}")


def _find_all(paths: Sequence[Path], item: object, record: object) -> list[Any] | None:
    parts = [path.find(item, record) for path in paths]
    return None if None in parts or "" in parts else parts


def _first_lacking(paths: Sequence[Path], item: object, record: object) -> Path:
    return next(path for path in paths if path.find(item, record) in (None, ""))


def _joined_id(parts: list[Any]) -> str:
    """Escaped, so that different parts never make the same id."""
    return ":".join(str(as_id(part)).replace("\\", r"\\").replace(":", r"\:") for part in parts)


def _whole_context(given: object) -> dict[str, Any]:
    return {name: as_level(own) for name, own in as_context(unpacked(given)).items()}
