"""Keeps counts exact across a change of `join.ids`, which changes how ids are hashed into keys.

A key cannot be turned back into its id. So while any is held from before the change, an event
whose own key is unknown tries its former one, and goes by that if it is known.
"""

from collections.abc import Callable
from itertools import repeat

import numpy as np
from xxhash import xxh3_64_intdigest

from smcbandit.arrays import Bools, Keys
from smcbandit.checkpoint import format3
from smcbandit.stream.config import JoinSettings
from smcbandit.stream.ingest.events import EventBatch, key_seed
from smcbandit.wire.inputs import Input


class IdScope:
    def __init__(self, snapshot: format3.Snapshot, settings: JoinSettings) -> None:
        self._settings = settings
        self._former_until_ms = snapshot.id_scope.former_until_ms  # the latest time with such a key
        if snapshot.id_scope.is_global != settings.has_global_ids:
            times = (block.times for own in (snapshot.ids, snapshot.waiting) for block in own)
            self._former_until_ms = max((int(own.max(initial=0)) for own in times), default=0)
        self._campaign_seeds = _campaign_seeds(snapshot) if self._former_until_ms else []

    def stored(self) -> format3.IdScope:
        return format3.IdScope(self._settings.has_global_ids, self._former_until_ms)

    def adopt_former_keys(
        self, source: Input, events: EventBatch, horizon_ms: int, knows: Callable[[Keys], Bools]
    ) -> None:
        """Changes `events.keys`."""
        oldest_ms = self._settings.horizon_of(source, horizon_ms) - 2 * self._settings.early_click
        if self._former_until_ms < max(oldest_ms, 1):
            return
        rows = np.flatnonzero(~knows(events.keys))
        was_global = not self._settings.has_global_ids
        seeds = {
            code: key_seed(campaign_id, was_global)
            for code in np.unique(events.codes[rows]).tolist()
            if (campaign_id := events.labels[code].campaign_id)
        }
        is_named = ~events.is_anonymous()[rows]
        named, ids = rows[is_named], events.impression_ids
        own_seeds = map(seeds.__getitem__, events.codes[named].tolist())
        former = np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids[named]), own_seeds), "u8")
        is_known = knows(former)
        adopted = dict(zip(named[is_known].tolist(), former[is_known], strict=True))
        for row in rows[~is_named].tolist():
            hashes = map(xxh3_64_intdigest, repeat(ids[row].encode()), self._campaign_seeds)
            former = np.fromiter(hashes, "u8")
            adopted |= zip(repeat(row), former[knows(former)])
        for row, key in adopted.items():
            events.keys[row] = key
            if not source.trails:
                self._former_until_ms = max(self._former_until_ms, int(events.ts_ms[row]))


def _campaign_seeds(snapshot: format3.Snapshot) -> list[int]:
    """Of every campaign that holds a key."""
    held = {cell[0] for own in snapshot.cells.values() for cell in own.by_number.values()}
    awaited = {names[0] for block in snapshot.waiting for names in block.names.values()}
    return [key_seed(each, has_global_ids=False) for each in held | awaited]
