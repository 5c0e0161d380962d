"""Turns one input's records into events, and refuses what can be judged from the record alone."""

from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter
from typing import Any

from xxhash import xxh3_64_intdigest

from smcbandit.stream.config import TaskConfig
from smcbandit.stream.ingest.events import EventBatch, Label, Served, key_seed
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.wire.events import MAX_TS_MS, MIN_TS_MS
from smcbandit.wire.inputs import Input, no_campaign_id
from smcbandit.wire.mapping.times import TwoTimes
from smcbandit.wire.records import MAX_RECORD_BYTES, TOO_LARGE, Record
from smcbandit.wire.rejections import Reason, Refusal

_MOST_LABELS = 30_000
_FEWEST_TO_DOUBT = 1000  # events in a row, none of which fits a setting


class EventReader:
    def __init__(self, source: Input, config: TaskConfig, rejections: Rejections) -> None:
        self.misplaced = 0  # the events so far that belong to another partition
        self.keeps_served = False  # it costs time, and a worker needs it only for a shadow run
        self.tally = config.decoders[source].tally
        self._remarked: set[str] = set()
        self._source, self._config, self._rejections = source, config, rejections
        self._is_home = lru_cache(config.limits.campaigns)(config.is_home)
        self._labels: list[Label] = []
        self._known: dict[object, tuple[int, int]] = {}  # names as sent: code, and the keys' seed
        names = Label._fields
        self._names_of = attrgetter(*names if source is Input.IMPRESSIONS else names[:1])

    def read(self, records: Iterable[Record], latest_ms: int | None) -> EventBatch:
        """An event with no timestamp, in a record with none, takes that of the event before it, or
        else `latest_ms`.

        This is the hottest loop. A usual event costs no Python call but its record's decoding, and
        most of its objects are freed while they are still in the processor's cache.
        """
        if len(self._labels) >= _MOST_LABELS:
            self._labels, self._known = [], {}
        decode = self._config.decoders[self._source].decode
        are_shown = self._source is Input.IMPRESSIONS
        known, names_of = self._known.get, self._names_of
        longest, skew_ms = self._config.limits.id_length, int(self._config.join.clock_skew)
        keys, offsets, codes, ids, contexts, outcomes = [], [], [], [], [], []
        times: list[int] = []
        served: list[Served | None] | None = [] if are_shown and self.keeps_served else None
        for record in records:
            offset, record_ms = record.offset, record.timestamp
            furthest_ms = record_ms + skew_ms
            message: Any
            for message in decode(record.value):
                if message.__class__ is Refusal:
                    self._refuse(message, record)
                    continue
                label, own_id = known(names_of(message)), f"{message.impression_id}"
                ts_ms = record_ms if message.ts_ms is None else message.ts_ms
                if not (
                    label
                    and len(own_id) <= longest
                    and (are_shown or len(_conversion_id(message) or "") <= longest)
                    and ts_ms.__class__ is not TwoTimes
                    and MIN_TS_MS <= ts_ms <= furthest_ms <= MAX_TS_MS
                ):
                    checked = self._check(message, record, times[-1] if times else latest_ms)
                    if isinstance(checked, Refusal):
                        self._refuse(checked, record)
                        continue
                    label, ts_ms = checked
                keys.append(xxh3_64_intdigest(own_id.encode(), label[1]))
                times.append(ts_ms)
                offsets.append(offset)
                codes.append(label[0])
                ids.append(own_id)
                if are_shown:
                    contexts.append(message.context)
                    if served is not None:
                        served.append(_served(message))
                else:
                    outcomes.append(message)
        more = contexts, [each.value for each in outcomes], list(map(_conversion_id, outcomes))
        return EventBatch.of_lists(
            self._labels, keys, times, offsets, codes, ids, *more, served or []
        )

    def take_remarks(self) -> list[str]:
        """On settings that do not fit the events: each once."""
        new = self.tally.remarks(_FEWEST_TO_DOUBT, but=self._remarked)
        self._remarked.update(new)
        return list(new.values())

    def _refuse(self, refusal: Refusal, record: Record) -> None:
        if record.key is TOO_LARGE:
            refusal = Refusal(Reason.RECORD_TOO_LARGE, f"it expands past {MAX_RECORD_BYTES} bytes")
        self._rejections.add(*refusal, self._source, record.offset, record.value)

    def _check(
        self, message: Any, record: Record, latest_ms: int | None
    ) -> tuple[tuple[int, int], int] | Refusal:
        campaign_id = "" if message.campaign_id is None else str(message.campaign_id)
        arm_id, is_global = str(getattr(message, "arm_id", "")), self._config.join.has_global_ids
        if not (campaign_id or is_global):
            return no_campaign_id(self._source)
        ids = campaign_id, str(message.impression_id), arm_id, _conversion_id(message) or ""
        longest = max(map(len, ids))
        if longest > self._config.limits.id_length:
            return Refusal(Reason.ID_TOO_LONG, f"{longest} characters; see limits.id_length")
        ts_ms = self._timestamp(message.ts_ms, record.timestamp, latest_ms)
        if isinstance(ts_ms, Refusal):
            return ts_ms
        if campaign_id and not self._is_home(campaign_id):
            self.misplaced += 1
            detail = f"campaign {campaign_id!r} belongs to another partition, by murmur2 of its id"
            return Refusal(Reason.WRONG_PARTITION, detail)
        if (names := self._names_of(message)) not in self._known:
            self._known[names] = len(self._labels), key_seed(campaign_id, is_global)
            self._labels.append(Label(campaign_id, arm_id, getattr(message, "holdout", None)))
        return self._known[names], ts_ms

    def _timestamp(
        self, own: float | TwoTimes | None, record_ms: int, latest_ms: int | None
    ) -> int | Refusal:
        if isinstance(own, TwoTimes):
            own = own.pick(record_ms, latest_ms)
        ts_ms = own if own is not None else record_ms if record_ms >= 0 else latest_ms
        if ts_ms is None:
            return Refusal(Reason.BAD_TIMESTAMP, "neither the event nor its record has a timestamp")
        if not MIN_TS_MS <= ts_ms <= MAX_TS_MS:
            return Refusal(Reason.BAD_TIMESTAMP, f"{ts_ms} is not in milliseconds since 1970")
        if record_ms >= MIN_TS_MS and ts_ms > record_ms + self._config.join.clock_skew:
            detail = f"ts_ms {ts_ms} is over join.clock_skew ahead of its record's, {record_ms}"
            return Refusal(Reason.FUTURE_TIMESTAMP, detail)
        return int(ts_ms)


def _served(message: Any) -> Served | None:
    propensity, eligible, user_id = message.propensity, message.eligible, message.user_id
    if propensity is None and not eligible and not user_id:
        return None
    visitor = xxh3_64_intdigest(f"{user_id}".encode()) if user_id else None
    return Served(propensity, list(map(str, eligible)) if eligible else None, visitor)


def _conversion_id(message: Any) -> str | None:
    given = getattr(message, "conversion_id", None)
    return None if given is None else str(given)
