"""The shares that one decision gives to some eligible arms in some context: docs/serving.md."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np

from smcbandit.arrays import Floats, Int16s, Ints
from smcbandit.serving.bounds import Wins, bounded, evenly
from smcbandit.serving.draws import unpack, unpack_levels
from smcbandit.serving.features import Context, Encoder, Segment, Value
from smcbandit.wire.decisions import (
    SERVED_STATES,
    UNSERVED_STATUSES,
    Allocation,
    Decision,
    Encoding,
)

_MOST_VISITORS = 1000


class Shares(NamedTuple):
    arms: list[str]
    learned: list[float]
    holdout: list[float]  # as even as the floors and caps allow; empty without a holdout


class _Visitor(NamedTuple):
    """All that a segment has to do with the shares."""

    columns: Ints  # of its row, those that are not 0
    values: Floats
    effects: Floats | None  # what its levels that have no column add to the arms' scores
    ready: Allocation | None


class Rule:
    """Threads may share one: a race only works something out twice."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision
        arms = sorted(decision.arms.items())  # a map's order does not survive in every language
        self._served = {name: arm for name, arm in arms if arm.state in SERVED_STATES}
        self._visitors: dict[Segment | None, _Visitor] = {}

    @cached_property
    def encoder(self) -> Encoder:
        decision = self.decision
        others = [each.name for each in decision.effects]
        return _encoder(msgspec.msgpack.encode((decision.features, decision.timezone, others)))

    def segment(self, context: Context | None, ts_ms: int) -> Segment | None:
        """None when nothing is known of the visitor that the campaign could use."""
        encoder = self.encoder
        if not encoder.names or (context is None and not encoder.times):
            return None
        segment = encoder.known_segment(context or {}, ts_ms)
        # Segments are remembered, and an unknown level can be any text.
        return tuple(filter(self._matters, segment)) if self.decision.effects else segment

    def shares(self, segment: Segment | None, eligible: Sequence[str] | None) -> Shares:
        """No arm means that nothing may be shown."""
        decision, served = self.decision, self._served
        if decision.status in UNSERVED_STATUSES:
            return Shares([], [], [])
        allowed = served if eligible is None else dict.fromkeys(eligible)
        known, unseen = [name for name in served if name in allowed], []
        if len(known) < len(allowed):
            unseen = [name for name in allowed if name not in served and self._is_unseen(name)]
        floors, caps = [served[name].floor for name in known], [served[name].cap for name in known]

        trials: list[float] = []
        if unseen:
            fair = len(unseen) / (len(known) + len(unseen))
            share = max(min(fair, 1 - sum(floors)), 1 - sum(caps), 0.0)
            trials = [share / len(unseen)] * len(unseen)
        rest = 1 - sum(trials)

        visitor = self._visitors.get(segment) or self._meet(segment)
        if visitor.ready is not None and len(known) == len(served) and not unseen:
            learned = [visitor.ready.get(name, 0.0) for name in known]
        else:
            learned = bounded(self._wins(visitor, known), floors, caps, rest) + trials
        holdout = bounded(evenly, floors, caps, rest) + trials if decision.holdout_share else []
        return Shares(known + unseen, learned, holdout)

    def _matters(self, entry: tuple[str, Value]) -> bool:
        name, level = entry
        own = self._effects.get(name)
        return own is None or level in own[0] or level in self.encoder.levels[name]

    def _meet(self, segment: Segment | None) -> _Visitor:
        row, effects = self.encoder.row(segment or ()), self._effects_in(segment or ())
        ready = self.decision.allocation if segment is None else None
        if segment is not None and not effects:
            ready = self._segments.get(row.tobytes())
        if len(self._visitors) >= _MOST_VISITORS:
            self._visitors = {}
        columns = row.nonzero()[0]
        visitor = _Visitor(
            columns, row[columns], sum(effects[1:], effects[0]) if effects else None, ready
        )
        self._visitors[segment] = visitor
        return visitor

    def _is_unseen(self, name: str) -> bool:
        return name not in self.decision.arms or self.decision.arms[name].state == "idle"

    def _effects_in(self, segment: Segment) -> list[Floats]:
        return [
            own[1][position]
            for name, level in segment
            if (own := self._effects.get(name)) and (position := own[0].get(level)) is not None
        ]

    def _wins(self, visitor: _Visitor, known: list[str]) -> Wins:
        if self._draws is None:
            allocation = visitor.ready or self.decision.allocation
            return lambda arms: self._without_draws([known[arm] for arm in arms], allocation)
        positions = self._positions
        scores = visitor.values.dot(self._draws.take(visitor.columns, 0)).reshape(
            -1, len(positions)
        )
        if visitor.effects is not None:
            scores += visitor.effects
        return partial(_wins_in, scores.take([positions[name] for name in known], 1))

    def _without_draws(self, names: list[str], allocation: Allocation) -> list[float]:
        """By what each has above its floor. If that is next to nothing, the best arm has it all."""
        arms = self._served
        won = [max(allocation.get(name, 0.0) - arms[name].floor, 0.0) for name in names]
        if sum(won) < 0.1:
            worths = [arms[name].ctr * arms[name].value for name in names]
            won = [float(worth == max(worths)) for worth in worths]
        return [each / sum(won) for each in won]

    @cached_property
    def _segments(self) -> dict[bytes, Allocation]:
        """By row. Of two with one row, the first has the say."""
        segments = self.decision.segments[::-1]
        rows = [self.encoder.row(self.encoder.known_segment(each.context)) for each in segments]
        return {row.tobytes(): each.allocation for row, each in zip(rows, segments, strict=True)}

    @cached_property
    def _effects(self) -> dict[str, tuple[dict[Value, int], Floats]]:
        """By feature: its levels' positions, and their effects."""
        return {
            each.name: (dict(zip(each.levels, count())), unpack_levels(each, len(self._positions)))
            for each in self.decision.effects
        }

    @cached_property
    def _positions(self) -> dict[str, int]:
        draws = self.decision.draws
        return {name: position for position, name in enumerate(draws.arms)} if draws else {}

    @cached_property
    def _draws(self) -> Int16s | None:
        draws = self.decision.draws
        if not draws or not self._served.keys() <= set(draws.arms):
            return None
        used = self.encoder.num_columns  # any later column belongs to a feature with no scale yet
        return unpack(draws)[:used] if draws.columns >= used else None


def _wins_in(scores: Floats, arms: Sequence[int]) -> list[float]:
    """`scores` is (draws, known arms)."""
    num_draws, num_arms = scores.shape
    among = scores if len(arms) == num_arms else scores.take(arms, 1)
    return [each / num_draws for each in np.bincount(among.argmax(1), None, len(arms)).tolist()]


@lru_cache(1024)
def _encoder(described: bytes) -> Encoder:
    """Shared by decisions with the same features, so that a new one finds its contexts cut."""
    kinds = tuple[list[Encoding], str, list[str]]
    return Encoder.from_encodings(*msgspec.msgpack.decode(described, type=kinds))
