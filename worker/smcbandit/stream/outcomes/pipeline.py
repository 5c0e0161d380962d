"""One kind of outcome, from its events to the counts that the models may learn."""

from collections.abc import Iterator

from smcbandit.checkpoint import format3
from smcbandit.checkpoint.envelope import as_live, as_stored
from smcbandit.stream.config import JoinSettings
from smcbandit.stream.ingest.events import EventBatch
from smcbandit.stream.join.id_table import Rows
from smcbandit.stream.join.matches import Matches
from smcbandit.stream.join.window_join import WindowJoin
from smcbandit.stream.outcomes.exposure import Exposure, Step
from smcbandit.stream.outcomes.outage_guard import OutageGuard, Release, Shown
from smcbandit.stream.registry.registry import CampaignRegistry


class OutcomePipeline:
    """The trials of clicks are impressions, and those of conversions are clicks."""

    def __init__(
        self,
        join: WindowJoin,
        exposure: Exposure,
        stored: format3.OutcomePipeline | None,
        settings: JoinSettings,
        registry: CampaignRegistry,
    ) -> None:
        self.source, self.join, self._exposure = join.source, join, exposure
        self._settings = settings
        self._cells, self._recent_rate = registry.cells[self.source], registry.recent_rate
        self._guard = as_live(stored.guard, OutageGuard) if stored else OutageGuard()

    @property
    def through_ms(self) -> int:
        """The event time up to which it has released counts."""
        return self._exposure.through_ms

    @property
    def is_doubtful(self) -> bool:
        """Whether it is putting counts aside, for want of outcomes."""
        return self._guard.is_doubtful

    @property
    def is_silent(self) -> bool:
        return self._guard.is_silent(self.through_ms)

    @property
    def is_overdue(self) -> bool:
        """Silent for longer than a feed that comes in batches has been before."""
        return self._guard.probe is not None

    @property
    def has_returned(self) -> bool:
        return self._guard.has_returned

    def probed(self) -> set[str]:
        return self._guard.probed(self.through_ms)

    def add_trials(self, trials: Rows) -> EventBatch:
        """Returns the outcomes that were waiting for them, which have yet to be matched."""
        self._exposure.add_trials(trials.values, trials.times)
        return self.join.remember(trials)

    def match(self, outcomes: EventBatch) -> Matches:
        matches = self.join.match(outcomes)
        self._exposure.add_outcomes(matches.learnable())
        return matches

    def advance(self, to_ms: int) -> Iterator[Release]:
        """Act on each before taking the next, since it changes the arms' recent rates."""
        guard, settings = self._guard, self._settings
        for step in self._exposure.advance(to_ms):
            if not guard.puts_aside(step, self._shown(step)):
                yield Release(step)
            elif guard.has_verdict(step.ts_ms, {self._cells[cell][:2] for cell in step.timely}):
                yield self.settle()
        longest_ms = settings.window_of(self.source), settings.outage_of(self.source)
        yield from guard.stop_waiting(self.through_ms, *longest_ms)

    def settle(self) -> Release:
        """Ends any doubt, and releases what was put aside."""
        return self._guard.settle(self.through_ms)

    def give_up(self) -> Release:
        """On the trials so far, whose outcomes cannot be trusted."""
        self.settle()
        return Release.loss(self.through_ms)

    def cells_in_use(self) -> set[int]:
        return self._exposure.cells_in_use().union(self._guard.aside)

    def count_entries(self) -> int:
        return self._exposure.count_entries()

    def stored(self) -> format3.OutcomePipeline:
        guard = as_stored(self._guard, format3.OutageGuard)
        return format3.OutcomePipeline(self._exposure.stored(), guard)

    def _shown(self, step: Step) -> Iterator[Shown]:
        for cell, trials in step.fresh.items():
            if (arm := self._cells[cell][:2])[0]:
                yield Shown(arm, trials, self._recent_rate(self.source, arm))
