"""Outcomes that have come before their trials, in columns.

Under global ids most are copies, whose trials are on other partitions, so there can be millions.
A block is replaced and never changed, so a checkpoint writes only those that are new.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from smcbandit.arrays import Bools, Floats, Ints, Keys, Objects
from smcbandit.checkpoint import format3
from smcbandit.checkpoint.writing import Piece
from smcbandit.stream.ingest.events import Event, EventBatch
from smcbandit.stream.join.id_table import IdTable, Rows
from smcbandit.stream.memory import COPY_BYTES

BLOCK_ROWS = 4096
_NAMELESS = "", "", None


@dataclass(eq=False, frozen=True)
class WaitingBlock:
    keys: Keys
    times: Ints
    offsets: Ints
    values: Floats  # NaN for none
    is_copy: Bools
    names: Objects  # the ids of its campaign, impression and conversion; a copy keeps only the last

    @classmethod
    def of(cls, outcomes: EventBatch, is_copy: Bools) -> Self:
        names = np.empty(len(outcomes), object)
        named = np.flatnonzero(~is_copy | outcomes.conversion_ids.astype(bool))
        for row, own in zip(named.tolist(), outcomes[named], strict=True):
            names[row] = own.campaign_id, own.impression_id * (not is_copy[row]), own.conversion_id
        values = outcomes.values.astype(float)
        return cls(outcomes.keys, outcomes.ts_ms, outcomes.offsets, values, is_copy, names)

    @classmethod
    def restore(cls, stored: format3.WaitingBlock) -> Self:
        names = np.empty(len(stored.keys), object)
        for row, own in stored.names.items():
            names[row] = own
        return cls(stored.keys, stored.times, stored.offsets, stored.values, stored.is_copy, names)

    def stored(self, outcome: str, number: int) -> format3.Part:
        names = {row: self.names[row] for row in np.flatnonzero(self.names).tolist()}
        columns = self.keys, self.times, self.offsets, self.values, self.is_copy
        return format3.Part(waiting=[format3.WaitingBlock(outcome, number, *columns, names)])

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Bools | slice) -> "WaitingBlock":
        return WaitingBlock(*(column[rows].copy() for column in self._columns()))

    def __add__(self, other: "WaitingBlock") -> "WaitingBlock":
        pairs = zip(self._columns(), other._columns(), strict=True)
        return WaitingBlock(*map(np.concatenate, pairs))

    @cached_property
    def oldest_ms(self) -> int:
        return int(self.times.min())

    def events(self) -> Iterator[Event]:
        rows = zip(*(column.tolist() for column in self._columns()), strict=True)
        for key, ts_ms, offset, value, _, names in rows:
            campaign_id, own_id, conversion_id = names or _NAMELESS
            more = None if value != value else value, conversion_id
            yield Event(key, ts_ms, offset, campaign_id, own_id, "", None, None, *more)

    def _columns(self) -> tuple[Any, ...]:
        return self.keys, self.times, self.offsets, self.values, self.is_copy, self.names


class WaitingOutcomes:
    def __init__(self, outcome: str, stored: Iterable[format3.WaitingBlock]) -> None:
        self._outcome = outcome
        blocks = {own.number: WaitingBlock.restore(own) for own in stored if own.outcome == outcome}
        self._blocks = dict(sorted(blocks.items()))  # in order of arrival
        self._size = sum(map(len, blocks.values()))
        self.num_copies = sum(int(block.is_copy.sum()) for block in blocks.values())
        self._reindex()

    def __len__(self) -> int:
        return self._size

    def pieces(self) -> Iterator[Piece]:
        for number, block in self._blocks.items():
            yield Piece(
                block, COPY_BYTES * len(block), partial(block.stored, self._outcome, number)
            )

    def may_hold(self, keys: Keys) -> Bools:
        """It can also be true of one that has lately expired."""
        return self._index.find(keys) >= 0

    def count_by_campaign(self) -> Counter[str]:
        """Of those that are not copies."""
        named = (block.names[~block.is_copy] for block in self._blocks.values())
        return Counter(campaign_id for own in named for campaign_id, _, _ in own)

    def add(self, new: WaitingBlock) -> None:
        self._size += len(new)
        self.num_copies += int(new.is_copy.sum())
        while new:
            number = next(reversed(self._blocks), 0)
            last = self._blocks.get(number) or new[:0]
            if len(last) >= BLOCK_ROWS:
                number, last = number + 1, new[:0]
            some, new = new[: BLOCK_ROWS - len(last)], new[BLOCK_ROWS - len(last) :]
            self._blocks[number] = last + some
            self._note(np.setdiff1d(some.keys, last.keys), number)
        if self._indexed > 2 * len(self) + BLOCK_ROWS:
            self._reindex()

    def take(self, keys: Keys) -> EventBatch:
        """Those that wait for these trials, in order of arrival."""
        hits, numbers = keys[self.may_hold(keys)] if self else keys[:0], set[int]()
        while len(hits) and len(rows := (rows := self._index.find(hits))[rows >= 0]):
            numbers.update(self._index.rows_at(rows).values.tolist())
            self._index.forget(rows)
        found = sorted(numbers & self._blocks.keys())
        taken = [self._remove(n, np.isin(self._blocks[n].keys, hits)) for n in found]
        return EventBatch.of([event for block in taken for event in block.events()])

    def expire(self, before_ms: int) -> Iterator[Event]:
        """Yields those that are not copies."""
        for number, block in list(self._blocks.items()):
            if block.oldest_ms < before_ms:
                gone = self._remove(number, block.times < before_ms)
                yield from gone[~gone.is_copy].events()

    def evict_copies(self, count: int) -> None:
        """Those that came first, since their trials are the least likely to come now."""
        for number, block in list(self._blocks.items()):
            if count > 0 and block.is_copy.any():
                count -= len(
                    self._remove(number, block.is_copy & (block.is_copy.cumsum() <= count))
                )

    def _remove(self, number: int, rows: Bools) -> WaitingBlock:
        block = self._blocks[number]
        if rows.all():
            del self._blocks[number]
        elif rows.any():
            self._blocks[number] = block[~rows]
        self._size -= len(gone := block[rows])
        self.num_copies -= int(gone.is_copy.sum())
        return gone

    def _reindex(self) -> None:
        """The index has a row for each key and block. Those of expired outcomes stay until now."""
        self._index, self._indexed = IdTable(), 0
        for number, block in self._blocks.items():
            self._note(np.unique(block.keys), number)

    def _note(self, keys: Keys, number: int) -> None:
        self._indexed += len(keys)
        live = np.ones(len(keys), np.int64)
        self._index.add(Rows(keys, live, np.full(len(keys), number, np.int32)))
