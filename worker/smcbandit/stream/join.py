"""Matches clicks to impressions by id and timestamp, in whichever order they come."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from smcbandit.stream.config import TaskConfig
from smcbandit.stream.event import Event
from smcbandit.stream.id_table import IdTable
from smcbandit.stream.rejects import Rejects
from smcbandit.wire.records import Input
from smcbandit.wire.rejections import Reason, Refusal


class Match(NamedTuple):
    cell: int
    impression_ms: int
    click_ms: int


@dataclass
class JoinState:
    impressions: IdTable = field(default_factory=IdTable)  # the value is the impression's cell
    clicked: IdTable = field(default_factory=IdTable)  # with the impression's time: both go at once
    waiting: dict[int, dict[int, Event]] = field(default_factory=dict)  # by key, then by ticket
    deadlines: list[tuple[int, int, int]] = field(default_factory=list)  # heap: time, ticket, key
    num_waiting: int = 0
    next_ticket: int = 0


class Join:
    def __init__(self, state: JoinState, config: TaskConfig, rejects: Rejects) -> None:
        self._state = state
        self._settings = config.join
        self._limits = config.limits
        self._rejects = rejects
        self.pending = state.impressions.count_live()  # overstated between calls to `recount`

    def add_impressions(
        self, impressions: list[Event], admit: Callable[[Event], int | Refusal]
    ) -> list[Match]:
        """`admit` counts each new impression and gives its cell. Returns the clicks that waited."""
        state = self._state
        new: dict[int, tuple[int, int]] = {}
        rows = state.impressions.find([impression.key for impression in impressions])
        for impression, row in zip(impressions, rows, strict=True):
            cell: int | Refusal
            if row >= 0 or impression.key in new:
                cell = Refusal(Reason.DUPLICATE_IMPRESSION, "it was counted before")
            elif self.pending + len(new) >= self._limits.pending_impressions:
                cell = Refusal(Reason.TOO_MANY_PENDING, "see limits.pending_impressions")
            else:
                cell = admit(impression)
            if isinstance(cell, Refusal):
                detail = f"{impression}: {cell.detail}"
                self._rejects.add(cell.reason, detail, Input.IMPRESSIONS, impression.offset)
            else:
                new[impression.key] = impression.ts_ms, cell
        state.impressions.add(new)
        self.pending += len(new)
        early = [
            click
            for key in new
            if key in state.waiting
            for click in state.waiting.pop(key).values()
        ]
        state.num_waiting -= len(early)
        return self.add_clicks(early) if early else []

    def add_clicks(self, clicks: list[Event]) -> list[Match]:
        state, keys = self._state, [click.key for click in clicks]
        matches: dict[int, Match] = {}
        found = zip(clicks, state.impressions.find(keys), state.clicked.find(keys), strict=True)
        for click, row, clicked_row in found:
            if row < 0:
                self._wait(click)
                continue
            impression_ms = int(state.impressions.times[row])
            delay_ms = click.ts_ms - impression_ms
            if not -self._settings.early_click <= delay_ms <= self._settings.window:
                why = f"it came {delay_ms / 1000:+} s from its impression"
                self._refuse(click, Reason.CLICK_OUTSIDE_WINDOW, why)
            elif clicked_row >= 0 or click.key in matches:
                self._refuse(click, Reason.DUPLICATE_CLICK, "another was counted before")
            else:
                cell = int(state.impressions.values[row])
                matches[click.key] = Match(cell, impression_ms, click.ts_ms)
        state.clicked.add({key: (match.impression_ms, 0) for key, match in matches.items()})
        return list(matches.values())

    def expire(self, watermark_ms: int) -> int:
        """Forgets what no event in time can match. Returns the time before which ids are gone."""
        state, oldest_ms = self._state, watermark_ms - self._settings.lateness
        # A longer window after a restart must not revive rows whose cells have gone.
        horizon_ms = max(state.impressions.horizon_ms, oldest_ms - self._settings.window)
        state.impressions.horizon_ms = state.clicked.horizon_ms = horizon_ms
        while state.deadlines and state.deadlines[0][0] < oldest_ms - self._settings.early_click:
            _, ticket, key = heapq.heappop(state.deadlines)
            if click := state.waiting.get(key, {}).pop(ticket, None):
                state.num_waiting -= 1
                if not state.waiting[key]:
                    del state.waiting[key]
                self._refuse(click, Reason.ORPHAN_CLICK, "no such impression is in the window")
        return horizon_ms

    def recount(self) -> None:
        self.pending = self._state.impressions.count_live()

    def _wait(self, click: Event) -> None:
        state = self._state
        if state.num_waiting >= self._limits.unmatched_clicks:
            self._refuse(click, Reason.TOO_MANY_UNMATCHED, "see limits.unmatched_clicks")
            return
        state.waiting.setdefault(click.key, {})[state.next_ticket] = click
        heapq.heappush(state.deadlines, (click.ts_ms, state.next_ticket, click.key))
        state.next_ticket += 1
        state.num_waiting += 1

    def _refuse(self, click: Event, reason: Reason, why: str) -> None:
        self._rejects.add(reason, f"{click}: {why}", Input.CLICKS, click.offset)
