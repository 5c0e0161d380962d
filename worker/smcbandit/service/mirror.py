"""One partition of the state topic: its owners' claims, and their checkpoints in chunks.

Keys are `GROUP/claim`, `GROUP/yield`, and `GROUP/EPOCH-NUMBER/PART`, where a part is a chunk's
index or `manifest`. Each checkpoint has keys of its own, so no writer can spoil another's.
"""

from collections.abc import Iterator
from typing import TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from smcbandit.service.log import Outputs
from smcbandit.wire.records import Record

CHUNK_BYTES = 512 * 1024
KEPT = 2
_RECORDS_AT_ONCE = 32

T = TypeVar("T")


class Claim(Struct):
    base: int  # the epoch is this plus the record's offset


class Manifest(Struct):
    epoch: int
    chunks: int
    origin: dict[str, str]
    # What is still to be deleted, so that the next owner need not read the whole partition.
    others: dict[str, int]  # checkpoint: chunks
    seen_through: int  # `others` covers the records before this offset


class Mirror:
    def __init__(self, outputs: Outputs, topic: str, partition: int, group: str) -> None:
        self.epoch = 0
        self.rival_epoch = 0  # the highest of any other claim seen
        self.has_met_manifest = False
        self.manifests: list[Manifest] = []  # those that `checkpoints` has met, whole or not
        self._outputs, self._topic, self._partition = outputs, topic, partition
        self._prefix = quote(group, safe="") + "/"
        self._stored: dict[str, int] = {}  # checkpoint: chunks, for all that may be on the topic
        self._whole: list[str] = []  # this owner's last few
        self._number = 0
        self._seen_through = 0
        self._own_offsets: set[int] = set()  # those past `_seen_through`

    def checkpoints(self) -> Iterator[tuple[str, bytes]]:
        """Each one that has all its chunks, newest first, read back only as far as it needs."""
        start, self._seen_through = self._outputs.bounds(self._topic, [self._partition])[0]
        self.manifests = []
        wanted: dict[str, tuple[Manifest, dict[int, bytes]]] = {}
        deleted: set[str] = set()
        for offset, name, part, value in self._backwards(start, self._seen_through):
            if value is None:
                deleted.add(name)
            elif part == "manifest" and name not in deleted:
                if manifest := _decode(value, Manifest):
                    self.manifests.append(manifest)
                    wanted[name] = manifest, {}
            elif name in wanted and part.isdecimal():
                manifest, chunks = wanted[name]
                chunks[int(part)] = value
                if chunks.keys() >= set(range(manifest.chunks)):
                    del wanted[name]
                    self._read_forward(manifest.seen_through, offset)
                    yield name, b"".join(chunks[index] for index in range(manifest.chunks))

    def newest_manifest(self) -> Manifest | None:
        start, end = self._outputs.bounds(self._topic, [self._partition])[0]
        values = (value for _, _, part, value in self._backwards(start, end) if part == "manifest")
        return next(filter(None, (_decode(value, Manifest) for value in values if value)), None)

    def has_grown(self) -> bool:
        return self._end() > self._seen_through

    def claim(self, above: int = 0) -> int:
        """Returns the highest epoch that anyone had claimed before."""
        self.watch(self._end())
        base = 1 + max(above, self.epoch, self.rival_epoch)
        self.epoch = base + self._append([("claim", msgspec.json.encode(Claim(base)))])[0]
        self._whole, last_epoch = [], base - 1
        self.watch(self.epoch - base)  # a claim may have slipped in just before this one
        return max(last_epoch, self.rival_epoch)

    def give_way(self) -> None:
        """Tells the true owner that decisions of this epoch may lie over its own."""
        self._append([("yield", b"")])

    def watch(self, end: int) -> bool:
        """Reads what others have written before the offset `end`. Returns whether there was any."""
        if end < self._seen_through:  # the topic was made anew, and the claim went with it
            self.rival_epoch = max(self.rival_epoch, self.epoch)
            self._seen_through, self._own_offsets = 0, set()
        found, start = False, self._seen_through
        for own in [*sorted(offset for offset in self._own_offsets if offset < end), end]:
            found |= self._read_forward(start, own)
            start = own + 1
        self._seen_through = end
        self._own_offsets = {offset for offset in self._own_offsets if offset >= end}
        return found

    def save(self, data: bytes, origin: dict[str, str]) -> None:
        """Returns once Kafka has it whole. The manifest goes last."""
        self._number += 1
        name, starts = f"{self.epoch}-{self._number}", range(0, len(data), CHUNK_BYTES)
        self._stored[name] = len(starts)
        for first in range(0, len(starts), _RECORDS_AT_ONCE):
            group = enumerate(starts[first : first + _RECORDS_AT_ONCE], first)
            self._append([(f"{name}/{n}", data[at : at + CHUNK_BYTES]) for n, at in group])
        manifest = Manifest(self.epoch, len(starts), origin, self._stored, self._seen_through)
        self._append([(f"{name}/manifest", msgspec.json.encode(manifest))])
        self._whole = [*self._whole, name][-KEPT:]
        self._delete_unneeded()

    def _delete_unneeded(self) -> None:
        """Never a higher epoch's, and never before this epoch has enough of its own."""
        for name, chunks in list(self._stored.items()) if len(self._whole) == KEPT else ():
            if name not in self._whole and int(name.split("-")[0]) <= self.epoch:
                self._append([(f"{name}/{part}", None) for part in ("manifest", *range(chunks))])
                del self._stored[name]

    def _end(self) -> int:
        return self._outputs.bounds(self._topic, [self._partition])[0][1]

    def _append(self, entries: list[tuple[str, bytes | None]]) -> list[int]:
        records = [((self._prefix + key).encode(), value) for key, value in entries]
        offsets = self._outputs.append(self._topic, self._partition, records)
        self._own_offsets.update(offsets)
        return offsets

    def _backwards(self, start: int, end: int) -> Iterator[tuple[int, str, str, bytes | None]]:
        width = _RECORDS_AT_ONCE // 4
        while end > start:
            first = max(end - width, start)
            records = list(self._outputs.read(self._topic, self._partition, first, end))
            for record in reversed(records):
                if key := self._note(record):
                    yield record.offset, *key, record.value
            # Compaction leaves long runs of offsets with no record.
            end, width = first, _RECORDS_AT_ONCE if records else 4 * width

    def _read_forward(self, start: int, end: int) -> bool:
        records = (
            self._outputs.read(self._topic, self._partition, start, end) if start < end else ()
        )
        return sum(self._note(record) is not None for record in records) > 0

    def _note(self, record: Record) -> tuple[str, str] | None:
        """Learns of others' epochs and chunks. Returns the key's name and part, if it is ours."""
        key = (record.key or b"").decode(errors="replace")
        if not key.startswith(self._prefix):
            return None
        name, _, part = key.removeprefix(self._prefix).partition("/")
        if record.value is None:
            return name, part
        if name == "claim" and (claim := _decode(record.value, Claim)):
            self.rival_epoch = max(self.rival_epoch, claim.base + record.offset)
        elif part == "manifest" and (manifest := _decode(record.value, Manifest)):
            self.has_met_manifest = True
            if manifest.epoch != self.epoch:
                self.rival_epoch = max(self.rival_epoch, manifest.epoch)
            self._stored = manifest.others | self._stored | {name: manifest.chunks}
        elif part.isdecimal() and name.split("-")[0].isdecimal():
            self._stored[name] = max(self._stored.get(name, 0), int(part) + 1)
        return name, part


def _decode(value: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(value, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
