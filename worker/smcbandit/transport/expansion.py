"""Bounds what one poll decompresses. Kafka bounds a fetch in compressed bytes only.

The client decompresses each batch whole, and has no setting or hook for it. So its batch class is
replaced by one that, inside `bounded_poll` alone, decompresses as it goes.
"""

import gzip
import io
import threading
from collections.abc import Callable, Iterator
from typing import Any

import lz4.frame
import zstandard
from kafka import TopicPartition
from kafka.codec import snappy_decode
from kafka.record import memory_records
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from kafka.record.util import decode_varint

from smcbandit.wire.records import MAX_RECORD_BYTES, TOO_LARGE, Record

POLL_BYTES = 16_000_000
_CHUNK_BYTES = 256 * 1024
_HEADER = DefaultRecordBatch.HEADER_STRUCT
_ATTRIBUTES, _COUNT = 5, 12  # of its fields
_PADDING = b"padding"

_OPENERS: dict[int, Callable[[io.BytesIO], Any]] = {
    DefaultRecordBatch.CODEC_GZIP: gzip.open,
    DefaultRecordBatch.CODEC_LZ4: lz4.frame.open,
    DefaultRecordBatch.CODEC_ZSTD: lambda raw: zstandard.ZstdDecompressor().stream_reader(
        raw, read_across_frames=True
    ),
    # It has no stream, but cannot expand much over twenty times.
    DefaultRecordBatch.CODEC_SNAPPY: lambda raw: io.BytesIO(snappy_decode(raw.read())),
}


class _Poll(threading.local):
    """The one under way in this thread."""

    max_records = 0
    expanded = 0


_poll = _Poll()


def bounded_poll(
    consumer: Any, timeout_ms: int, max_records: int
) -> dict[TopicPartition, list[Record]]:
    """Like `consumer.poll`, but it ends early once it has decompressed `POLL_BYTES`."""
    memory_records.DefaultRecordBatch = _Batch
    _poll.max_records, _poll.expanded = max_records, 0
    try:
        polled: dict[TopicPartition, list[Record]] = consumer.poll(timeout_ms, max_records)
    finally:
        _poll.max_records = 0
    if _poll.expanded < POLL_BYTES:
        return polled
    real = {part: [r for r in own if r.key is not _PADDING] for part, own in polled.items()}
    return {part: records for part, records in real.items() if records}


class _Batch(DefaultRecordBatch):  # type: ignore[misc]
    __slots__ = ("_raw",)

    def __init__(self, raw: memoryview) -> None:
        super().__init__(raw)
        self._raw = raw

    def __iter__(self) -> Any:
        if _poll.max_records and self.compression_type in _OPENERS:
            return self._records()
        return super().__iter__()

    def _records(self) -> Iterator[Any]:
        stream = _OPENERS[self.compression_type](io.BytesIO(self._raw[_HEADER.size :]))
        data, left = bytearray(), self.records_count
        while left:
            if _fill(data, stream, 4 * _CHUNK_BYTES):
                records = self._take_record(data, stream)
            else:  # the usual batch is read whole
                records = self._parse(data, left)
            left -= len(records)
            yield from records
            # Only `max_records` ends a poll. Padding reaches it, and leaves the position as it is.
            for _ in range(_poll.max_records):
                if _poll.expanded < POLL_BYTES:
                    break
                yield self._empty(records[-1].offset, _PADDING)
            else:
                _poll.expanded = 0  # the client is skipping to an offset, and has kept nothing

    def _take_record(self, data: bytearray, stream: Any) -> list[Any]:
        length, start = decode_varint(data, 0)
        size = start + length
        if size <= MAX_RECORD_BYTES:
            _fill(data, stream, size)
            records = self._parse(data[:size], 1)
        else:
            _, after_time = decode_varint(data, start + 1)
            records = [
                self._empty(self.base_offset + decode_varint(data, after_time)[0], TOO_LARGE)
            ]
            while len(data) < size and (chunk := stream.read(_CHUNK_BYTES)):
                size -= len(data)
                data[:] = chunk
        del data[:size]
        return records

    def _parse(self, data: bytearray, count: int) -> list[Any]:
        """As a batch that was never compressed."""
        _poll.expanded += len(data)
        header = list(_HEADER.unpack_from(self._raw))
        header[_ATTRIBUTES], header[_COUNT] = self.attributes & ~self.CODEC_MASK, count
        return list(DefaultRecordBatch(_HEADER.pack(*header) + data))

    def _empty(self, offset: int, key: bytes) -> Any:
        return DefaultRecord(0, offset, self.max_timestamp, self.timestamp_type, key, b"", [])


def _fill(data: bytearray, stream: Any, size: int) -> bool:
    """Returns whether the stream had enough."""
    while len(data) < size and (chunk := stream.read(_CHUNK_BYTES)):
        data += chunk
    return len(data) >= size
