"""One partition's pipeline: decode, join, count, filter."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from smcbandit.bandit.bandit import SegmentCount
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.event import Event
from smcbandit.stream.intake import Intake
from smcbandit.stream.join import Join
from smcbandit.stream.ledger import STRIDE_S
from smcbandit.stream.roster import Roster
from smcbandit.stream.state import TaskState
from smcbandit.stream.steward import Steward
from smcbandit.wire.events import MAX_TS_MS
from smcbandit.wire.records import Input, Record
from smcbandit.wire.rejections import Refusal

_SWEEP_MS = 60_000  # of event time, between passes over all the cells and ids


class Task:
    """Give it records with `consume`, and call `tick` about once a second."""

    def __init__(self, state: TaskState, config: TaskConfig) -> None:
        self.state = state
        self.config = config
        self.roster = Roster(state.campaigns, config)
        self.steward = Steward(state, self.roster, config)
        self.steward.follow_catalogue()
        self.join = Join(state.join, config, state.rejects)
        self._settings = config.join
        self._intakes = [Intake(source, state, config) for source in Input]
        self._swept_ms = 0

    @property
    def learned_through_ms(self) -> int:
        return 1000 * self.state.ledger.time_s

    def consume(self, source: Input, records: Iterable[Record]) -> None:
        self._join(source, self._intakes[source].read(records))
        # A backlog is learned as it is read, so that nothing piles up between ticks.
        watermark_ms = self.state.clock.watermark_ms
        if watermark_ms >= self.learned_through_ms + 1000 * STRIDE_S:
            self._learn(watermark_ms)
        self._expire(watermark_ms)

    def tick(self, wall_ms: int, caught_up: Sequence[bool]) -> None:
        """`caught_up` says of each input whether a fresh end offset showed nothing left to read."""
        clock = self.state.clock
        for source in Input:
            clock.inputs[source].look(wall_ms, caught_up[source], self._settings.idle_after)
            if self._intakes[source].has_waited_enough(wall_ms):
                self._join(source, self._intakes[source].settle())
        clock.pass_idle_inputs()
        # Events in quarantine are as good as unread, so learning waits for them too.
        held = [each.event.ts_ms for held in self.state.quarantines for each in held.suspects]
        # Learning cannot turn back, so one event from a wrong clock must not carry it far ahead.
        furthest_ms = max(wall_ms + self._settings.clock_skew, clock.watermark_ms)
        self._learn(min(clock.learning_time(wall_ms), furthest_ms, *held))
        self._expire(clock.watermark_ms)
        for campaign in self.state.campaigns.values():
            campaign.age(self.learned_through_ms)

    def end_input(self, source: Input) -> None:
        """For an input that is a file: nothing more will come, so it holds nothing back."""
        self._join(source, self._intakes[source].settle())
        self.state.clock.inputs[source].time_ms = MAX_TS_MS

    def close_window(self) -> None:
        """Settles everything that is pending, once both inputs have ended."""
        latest_ms = max(quarantine.trusted_ms for quarantine in self.state.quarantines)
        self._learn(latest_ms + self._settings.window + 2000)
        self.join.expire(10 * MAX_TS_MS)

    def _join(self, source: Input, events: list[Event]) -> None:
        if not events:
            return
        if source is Input.IMPRESSIONS:
            matches = self.join.add_impressions(events, self._admit)
        else:
            matches = self.join.add_clicks(events)
        state = self.state
        for cell, impression_ms, click_ms in matches:
            campaign_id, arm_id, _, _, in_holdout = state.cells.by_number[cell]
            if campaign_id:
                state.campaigns[campaign_id].count_click(arm_id, in_holdout)
            state.ledger.add_click(cell, impression_ms, click_ms)
            state.delays.observe(impression_ms, click_ms)

    def _admit(self, impression: Event) -> int | Refusal:
        key = self.roster.admit(impression)
        if isinstance(key, Refusal):
            return key
        cell = self.state.cells.use(key, impression.ts_ms)
        self.state.ledger.add_impression(cell, impression.ts_ms)
        return cell

    def _learn(self, to_ms: int) -> None:
        """The curve is never exact, so an impression's exposure and its click can come apart.

        The model would take that for a change in CTR. So it is told to pool counts for as long as
        the instalments take, and to keep the last instalments of a burst with the burst.
        """
        state = self.state
        delays_ms = state.delays.instalment_delays(to_ms, self._settings.window)
        for step in state.ledger.advance(to_ms, delays_ms):
            counts: dict[str, list[SegmentCount]] = defaultdict(list)
            for cell, (exposure, clicks) in step.counts.items():
                campaign_id, arm_id, segment, learns, _ = state.cells.by_number[cell]
                if learns:
                    counts[campaign_id].append((arm_id, segment, exposure, clicks))
            flowing = {state.cells.by_number[cell].campaign_id for cell in step.fresh}
            for campaign_id, own in counts.items():
                pool_for_ms = delays_ms[-1] if campaign_id in flowing else self._settings.window
                state.campaigns[campaign_id].learn(step.ts_ms, own, pool_for_ms)

    def _expire(self, watermark_ms: int) -> None:
        horizon_ms = self.join.expire(watermark_ms)
        if horizon_ms >= self._swept_ms + _SWEEP_MS:
            self._swept_ms = horizon_ms
            self.join.recount()
            self.state.delays.close(horizon_ms)
            self.state.cells.release(horizon_ms, self.state.ledger.cells_in_use())
