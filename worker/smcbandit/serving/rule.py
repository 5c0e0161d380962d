"""The shares that one decision gives to some eligible arms in some context: docs/serving.md."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.serving.bounds import Wins, bounded, evenly
from smcbandit.serving.draws import unpack, unpack_levels
from smcbandit.serving.features import Context, Encoder, Segment, Value
from smcbandit.wire.decisions import SERVED_STATES, UNSERVED_STATUSES, Allocation, Decision


class Shares(NamedTuple):
    arms: list[str]
    learned: list[float]
    holdout: list[float]  # as even as the floors and caps allow; empty without a holdout


class Rule:
    def __init__(self, decision: Decision) -> None:
        self.decision = decision
        arms = sorted(decision.arms.items())  # a map's order does not survive in every language
        self._served = {name: arm for name, arm in arms if arm.state in SERVED_STATES}

    @cached_property
    def encoder(self) -> Encoder:
        decision = self.decision
        others = [each.name for each in decision.effects]
        return Encoder.from_encodings(decision.features, decision.timezone, others)

    def segment(self, context: Context | None, ts_ms: int) -> Segment | None:
        """None when nothing is known of the visitor that the campaign could use."""
        if self.encoder.names and (context is not None or self.encoder.times):
            return self.encoder.known_segment(context or {}, ts_ms)
        return None

    def shares(self, segment: Segment | None, eligible: Sequence[str] | None) -> Shares:
        """No arm means that nothing may be shown."""
        decision, served = self.decision, self._served
        if decision.status in UNSERVED_STATUSES:
            return Shares([], [], [])
        known, unseen = list(served), []
        if eligible is not None:
            allowed = dict.fromkeys(eligible)
            known = [name for name in served if name in allowed]
            unseen = [name for name in allowed if name not in served and self._is_unseen(name)]
        floors, caps = [served[name].floor for name in known], [served[name].cap for name in known]

        trials: list[float] = []
        if unseen:
            fair = len(unseen) / (len(known) + len(unseen))
            share = max(min(fair, 1 - sum(floors)), 1 - sum(caps), 0.0)
            trials = [share / len(unseen)] * len(unseen)
        rest = 1 - sum(trials)

        row, effects = self.encoder.row(segment or ()), self._effects_in(segment or ())
        ready = decision.allocation if segment is None else None
        if segment is not None and not effects:
            ready = self._segments.get(row.tobytes())
        if ready is not None and len(known) == len(served) and not unseen:
            learned = [ready.get(name, 0.0) for name in known]
        else:
            wins = self._wins(known, row, effects, ready or decision.allocation)
            learned = bounded(wins, floors, caps, rest) + trials
        holdout = bounded(evenly, floors, caps, rest) + trials if decision.holdout_share else []
        return Shares(known + unseen, learned, holdout)

    def _is_unseen(self, name: str) -> bool:
        return name not in self.decision.arms or self.decision.arms[name].state == "idle"

    def _effects_in(self, segment: Segment) -> list[Floats]:
        """What each of its levels that has no column adds to the arms' scores."""
        return [
            own[1][position]
            for name, level in segment
            if (own := self._effects.get(name)) and (position := own[0].get(level)) is not None
        ]

    def _wins(
        self, known: list[str], row: Floats, effects: list[Floats], allocation: Allocation
    ) -> Wins:
        if self._draws is None:
            return lambda arms: self._without_draws([known[arm] for arm in arms], allocation)
        scores = (row @ self._draws).reshape(-1, len(self._positions))
        if effects:
            scores += sum(effects[1:], effects[0])
        everyone = list(range(len(self._positions)))

        def wins(arms: Sequence[int]) -> Sequence[float]:
            positions = [self._positions[known[arm]] for arm in arms]
            among = scores if positions == everyone else scores.take(positions, axis=1)
            won = np.bincount(among.argmax(axis=1), minlength=len(arms)).tolist()
            return [each / len(scores) for each in won]

        return wins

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
    def _draws(self) -> Floats | None:
        draws = self.decision.draws
        if not draws or not self._served.keys() <= set(draws.arms):
            return None
        used = self.encoder.num_columns  # any later column belongs to a feature with no scale yet
        return unpack(draws)[:used] if draws.columns >= used else None
