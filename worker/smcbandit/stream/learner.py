"""Hands the ledger's counts to the models, unless the stream cannot be trusted."""

from collections import defaultdict

from smcbandit.bandit.bandit import SegmentCount
from smcbandit.stream.arm_delays import wait_for
from smcbandit.stream.config import JoinSettings
from smcbandit.stream.ledger import Step
from smcbandit.stream.state import TaskState
from smcbandit.wire.decisions import Hold


class Learner:
    def __init__(self, state: TaskState, settings: JoinSettings) -> None:
        self._state = state
        self._settings = settings
        self._pool_for_ms = 0

    @property
    def through_ms(self) -> int:
        return 1000 * self._state.ledger.time_s

    @property
    def hold(self) -> Hold | None:
        if any(each.are_many for each in self._state.strays):
            return "misplaced_keys"
        return "clicks_silent" if self._state.click_feed.is_silent(self.through_ms) else None

    def advance(self, to_ms: int) -> None:
        state, feed = self._state, self._state.click_feed
        delays_ms = state.delays.instalment_delays(to_ms, self._settings.window)
        self._pool_for_ms = delays_ms[-1]
        if self.hold == "misplaced_keys":
            self._disown_pending()
            feed.settle(self.through_ms)
        for step in state.ledger.advance(to_ms, delays_ms):
            if not feed.puts_aside(step, self._expected_clicks(step)):
                self._teach(step)
            elif step.has_timely_click:
                self.settle()
        now_ms = self.through_ms
        if not feed.is_silent(now_ms):
            if feed.is_doubtful and now_ms - feed.last_impression_ms >= self._settings.window:
                self.settle()  # the impressions stopped too
        elif feed.lasted_ms(now_ms) >= self._settings.click_outage and feed.aside:
            self._disown_pending()
            feed.aside, feed.aside_impressions = {}, {}

    def tick(self) -> None:
        state = self._state
        if state.click_feed.is_doubtful and state.click_feed.has_returned and state.clock.caught_up:
            self.settle()
        if not (self.hold or state.click_feed.is_doubtful):
            for campaign in state.campaigns.values():
                campaign.age(self.through_ms)

    def settle(self) -> None:
        """Learns what was put aside for want of clicks, or gives it up."""
        step, is_lost = self._state.click_feed.settle(self.through_ms)
        if is_lost:
            self._disown_pending()
        # Even so it lowers the clicks expected, or a real collapse would be disbelieved for ever.
        self._teach(step)

    def _disown_pending(self) -> None:
        """Their clicks, should they come after all, would have no exposure to go with."""
        self._state.cells.retag(lambda cell: cell.learns, learns=False)

    def _expected_clicks(self, step: Step) -> float:
        cells, campaigns = self._state.cells.by_number, self._state.campaigns
        fresh = ((cells[cell], impressions) for cell, impressions in step.fresh.items())
        return sum(
            impressions * campaigns[cell.campaign_id].totals[cell.arm_id].recent.at_least
            for cell, impressions in fresh
            if cell.campaign_id
        )

    def _teach(self, step: Step) -> None:
        """The curve is never exact, so an impression's exposure and its click can come apart.

        The model would take that for a change in CTR. So it is told to pool counts for as long as
        the instalments take, and to keep the last instalments of a burst with the burst.
        """
        cells, campaigns = self._state.cells.by_number, self._state.campaigns
        counts: dict[str, list[SegmentCount]] = defaultdict(list)
        for cell, (exposure, clicks) in step.counts.items():
            campaign_id, arm_id, segment, learns, _, _ = cells[cell]
            if learns:
                counts[campaign_id].append((arm_id, segment, exposure, clicks))
            if campaign_id:
                campaigns[campaign_id].totals[arm_id].recent.add(step.fresh.get(cell, 0), clicks)
        flowing = {cells[cell].campaign_id for cell in step.fresh}
        for campaign_id, own in counts.items():
            pool_for_ms = self._pool_for_ms if campaign_id in flowing else self._settings.window
            campaign = campaigns[campaign_id]
            campaign.learn(step.ts_ms, own, pool_for_ms)
            delays = (totals.delays for totals in campaign.totals.values())
            campaign.wait_ms = wait_for(delays, self._settings.window)
