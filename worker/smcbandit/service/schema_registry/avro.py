"""Reads Avro by its writer's schema."""

import io
import json
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import fastavro
from fastavro.read import LOGICAL_READERS

from smcbandit.service.schema_registry.cache import Parse


def avro_parser(text: str, imports: Mapping[str, str]) -> Parse:
    named: dict[str, Any] = {}
    for each in imports.values():
        fastavro.parse_schema(json.loads(each), named)
    schema = fastavro.parse_schema(json.loads(text), named)
    return lambda payload: fastavro.schemaless_reader(io.BytesIO(payload), schema)


def _forgiving(read: Callable[..., Any]) -> Callable[..., Any]:
    """A date such as "never", which Python cannot hold, must not cost its record."""

    def read_or_keep(stored: Any, *schemas: Any) -> Any:
        try:
            return read(stored, *schemas)
        except (ValueError, ArithmeticError, OSError):
            return stored

    return read_or_keep


def _of_nanos(nanos: int, *_: Any) -> datetime:
    return datetime.fromtimestamp(nanos / 1e9, UTC)


_NEWER_TYPES: dict[str, Callable[..., Any]] = {
    "long-timestamp-nanos": _of_nanos,
    "long-local-timestamp-nanos": lambda nanos, *_: _of_nanos(nanos).replace(tzinfo=None),
    "fixed-uuid": lambda data, *_: UUID(bytes=data),
}
LOGICAL_READERS.update({k: _forgiving(own) for k, own in (_NEWER_TYPES | LOGICAL_READERS).items()})
