"""A campaign's arms: each one's exact totals, and its state."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from msgspec import UNSET

from smcbandit.bandit.posterior import Estimate
from smcbandit.serving.terms import Terms, terms_for
from smcbandit.stream.campaigns import delivery
from smcbandit.stream.campaigns.arm_delays import LogDelays
from smcbandit.stream.campaigns.summary import PosteriorSummary
from smcbandit.wire.arms import ArmSpec
from smcbandit.wire.decisions import SERVED_STATES, Arm, Decision
from smcbandit.wire.durations import DAY_MS
from smcbandit.wire.inputs import Input
from smcbandit.wire.spec import Spec

ArmKey = tuple[str, str]  # campaign, arm

_MEMORY_CLICKS = 50.0
_LONGEST_REST_MS = DAY_MS  # of an arm that is still in use at the end of a history


@dataclass
class RecentRate:
    impressions: float = 0.0
    clicks: float = 0.0

    def add(self, impressions: float, clicks: float) -> None:
        kept = min(1.0, _MEMORY_CLICKS / (self.clicks + clicks or 1.0))
        self.impressions = kept * (self.impressions + impressions)
        self.clicks = kept * (self.clicks + clicks)


@dataclass
class ArmRecord:
    impressions: int = 0
    clicks: int = 0
    last_seen_ms: int = 0
    is_idle: bool = False  # ad servers have stopped serving it
    recent: RecentRate = field(default_factory=RecentRate)
    delays: LogDelays = field(default_factory=LogDelays)
    account: delivery.Account = field(default_factory=delivery.Account)
    conversions: int = 0
    total_value: float = 0.0
    recent_conversions: RecentRate = field(default_factory=RecentRate)  # with clicks as impressions

    def recent_of(self, source: Input) -> RecentRate:
        return self.recent_conversions if source is Input.CONVERSIONS else self.recent


@dataclass
class ArmTable:
    records: dict[str, ArmRecord] = field(default_factory=dict)  # also of arms that the model lacks
    winner: str | None = None
    audited_ms: int = 0
    terms: dict[str, Terms] = field(default_factory=dict)  # each one's state, floor, cap and value

    @property
    def last_seen_ms(self) -> int:
        return max((each.last_seen_ms for each in self.records.values()), default=0)

    def restate(self, spec: Spec, modelled: Sequence[str]) -> None:
        """Works out `terms`. An arm that could be served, but that the model lacks, is waiting."""
        idle = {name for name, each in self.records.items() if each.is_idle}
        terms = terms_for(spec, modelled, idle, self.winner)
        for name, own in terms_for(spec, [k for k in self.records if k not in terms]).items():
            state = "waiting" if own.state in SERVED_STATES else own.state
            terms[name] = own._replace(state=state, floor=0.0)
        self.terms = terms

    def keep_up_with(self, spec: Spec, modelled: Collection[str], kept: Collection[str]) -> None:
        """After a change of spec. `kept` are the arms whose past the model still knows."""
        listed = set(spec.arm_ids)
        self.records |= {name: ArmRecord() for name in spec.arm_ids if name not in self.records}
        for name, each in self.records.items():
            each.is_idle &= name in modelled and name not in listed
        self.winner = self.winner if self.winner in kept else None

    def in_traffic(self) -> tuple[str, ...]:
        """Those that ad servers have shown, and have not stopped showing."""
        shown = ((name, own.account) for name, own in self.records.items() if own.impressions)
        return tuple(name for name, account in shown if not account.is_unserved(self.audited_ms))

    def resume_at(self, now_ms: int, listed: Collection[str]) -> None:
        """A discovered arm that had gone out of use becomes idle."""
        since_ms = self.last_seen_ms - _LONGEST_REST_MS
        for name, own in self.records.items():
            own.is_idle |= own.last_seen_ms < since_ms and name not in listed
            own.last_seen_ms = now_ms

    def audit(self, decision: Decision | None, wall_ms: int) -> list[str]:
        """Judges the impressions since the last audit by `decision`, or passes over them without
        one. Returns the arms that should have been served by now, and were not."""
        new = {name: own.account.take_new(own.impressions) for name, own in self.records.items()}
        if decision is None or not any(new.values()):
            return []
        elapsed_ms, self.audited_ms = abs(wall_ms - self.audited_ms), wall_ms
        for name, due in delivery.dues(decision, new).items():
            self.records[name].account.enter(new[name], due, elapsed_ms, wall_ms)
        return [name for name, own in self.records.items() if own.account.is_unserved(wall_ms)]

    def describe(self, summary: PosteriorSummary, spec: Spec) -> dict[str, Arm]:
        arms = {}
        content = {
            str(arm.id): (arm.text or UNSET, UNSET if arm.payload is None else arm.payload)
            for arm in spec.arms
            if isinstance(arm, ArmSpec)
        }
        for name, (state, floor, cap, value) in self.terms.items():
            own, best = self.records[name], summary.probability_best.get(name, 0.0)
            observed = own.clicks / max(own.impressions, 1)
            rate = summary.estimates.get(name) or Estimate(observed, 0.0, 1.0)
            shortfall = 0.0 if spec.shadow else own.account.shortfall
            of_clicks = *rate, own.impressions, own.clicks, value, best, shortfall
            of_goals = own.conversions, own.total_value, summary.worths.get(name)
            arms[name] = Arm(state, floor, cap, *of_clicks, *of_goals, *content.get(name, ()))
        return arms

    def mismatch(self) -> float:
        return delivery.mismatch([each.account for each in self.records.values()])

    def click_delays_s(self) -> dict[str, float]:
        clicked = ((name, own.delays) for name, own in self.records.items() if own.delays.count)
        return {name: math.exp(delays.mean) / 1000 for name, delays in clicked}
