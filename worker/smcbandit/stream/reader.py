"""Turns one input's records into events, and refuses what can be judged from the record alone."""

from collections.abc import Iterator
from functools import lru_cache

from xxhash import xxh3_64_intdigest

from smcbandit.stream.config import TaskConfig
from smcbandit.stream.event import Event
from smcbandit.stream.rejects import Rejects
from smcbandit.wire.events import MAX_TS_MS, MIN_TS_MS, Click, Impression
from smcbandit.wire.records import Input, Record
from smcbandit.wire.rejections import Reason, Refusal


def campaign_hash(campaign_id: str) -> int:
    return xxh3_64_intdigest(campaign_id.encode())


class Reader:
    def __init__(self, source: Input, config: TaskConfig, rejects: Rejects) -> None:
        self._source = source
        self._config = config
        self._rejects = rejects
        self._decoder = config.decoders[source]
        self._hash_if_home = lru_cache(config.limits.campaigns)(
            lambda campaign_id: campaign_hash(campaign_id) if config.is_home(campaign_id) else None
        )

    def read(self, record: Record, latest_ms: int | None) -> Iterator[Event]:
        """`latest_ms` stands in when neither the event nor its record has a timestamp."""
        for message in self._decoder.decode(record.value):
            event = (
                message if isinstance(message, Refusal) else self._check(message, record, latest_ms)
            )
            if isinstance(event, Refusal):
                self._rejects.add(*event, self._source, record.offset, record.value)
            else:
                yield event

    def _check(
        self, message: Impression | Click, record: Record, latest_ms: int | None
    ) -> Event | Refusal:
        campaign_id, impression_id = str(message.campaign_id), str(message.impression_id)
        arm_id, context, holdout = "", None, None
        if isinstance(message, Impression):
            arm_id, context, holdout = str(message.arm_id), message.context, message.holdout
        longest = max(len(campaign_id), len(impression_id), len(arm_id))
        if longest > self._config.limits.id_length:
            return Refusal(Reason.ID_TOO_LONG, f"{longest} characters; see limits.id_length")
        ts_ms = self._timestamp(message.ts_ms, record.timestamp, latest_ms)
        if isinstance(ts_ms, Refusal):
            return ts_ms
        seed = self._hash_if_home(campaign_id)
        if seed is None:
            detail = f"campaign {campaign_id!r} belongs to another partition, by murmur2 of its id"
            return Refusal(Reason.WRONG_PARTITION, detail)
        key = xxh3_64_intdigest(impression_id.encode(), seed)
        return Event(
            key, ts_ms, record.offset, campaign_id, impression_id, arm_id, context, holdout
        )

    def _timestamp(self, own: float | None, record_ms: int, latest_ms: int | None) -> int | Refusal:
        ts_ms = own if own is not None else record_ms if record_ms >= 0 else latest_ms
        if ts_ms is None:
            return Refusal(Reason.BAD_TIMESTAMP, "neither the event nor its record has a timestamp")
        if not MIN_TS_MS <= ts_ms <= MAX_TS_MS:
            return Refusal(Reason.BAD_TIMESTAMP, f"{ts_ms} is not in milliseconds since 1970")
        if record_ms >= MIN_TS_MS and ts_ms > record_ms + self._config.join.clock_skew:
            detail = f"ts_ms {ts_ms} is over join.clock_skew ahead of its record's, {record_ms}"
            return Refusal(Reason.FUTURE_TIMESTAMP, detail)
        return int(ts_ms)
