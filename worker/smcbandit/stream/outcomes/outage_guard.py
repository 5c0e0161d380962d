"""Notices when clicks stop coming while impressions flow, and finds out why.

Once a few expected clicks have failed to come, counts are put aside, which loses nothing. If the
feed was down and its clicks never come, they are given up. If the feed is up, and it is an arm that
has stopped earning clicks, they are learned. "Bad streams" in docs/guarantees.md has the rules.

Conversions have a guard of their own. For that one, read conversions for clicks, and clicks for
impressions.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import sqrt
from typing import NamedTuple

from smcbandit.stream.campaigns.arms import ArmKey, RecentRate
from smcbandit.stream.outcomes.exposure import Step

DOUBTFUL_CLICKS = 5.0
SILENT_CLICKS = 20.0  # chance alone withholds this many once in 500 million times
SILENT_MS = 120_000  # a burst's clicks may simply be slow
_FEWEST_RETURNING = 0.25  # of those expected, for the gap to count as made good

_SUSPECT_SHARE = 0.1  # of the missing clicks. More arms than this allows do not break together.
_PROBE_CLICKS, _PROBE_MS = 100.0, 15_000  # it finds an arm a twentieth as good as the suspects
_PROOF_CLICKS = 8.0  # that the suspects miss while other arms get theirs
_LONGEST_TRIAL = 40  # clicks on other arms, for suspects that are no longer served


class Shown(NamedTuple):
    arm: ArmKey
    impressions: float
    rate: RecentRate


@dataclass
class Owed:
    """The clicks that some impressions should bring, by each arm's recent rate."""

    by_arm: dict[ArmKey, float] = field(default_factory=dict)
    total: float = 0.0
    variance: float = 0.0  # from the doubt in those rates, so that many thin arms add up

    @property
    def at_least(self) -> float:
        return self.total - 2 * sqrt(self.variance)

    def add(self, arm: ArmKey, impressions: float, rate: RecentRate) -> None:
        if rate.clicks and impressions:
            before = self.by_arm.get(arm, 0.0)
            more = impressions * rate.clicks / max(rate.impressions, rate.clicks)
            self.by_arm[arm], self.total = before + more, self.total + more
            self.variance += more * (2 * before + more) / rate.clicks

    def by(self, arms: Iterable[ArmKey]) -> float:
        return sum(self.by_arm[arm] for arm in arms)


@dataclass
class Probe:
    """Silence cannot tell a dead link from a dead feed. Traffic on the other arms can."""

    suspects: list[ArmKey]  # the arms that owe much of what is missing
    from_ms: int
    from_owed: float
    # When another arm had its first click: what the suspects owed, and the clicks returned.
    answer: tuple[float, int] | None = None
    is_proved: bool = False  # the suspects have stayed silent since


class Release(NamedTuple):
    """Counts that are now the models' to learn."""

    step: Step
    is_lost: bool = False  # the clicks of all impressions so far: nothing is to be learned of those
    broken: Sequence[ArmKey] = ()  # the arms that have stopped earning clicks

    @classmethod
    def loss(cls, now_ms: int) -> "Release":
        return cls(Step(now_ms, {}, {}, set()), is_lost=True)


@dataclass
class OutageGuard:
    expected: float = 0.0  # at least, since the last click that came in time
    aside: dict[int, tuple[float, int]] = field(default_factory=dict)  # cell: exposure, clicks
    aside_impressions: dict[int, float] = field(default_factory=dict)
    aside_since_ms: int | None = None
    last_impression_ms: int = 0
    returned: int = 0  # the clicks among them
    owed: Owed = field(default_factory=Owed)
    probe: Probe | None = None
    patience_ms: int = 0  # before a probe, for a feed that comes in batches

    @property
    def is_doubtful(self) -> bool:
        return self.aside_since_ms is not None

    @property
    def has_returned(self) -> bool:
        return self.is_doubtful and self.returned >= 2 * _FEWEST_RETURNING * self.expected

    def is_silent(self, now_ms: int) -> bool:
        return self.expected >= SILENT_CLICKS and self.lasted_ms(now_ms) >= SILENT_MS

    def lasted_ms(self, now_ms: int) -> int:
        return 0 if self.aside_since_ms is None else now_ms - self.aside_since_ms

    def probed(self, now_ms: int) -> set[str]:
        """The campaigns whose traffic should be spread over their arms."""
        if not (probe := self.probe):
            return set()
        is_spent = self.owed.total - probe.from_owed >= _PROBE_CLICKS
        if is_spent and now_ms - probe.from_ms >= _PROBE_MS and not probe.answer:
            return set()  # no arm gets clicks, so the feed is down
        return {campaign_id for campaign_id, _ in probe.suspects}

    def puts_aside(self, step: Step, shown: Iterable[Shown]) -> bool:
        """`shown` has the step's new impressions."""
        if step.timely and not self.is_doubtful:
            self.expected, self.owed = 0.0, Owed()
            self.patience_ms = self.patience_ms * 9 // 10
            return False
        for each in shown:
            self.owed.add(*each)
        self.expected = max(self.expected, self.owed.at_least)
        if step.fresh:
            self.last_impression_ms = step.ts_ms
        if self.aside_since_ms is None:
            if self.expected < DOUBTFUL_CLICKS:
                return False
            self.aside_since_ms = step.ts_ms
        for cell, (exposure, clicks) in step.counts.items():
            before = self.aside.get(cell, (0.0, 0))
            self.aside[cell] = before[0] + exposure, before[1] + clicks
        self.returned += step.num_arrived
        for cell, impressions in step.fresh.items():
            self.aside_impressions[cell] = self.aside_impressions.get(cell, 0) + impressions
        return True

    def has_verdict(self, now_ms: int, clicked: Collection[ArmKey]) -> bool:
        """Call after a step that was put aside, with the arms that had timely clicks in it."""
        if not self.probe and self.is_silent(now_ms) and self.lasted_ms(now_ms) >= self.patience_ms:
            bar = _SUSPECT_SHARE * self.owed.total
            suspects = [arm for arm, owed in self.owed.by_arm.items() if owed >= bar]
            self.probe = Probe(suspects, now_ms, self.owed.total)
        if not (probe := self.probe) or not probe.suspects:
            return bool(clicked)
        if any(arm in clicked for arm in probe.suspects):
            return True
        owed = self.owed.by(probe.suspects)
        if not probe.answer:
            probe.answer = (owed, self.returned) if clicked else None
            return False
        probe.is_proved = owed - probe.answer[0] >= _PROOF_CLICKS
        return probe.is_proved or self.returned - probe.answer[1] >= _LONGEST_TRIAL

    def settle(self, now_ms: int) -> Release:
        broken = self.probe.suspects if self.probe and self.probe.is_proved else []
        if broken:  # their clicks never existed
            self.expected = min(self.expected, self.owed.total - self.owed.by(broken))
        elif self.is_silent(now_ms) and self.has_returned:
            self.patience_ms = self.lasted_ms(now_ms) * 3 // 2
        is_lost = self.is_silent(now_ms) and self.returned < _FEWEST_RETURNING * self.expected
        self.expected, self.aside_since_ms, self.returned = 0.0, None, 0
        self.owed, self.probe = Owed(), None
        return Release(self._take_aside(now_ms), is_lost, [] if is_lost else broken)

    def stop_waiting(self, now_ms: int, window_ms: int, longest_ms: int) -> Iterator[Release]:
        """If the impressions have stopped too, or the silence has lasted too long."""
        if not self.is_silent(now_ms):
            if self.is_doubtful and now_ms - self.last_impression_ms >= window_ms:
                yield self.settle(now_ms)
        elif self.lasted_ms(now_ms) >= longest_ms and self.aside:
            self._take_aside(now_ms)
            yield Release.loss(now_ms)

    def _take_aside(self, now_ms: int) -> Step:
        step = Step(now_ms, self.aside, self.aside_impressions, timely=set())
        self.aside, self.aside_impressions = {}, {}
        return step
