"""The schemas that have been met, each fetched once, on a thread so that no loop waits for it."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from itertools import filterfalse
from typing import Any, NamedTuple

from smcbandit.service.schema_registry.access import RegistryAccess
from smcbandit.wire.codec import FRAME_BYTES, SchemaUnavailableError, schema_id_of
from smcbandit.wire.records import Record

Parse = Callable[[bytes], Any]
Fetch = Callable[[int], Parse | None]  # None if there is no such id; raises SchemaUnavailableError

_RETRY_SECONDS = 1.0
_LAG_SECONDS = 3.0  # for which a registry's replica may not know of a new id
_MOST_UNKNOWN = 100_000
_LEAST_JUNK_ID = 2**24  # registries count up from 1 or 100,001, and random bytes are mostly above


class _Unknown(NamedTuple):
    since: float
    asked: float


class SchemaCache:
    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._parsers: dict[int, Parse] = {}
        self._unknown: dict[int, _Unknown] = {}
        self._failures: dict[int, str] = {}
        self._wanted: dict[int, None] = {}  # a queue, so that no partition keeps another waiting
        self._asking: threading.Thread | None = None

    def parse(self, value: bytes) -> Any:
        """It waits for the registry, and may raise SchemaUnavailableError, unless `count_readable`
        has passed the record."""
        if (schema_id := schema_id_of(value)) is None:
            raise ValueError("it does not start with a Schema Registry's zero byte and schema id")
        if schema_id not in self._parsers and schema_id not in self._unknown:
            self._ask(schema_id)
        if parse := self._parsers.get(schema_id):
            return parse(value[FRAME_BYTES:])
        raise ValueError(f"the registry has no schema {schema_id}; check schema_registry.url")

    def count_readable(self, records: Sequence[Record]) -> int:
        """How many, from the first, can be judged now. It asks for the schemas of the rest."""
        frames = [(record.value or b"")[:FRAME_BYTES] for record in records]
        ids = ((frame, schema_id_of(frame)) for frame in dict.fromkeys(frames))
        pending = {
            frame: own for frame, own in ids if own is not None and not self._is_settled(own)
        }
        self._wanted |= dict.fromkeys(pending.values())
        if pending and not (self._asking and self._asking.is_alive()):
            wanted, self._wanted = list(self._wanted), {}
            self._asking = threading.Thread(target=self._ask_all, args=[wanted], daemon=True)
            self._asking.start()
        return frames.index(next(iter(pending))) if pending else len(records)

    def problem_with(self, record: Record) -> str | None:
        return self._failures.get(schema_id_of(record.value or b"") or 0)

    def _is_settled(self, schema_id: int) -> bool:
        """That there is no such id holds only for a while, since the next schema may get it."""
        if not (unknown := self._unknown.get(schema_id)) or schema_id in self._parsers:
            return schema_id in self._parsers
        is_sure = unknown.asked - unknown.since >= _LAG_SECONDS
        is_fresh = time.monotonic() - unknown.asked < _LAG_SECONDS
        return schema_id >= _LEAST_JUNK_ID or (is_sure and is_fresh)

    def _ask_all(self, schema_ids: list[int]) -> None:
        for schema_id in filterfalse(self._is_settled, schema_ids):
            try:
                self._ask(schema_id)
                self._failures.pop(schema_id, None)
            except SchemaUnavailableError as error:
                self._failures[schema_id] = str(error)
        if not all(map(self._is_settled, schema_ids)):
            time.sleep(_RETRY_SECONDS)

    def _ask(self, schema_id: int) -> None:
        if parse := self._fetch(schema_id):
            self._parsers[schema_id] = parse
            return
        now = time.monotonic()
        last = self._unknown.pop(schema_id, _Unknown(now, now))
        self._unknown[schema_id] = last._replace(asked=now)
        if len(self._unknown) > _MOST_UNKNOWN:
            del self._unknown[next(iter(self._unknown))]


@cache
def schemas_at(access: RegistryAccess) -> SchemaCache:
    """One for the process, so that all its readers agree on what is known."""
    if not access.url:
        raise ValueError('the format "schema_registry" needs schema_registry.url')
    try:
        from smcbandit.service.schema_registry.fetching import Fetcher
    except ImportError as error:
        cure = 'in a clone, run `pip install ".[schema-registry]"`'
        raise ValueError(f"the format schema_registry needs {error.name}: {cure}") from None
    return SchemaCache(Fetcher(access).parser_of)
