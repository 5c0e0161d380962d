"""Matches outcomes to their trials by id and time, in whichever order they come."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import Literal

import numpy as np
from xxhash import xxh3_64_intdigest

from smcbandit.arrays import Bools, Int32s, Ints, Keys
from smcbandit.checkpoint import format3
from smcbandit.checkpoint.writing import PART_BYTES, Piece
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.ingest.events import Event, EventBatch
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.stream.join.id_table import Block, IdTable, Rows
from smcbandit.stream.join.matches import MOST_ORDINAL, Matches
from smcbandit.stream.join.waiting import WaitingBlock, WaitingOutcomes
from smcbandit.stream.memory import COPY_BYTES, ID_BYTES, OUT_OF_MEMORY, WAITING_BYTES, Footprint
from smcbandit.stream.values import JoinStats
from smcbandit.wire.inputs import INPUT_KINDS, OUTCOME_KINDS, Input
from smcbandit.wire.rejections import Reason

_TableName = Literal["trials", "matched"]
_MARKS = np.arange(1, MOST_ORDINAL + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)


class WindowJoin:
    def __init__(
        self,
        source: Input,
        snapshot: format3.Snapshot,
        config: TaskConfig,
        footprint: Footprint,
        rejections: Rejections,
    ) -> None:
        """`source` is the outcomes' input."""
        self.source, self._kind, self._settings = source, OUTCOME_KINDS[source], config.join
        self._limit_names = f"pending_{self._kind.trial}", f"unmatched_{source}"
        self._most_pending, self._most_waiting = attrgetter(*self._limit_names)(config.limits)
        self._footprint, self._rejections = footprint, rejections
        self._trials = self._restore_table("trials", snapshot)  # the value is the cell
        self._matched = self._restore_table("matched", snapshot)  # by the trials' times and cells
        self._waiting = WaitingOutcomes(source, snapshot.waiting)
        self._config = config
        self._copies: Counter[str] = Counter()  # since the task began, by what became of them
        self.num_pending = self._trials.count_live()  # overstated between calls to `recount`

    @property
    def horizon_ms(self) -> int:
        return self._trials.horizon_ms

    @property
    def room(self) -> int:
        """For more trials."""
        return int(self._most_pending - self.num_pending)

    @property
    def is_under_half_full(self) -> bool:
        return self.num_pending < self.room and 2 * self._num_own_waiting < self._most_waiting

    @property
    def num_waiting(self) -> int:
        return len(self._waiting)

    @property
    def shared_bytes(self) -> int:
        """Of no one campaign: copies, and what the table of ids still holds of an earlier peak."""
        spare = max(self._trials.num_bytes - ID_BYTES * self.num_pending, 0)
        return spare + COPY_BYTES * self._waiting.num_copies

    def stats(self) -> JoinStats:
        return JoinStats(self.num_pending, self.num_waiting, **self._copies)

    def awaits(self, keys: Keys) -> Bools:
        return self._waiting.may_hold(keys)

    def knows(self, keys: Keys) -> Bools:
        return self._trials.find(keys) >= 0

    def matched_trials(self) -> Rows:
        return self._matched.live_rows()

    def cells_of(self, keys: Keys) -> list[int]:
        """Or -1, for a trial that it does not know."""
        rows = self._trials.find(keys).tolist()
        return [int(self._trials.values[row]) if row >= 0 else -1 for row in rows]

    def deduplicate(self, trials: EventBatch) -> tuple[EventBatch, EventBatch]:
        """Those whose ids are new, as far as there is room to remember them; and the repeats."""
        reject = partial(self._rejections.add_events, self._kind.trial)
        is_new = ~self.knows(trials.keys) & _is_first(trials.keys)
        new, repeats = trials[is_new], trials[~is_new]
        reject(repeats, INPUT_KINDS[self._kind.trial].duplicate, "its id came before")
        fits = np.arange(len(new)) < self.room
        reject(new[~fits], Reason.TOO_MANY_PENDING, f"see limits.{self._limit_names[0]}")
        return new[fits], repeats

    def remember(self, trials: Rows) -> EventBatch:
        """Returns the outcomes that were waiting for them, which have yet to be matched."""
        self._trials.add(trials)
        self.num_pending += len(trials.keys)
        early = self._waiting.take(trials.keys)
        for outcome in early[~self._are_copies(early)]:
            self._footprint.add_events(self.source, outcome.campaign_id, -WAITING_BYTES)
        return early

    def note_arrival(self, outcomes: EventBatch) -> None:
        if self._config.reports_copies:
            self._copies["broadcast"] += int(self._are_copies(outcomes).sum())

    def find(self, outcomes: EventBatch) -> tuple[EventBatch, Int32s]:
        """Those that have a trial, and its cell. The others wait for theirs."""
        rows, is_copy = self._trials.find(outcomes.keys), self._are_copies(outcomes)
        if (is_early := rows < 0).any():
            self._wait(outcomes[is_early], is_copy[is_early])
        self._copies["found"] += int(is_copy[~is_early].sum())
        return outcomes[~is_early], self._trials.values[rows[~is_early]]

    def match(self, outcomes: EventBatch) -> Matches:
        """Of those that were found. A trial has one match for each `conversion_id`, and one that
        has none."""
        rows = self._trials.find(outcomes.keys)
        fits = self._screen_delays(outcomes, outcomes.ts_ms - self._trials.times[rows])
        outcomes, rows = outcomes[fits], rows[fits]
        is_new = self._screen_repeats(outcomes, keys := _own_keys(outcomes))
        outcomes, keys, rows = outcomes[is_new], keys[is_new], rows[is_new]

        trials, ordinals = self._trials.rows_at(rows), np.ones(len(rows), np.int64)
        self._matched.add(trials._replace(keys=keys))
        if len(named := np.flatnonzero(keys != trials.keys)):
            ordinals[named] = self._number(self._trials.rows_at(rows[named]))
        return Matches(
            trials.keys, trials.values, trials.times, outcomes.ts_ms, outcomes.values, ordinals
        )

    def expire(self, horizon_ms: int) -> None:
        """Forgets old ids, and the outcomes whose trials would now be late."""
        for table in (self._trials, self._matched):
            table.expire(self._settings.horizon_of(self.source, horizon_ms))
        # A conversion's click may itself be waiting.
        oldest_ms = horizon_ms - self._settings.early_click * (1 + self.source.trails)
        why = f"no such {self._kind.trial.singular} is in the window"
        self._reject(self._waiting.expire(oldest_ms), self._kind.orphan, why)

    def recount(self) -> tuple[Counter[int], Counter[str]]:
        """Returns the ids held for each cell, and the outcomes that wait for each campaign."""
        self._trials.shrink()
        self._matched.shrink()
        trials, matched = self._trials.count_by_value(), self._matched.count_by_value()
        self.num_pending = trials.total()
        return trials + matched, self._waiting.count_by_campaign()

    def pieces(self) -> Iterator[Piece]:
        """Each block of ids, or of waiting outcomes, is stored in a part of its own."""

        def contents(name: _TableName, table: IdTable, block: Block) -> format3.Part:
            return format3.Part(ids=[format3.IdBlock(self.source, name, *table.live_rows(block))])

        tables: dict[_TableName, IdTable] = {
            "trials": self._trials,
            "matched": self._matched,
        }
        for name, table in tables.items():
            for block in table.live_blocks():
                yield Piece((block, block.stop), PART_BYTES, partial(contents, name, table, block))
        yield from self._waiting.pieces()

    @property
    def _num_own_waiting(self) -> int:
        return len(self._waiting) - self._waiting.num_copies

    def _are_copies(self, outcomes: EventBatch) -> Bools:
        is_shared = self._config.gets_copies
        return outcomes.is_anonymous() if is_shared else np.zeros(len(outcomes), bool)

    def _restore_table(self, name: _TableName, snapshot: format3.Snapshot) -> IdTable:
        own = (each for each in snapshot.ids if (each.outcome, each.table) == (self.source, name))
        horizon_ms = self._settings.horizon_of(self.source, snapshot.time.horizon_ms)
        return IdTable(horizon_ms, [Rows(b.keys, b.times, b.cells) for b in own])

    def _screen_delays(self, outcomes: EventBatch, delays_ms: Ints) -> Bools:
        window_ms = self._settings.window_of(self.source)
        fits: Bools = (-self._settings.early_click <= delays_ms) & (delays_ms <= window_ms)
        for outcome, delay_ms in zip(outcomes[~fits], delays_ms[~fits].tolist(), strict=True):
            why = f"it came {delay_ms / 1000:+} s from its {self._kind.trial.singular}"
            self._reject([outcome], self._kind.outside_window, why)
        return fits

    def _screen_repeats(self, outcomes: EventBatch, keys: Keys) -> Bools:
        is_new = (self._matched.find(keys) < 0) & _is_first(keys)
        duplicate = INPUT_KINDS[self.source].duplicate
        self._reject(outcomes[~is_new], duplicate, "another was counted before")
        # Nothing else bounds the number of a trial's ids.
        named = np.flatnonzero(is_new & (keys != outcomes.keys))
        for row, outcome in zip(named.tolist(), outcomes[named], strict=True) if len(named) else ():
            if not self._has_memory(outcome.campaign_id, ID_BYTES):
                is_new[row] = False
                self._reject([outcome], *OUT_OF_MEMORY)
        return is_new

    def _has_memory(self, campaign_id: str, size: int) -> bool:
        if self.source.trails:
            return self._footprint.allows_lasting(self.source, campaign_id, size)
        return self._footprint.allows(campaign_id, size)

    def _number(self, trials: Rows) -> Ints:
        """Each match's place among those of its trial. A row of its own marks each place taken."""
        marks = trials.keys[:, None] + _MARKS
        taken = (self._matched.find(marks.ravel()) >= 0).reshape(marks.shape).sum(axis=1)
        here: Counter[int] = Counter()
        for row, key in enumerate(trials.keys.tolist()):
            taken[row] += here[key]
            here[key] += 1
        rows = np.flatnonzero(taken < MOST_ORDINAL)
        self._matched.add(Rows(marks[rows, taken[rows]], trials.times[rows], trials.values[rows]))
        ordinals: Ints = 1 + taken.clip(max=MOST_ORDINAL)
        return ordinals

    def _wait(self, outcomes: EventBatch, is_copy: Bools) -> None:
        fits, room = is_copy.copy(), self._most_waiting - self._num_own_waiting
        for row, outcome in zip(np.flatnonzero(~is_copy).tolist(), outcomes[~is_copy], strict=True):
            if room <= 0:
                why = f"see limits.{self._limit_names[1]}"
                self._reject([outcome], self._kind.too_many_unmatched, why)
            elif not self._has_memory(outcome.campaign_id, WAITING_BYTES):
                self._reject([outcome], *OUT_OF_MEMORY)
            else:
                self._footprint.add_events(self.source, outcome.campaign_id, WAITING_BYTES)
                fits[row], room = True, room - 1
        held, config = self._waiting.num_copies, self._config
        most = min(self._most_waiting, config.budget.room_for_copies(held, config.num_partitions))
        self._waiting.add(WaitingBlock.of(outcomes[fits], is_copy[fits]))
        if (excess := self._waiting.num_copies - most) > 0:
            self._waiting.evict_copies(excess)
            self._copies["evicted"] += excess

    def _reject(self, outcomes: Iterable[Event], reason: Reason, why: str) -> None:
        self._rejections.add_events(self.source, outcomes, reason, why)


def _own_keys(outcomes: EventBatch) -> Keys:
    """What tells an outcome from the others of its trial."""
    keys = outcomes.keys.copy()
    for row in np.flatnonzero(outcomes.conversion_ids).tolist():
        keys[row] = xxh3_64_intdigest(outcomes.conversion_ids[row].encode(), int(keys[row]))
    return keys


def _is_first(keys: Keys) -> Bools:
    ordered, is_first = np.sort(keys), np.ones(len(keys), bool)
    if (ordered[1:] == ordered[:-1]).any():  # seldom, and finding out where is slower
        is_first[:] = False
        is_first[np.unique(keys, return_index=True)[1]] = True
    return is_first
