"""Messages to bytes and back, as MessagePack or JSON."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, Protocol, TypeVar, cast, get_type_hints

import msgspec
from msgspec.structs import asdict, replace

from smcbandit.wire.decisions import Decision
from smcbandit.wire.events import (
    BAD_VALUE,
    NOT_A_MAP,
    QUIET_FIELDS,
    UNUSABLE,
    Click,
    Conversion,
    Impression,
    Message,
    as_context,
    checked_value,
)
from smcbandit.wire.inputs import input_of
from smcbandit.wire.limits import Limits
from smcbandit.wire.rejections import Reason, Refusal
from smcbandit.wire.scalars import as_boolean
from smcbandit.wire.tally import Tally

Format = Literal["msgpack", "json"]
E = TypeVar("E", Impression, Click, Conversion)
T = TypeVar("T")

FRAME_BYTES = 5  # a Schema Registry's: a zero, and then the schema's id

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')


class SchemaUnavailableError(OSError):
    """The record may be good, so it must not be rejected."""


def encode(message: object, wire_format: Format) -> bytes:
    return (msgspec.json.encode if wire_format == "json" else msgspec.msgpack.encode)(message)


def _decoder(
    kind: type[T], wire_format: Format
) -> msgspec.json.Decoder[T] | msgspec.msgpack.Decoder[T]:
    return msgspec.json.Decoder(kind) if wire_format == "json" else msgspec.msgpack.Decoder(kind)


def refuse_unread(value: bytes | None) -> Refusal:
    """For a record that is empty, or too large to look at."""
    if value is None:
        return Refusal(Reason.INVALID, "the record has no value")
    return Refusal(Reason.RECORD_TOO_LARGE, "it is larger than limits.record_bytes")


def too_many(events: int) -> Refusal:
    return Refusal(Reason.TOO_MANY_EVENTS, f"{events} events; see limits.events_per_record")


def parser(wire_format: Format) -> Callable[[bytes], Any]:
    if wire_format != "json":
        return msgspec.msgpack.decode
    decode = msgspec.json.Decoder(float_hook=float).decode  # or 1e999 would spoil its record

    def parse(value: bytes) -> Any:
        try:
            return decode(value)
        except msgspec.DecodeError:
            return decode(_repaired(value))

    return parse


def _repaired(text: bytes) -> bytes:
    """Python writes NaN and Infinity, which become a value that no field takes. JavaScript writes
    half of an emoji that it has cut, which becomes the replacement character."""
    text = _ESCAPE.sub(lambda found: found[1] or rb"\ufffd", text)
    if b"NaN" not in text and b"Infinity" not in text:
        return text
    return _STRING_OR_NON_FINITE.sub(lambda found: found[1] or b"[]", text)


def schema_id_of(value: bytes) -> int | None:
    is_framed = len(value) >= FRAME_BYTES and not value[0]
    return int.from_bytes(value[1:FRAME_BYTES]) if is_framed else None


def in_another_format(value: bytes, wire_format: str, section: str) -> Refusal | None:
    """For a record that could not be read."""
    if wire_format != "schema_registry" and (schema_id := schema_id_of(value)) is not None:
        cure = f'set {section}.format = "schema_registry", and schema_registry.url'
        return Refusal(Reason.UNDECODABLE, f"it names Schema Registry id {schema_id}: {cure}")
    if wire_format != "json" and value.startswith((b"{", b"[")):
        return Refusal(Reason.UNDECODABLE, f'it looks like JSON: set {section}.format = "json"')
    return None


class Decoder(Protocol):
    @property
    def tally(self) -> Tally: ...

    def decode(self, value: bytes | None) -> Sequence[Message | Refusal]: ...


def with_value(event: E, given: object, tally: Tally) -> E | Refusal:
    """A click is kept whatever it has there, since that matters only under some goals."""
    try:
        return replace(event, value=checked_value(given))
    except ValueError as error:
        if isinstance(event, Click):
            tally.note_unreadable("clicks.fields.value", str(error))
            return replace(event, value=BAD_VALUE)
        return Refusal(Reason.BAD_VALUE, str(error))


def _leaving_raw(kind: type[msgspec.Struct]) -> type[msgspec.Struct]:
    """With its optional fields unread, so that a fault there can be told from any other."""
    names = ["context", *_DETAILS] if kind is Impression else ["value"]
    fields = [(name, msgspec.Raw, msgspec.Raw()) for name in names]
    return msgspec.defstruct(kind.__name__, fields, bases=(kind,), gc=False)


_DETAILS = {
    name: get_type_hints(Impression, include_extras=True)[name]
    for name in ("propensity", "decision_id", "holdout", *QUIET_FIELDS)
}
_RAW = {kind: _leaving_raw(kind) for kind in (Impression, Click, Conversion)}


class EventDecoder(Generic[E]):
    """Reads a record of one event or an array of them. It never raises on bad input."""

    def __init__(self, kind: type[E], wire_format: Format, limits: Limits) -> None:
        self.tally = Tally()
        self._kind: Any = kind
        self._format = wire_format
        self._limits = limits
        self._event: Any = _decoder(_RAW[kind], wire_format)
        self._array = _decoder(list[msgspec.Raw], wire_format)
        self._decode_whole: Callable[[bytes], E | list[E]] = _decoder(
            kind | list[kind],  # type: ignore[arg-type, valid-type]
            wire_format,
        ).decode

    def decode(self, value: bytes | None) -> Sequence[E | Refusal]:
        """A bad event in an array costs only itself."""
        if value is None or len(value) > self._limits.record_bytes:
            return [refuse_unread(value)]
        try:
            whole = self._decode_whole(value)
        except _UNREADABLE:
            return self._salvage(_repaired(value) if self._format == "json" else value)
        if not isinstance(whole, list):
            return [whole]
        return whole if len(whole) <= self._limits.events_per_record else [too_many(len(whole))]

    def _salvage(self, value: bytes) -> list[E | Refusal]:
        try:
            items = self._array.decode(value)
        except _UNREADABLE:
            misread = in_another_format(value, self._format, input_of(self._kind))
            return [misread or self._one(value)]
        if len(items) > self._limits.events_per_record:
            return [too_many(len(items))]
        return [self._one(item) for item in items]

    def _one(self, value: bytes | msgspec.Raw) -> E | Refusal:
        try:
            event = self._event.decode(value)
        except msgspec.ValidationError as error:
            return Refusal(Reason.INVALID, f"read as {self._format}: {error}")
        except _UNREADABLE as error:
            return Refusal(Reason.UNDECODABLE, f"not {self._format}: {error}")
        fields = asdict(event)
        if isinstance(event, Impression):
            fields["context"] = _salvage_context(fields["context"], self._format)
            fields |= {name: self._detail(name, fields[name]) for name in _DETAILS}
            return cast(E, self._kind(**fields))
        given = _read(fields["value"], Any, self._format) if fields["value"] else None
        return cast("E | Refusal", with_value(self._kind(**fields), given, self.tally))

    def _detail(self, name: str, raw: msgspec.Raw) -> object:
        if not raw:
            return None
        if (given := _read(raw, _DETAILS[name], self._format)) is not UNUSABLE:
            return given
        given = _read(raw, Any, self._format)
        if name == "holdout" and (truth := as_boolean(given)) is not None:
            return truth
        if name not in QUIET_FIELDS:
            self.tally.note_unreadable(
                f"`{name}` in docs/messages.md", f"`{name}` is {given!r:.40}"
            )
        return None


def _read(value: msgspec.Raw, kind: Any, wire_format: Format) -> Any:
    try:
        return _decoder(kind, wire_format).decode(value)
    except _UNREADABLE:
        return UNUSABLE


def _salvage_context(raw: msgspec.Raw, wire_format: Format) -> dict[str, Any] | None:
    """Nothing in a context may cost its impression, so each value is read apart."""
    if not raw or (whole := _read(raw, Any, wire_format)) is None:
        return None
    if whole is not UNUSABLE:
        return as_context(whole)
    if (pairs := _read(raw, dict[str, msgspec.Raw], wire_format)) is UNUSABLE:
        return NOT_A_MAP
    return {name: _read(value, Any, wire_format) for name, value in pairs.items()}


def decode_table(value: bytes, wire_format: Format) -> dict[str, Any]:
    """Raises ValueError."""
    try:
        return _decoder(dict[str, Any], wire_format).decode(value)
    except _UNREADABLE as error:
        raise ValueError(f"it is not a {wire_format} map: {error}") from None


def decode_decision(value: bytes, wire_format: Format) -> Decision | None:
    try:
        return _decoder(Decision, wire_format).decode(value)
    except _UNREADABLE:
        return None


def encode_decision(decision: Decision, wire_format: Format, most_bytes: int) -> bytes:
    """Gives up detail until it fits, or none is left: ready segments, effects, and then draws."""
    while len(value := encode(decision, wire_format)) > most_bytes:
        if decision.segments:
            decision = replace(decision, segments=decision.segments[: len(decision.segments) // 2])
        elif decision.effects:
            decision = replace(decision, effects=decision.effects[:-1])
        elif decision.draws or decision.features:
            decision = replace(decision, draws=None, features=[])
        else:
            break
    return value
