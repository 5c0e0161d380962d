"""One campaign: its arms, its model, and what it would publish."""

import math
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Concatenate, Literal, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np
from msgspec.structs import replace

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.outcomes.factors import Factor, StageCount
from smcbandit.bandit.respecify import respecify
from smcbandit.bandit.state import BanditState, SegmentCount, SegmentValue
from smcbandit.checkpoint import format3
from smcbandit.checkpoint.envelope import as_live, as_stored
from smcbandit.serving.features import Encoder, Segment
from smcbandit.stream.campaigns.arm_delays import wait_for
from smcbandit.stream.campaigns.arms import ArmRecord, ArmTable, RecentRate
from smcbandit.stream.campaigns.dates import Phase, phase_at
from smcbandit.stream.campaigns.lift import OUTSIDE, Comparison, Part
from smcbandit.stream.campaigns.scoring import Scoring
from smcbandit.stream.campaigns.summary import PosteriorSummary, spread
from smcbandit.stream.values import CampaignStats, DecisionDraft
from smcbandit.wire.decisions import UNSERVED_STATUSES, Decision, Status
from smcbandit.wire.inputs import Input
from smcbandit.wire.spec import Spec
from smcbandit.wire.spec_changes import changes_to_comparison

_STALE_AFTER_MS = 600_000  # doubt grows without traffic too, but slowly
VALUE_FACTORS: dict[Input, Factor] = {
    Input.CLICKS: "click_values",
    Input.CONVERSIONS: "conversion_values",
}

P = ParamSpec("P")
T = TypeVar("T")


class Forgotten(NamedTuple):
    """What a change of spec has made a campaign forget."""

    arms: Collection[str] = ()
    comparison: bool = False


def command(
    method: Callable[Concatenate["Campaign", P], T],
) -> Callable[Concatenate["Campaign", P], T]:
    """Every change goes through a method with this mark, which raises the campaign's revision."""

    @wraps(method)
    def revising(self: "Campaign", /, *arguments: P.args, **named: P.kwargs) -> T:
        result = method(self, *arguments, **named)
        self.revision += 1
        return result

    return revising


class Campaign:
    """Others may read its public attributes, and change it only through its methods."""

    def __init__(self, bandit: BanditState, arms: ArmTable, deleted_ms: int) -> None:
        self.revision = 0  # a new one means new `stats`, and a new part in the next checkpoint
        self.deleted_ms = deleted_ms  # the last deletion of its id before it opened
        self.learned_ms = 0
        self.wait_ms = 0  # before an impression or its click goes to the model
        self.phase: Phase = "active"
        self.spec_error: str | None = None
        self.needs_audit = self._is_probing = False
        self._bandit, self._arms = bandit, arms
        self._comparison = Comparison()
        self.failure = ""  # the last error in its model, until that is taken
        self._errors = 0
        self._summary, self._summary_basis = PosteriorSummary.empty(), object()
        self._stats: tuple[int, CampaignStats] | None = None  # with its revision
        self._phase_span: tuple[float, float]  # of wall time, in which the phase and winner stand
        self._restate()

    @classmethod
    def open(cls, spec: Spec, seed: int, deleted_ms: int) -> Self:
        arms = ArmTable({name: ArmRecord() for name in spec.arm_ids})
        return cls(BanditState.from_spec(spec, np.random.default_rng(seed)), arms, deleted_ms)

    @classmethod
    def restore(cls, stored: format3.Campaign) -> Self:
        bandit, arms = BanditState.restore(stored.bandit), as_live(stored.arms, ArmTable)
        self = cls(bandit, arms, stored.deleted_ms)
        self.learned_ms, self.wait_ms, self.phase = stored.learned_ms, stored.wait_ms, stored.phase
        self.spec_error, self._errors = stored.spec_error, stored.errors
        self._comparison = as_live(stored.comparison, Comparison)
        self._plan_ageing()
        return self

    def stored(self) -> format3.Campaign:
        return format3.Campaign(
            bandit=self._bandit.stored(),
            arms=as_stored(self._arms, format3.ArmTable),
            comparison=as_stored(self._comparison, format3.Comparison),
            phase=self.phase,
            spec_error=self.spec_error,
            learned_ms=self.learned_ms,
            deleted_ms=self.deleted_ms,
            wait_ms=self.wait_ms,
            errors=self._errors,
        )

    @property
    def spec(self) -> Spec:
        return self._bandit.spec

    @property
    def encoder(self) -> Encoder:
        return self._bandit.encoder

    @property
    def arm_ids(self) -> Collection[str]:
        return self._arms.records.keys()

    @property
    def arms_in_traffic(self) -> tuple[str, ...]:
        return self._arms.in_traffic()

    @property
    def model_bytes(self) -> int:
        return self._bandit.num_bytes

    @property
    def most_levels(self) -> int:
        return self._bandit.most_levels

    @property
    def num_segments(self) -> int:
        return len(self._bandit.traffic.impressions)

    @property
    def last_seen_ms(self) -> int:
        return self._arms.last_seen_ms

    @property
    def status(self) -> Status:
        held = self.spec.controls.status
        return "paused" if held == "paused" else held if self.phase == "active" else self.phase

    @property
    def is_learning(self) -> bool:
        return self._bandit.spec.controls.status != "frozen" and self.phase != "ended"

    @property
    def holdout_share(self) -> float:
        is_served = self.status in ("active", "frozen") and not self.spec.shadow
        return self.spec.holdout if is_served else 0.0

    @property
    def awaits_holdout(self) -> bool:
        """The comparison begins with its first holdout impression, so both groups span one time."""
        return bool(self.holdout_share) and not self._comparison.holdout.impressions

    @property
    def factors(self) -> Collection[Factor]:
        """Those that are open."""
        return self._bandit.factors.opened.keys()

    def has_factor(self, name: Factor) -> bool:
        return getattr(self._bandit.factors, name) is not None

    def recent_rate(self, source: Input, arm_id: str) -> RecentRate:
        return self._arms.records[arm_id].recent_of(source)

    def stats(self) -> CampaignStats:
        """The same object until the revision changes."""
        if self._stats is None or self._stats[0] != self.revision:
            bandit, draft = self._bandit, self._draft()
            stats = CampaignStats(
                spread(draft) if self._is_probing and self.status == "active" else draft,
                bandit.model.diagnostics(),
                self._errors,
                self._arms.click_delays_s(),
                [source for source, name in VALUE_FACTORS.items() if self.has_factor(name)],
                list(self.spec.features),
                bandit.traffic.impressions,
                bandit.traffic.heat,
            )
            self._stats = self.revision, stats
        return self._stats[1]

    def summarise(self) -> PosteriorSummary:
        """It costs as much as an update, so it is kept until the model or the terms change."""
        basis = self._bandit, self._bandit.revision, self._arms.terms
        if basis != self._summary_basis:
            self._summary_basis = basis
            try:
                self._summary = PosteriorSummary.of(
                    self._bandit, self._arms.terms, self._comparison.maturity
                )
            except Exception as error:
                self._note_failure("allocation", error)
                self._summary = self._summary.fallback(self._arms.terms)
        return self._summary

    def take_failure(self) -> str:
        failure, self.failure = self.failure, ""
        return failure

    # Events

    @command
    def add_arm(self, arm_id: str) -> None:
        """While the allocation is held, or the floors leave no room, a new arm is only counted."""
        if self.is_learning and self.spec.has_room_for([*self._bandit.arms, arm_id]):
            self._bandit.add_arm(arm_id)
        self._arms.records[arm_id] = ArmRecord()
        self._restate()

    @command
    def add_level(self, feature: str, level: str) -> None:
        self._bandit.add_level(feature, level)

    @command
    def learn_scales(self, segment: Segment, count: int) -> None:
        """As impressions come, because until a number has its grid each is a cell of its own."""
        self._bandit.learn_scales([(segment, count)])

    @command
    def count_impressions(
        self, arm_id: str, count: int, last_ms: int, holdout: bool | None, weight: float | None
    ) -> tuple[bool, Part]:
        """Returns whether the model is to learn from them, and their part in the comparison."""
        record, spec, is_learning = self._arms.records[arm_id], self._bandit.spec, self.is_learning
        record.impressions += count
        record.last_seen_ms = max(record.last_seen_ms, last_ms)
        self.needs_audit = True
        if record.is_idle and is_learning:
            record.is_idle = False
            self._restate()
        if last_ms < spec.controls.reset_of(arm_id):
            return False, OUTSIDE
        part = OUTSIDE
        if spec.holdout and self.holdout_share and (holdout or not self.awaits_holdout):
            part = Part(in_holdout=bool(holdout))
            self._comparison.group(bool(holdout)).impressions += count
        elif spec.shadow and weight is not None:
            part = Part(weight=weight)
            self._comparison.shadow.add_impressions(count, weight)
        return is_learning and arm_id in self._bandit.arms, part

    @command
    def count_click(self, arm_id: str, delay_ms: int, value: float | None, part: Part) -> None:
        record, usual = self._arms.records[arm_id], self._arms.terms[arm_id].value
        value = usual if value is None else value
        record.clicks += 1
        record.total_value += value
        record.delays.add(delay_ms)
        gains = {"clicks": usual, "conversions": 0.0, "value": value}
        self._comparison.add_click(gains[self.spec.goal], part)

    @command
    def count_conversion(self, arm_id: str, ordinal: int, value: float | None, part: Part) -> None:
        record, value = self._arms.records[arm_id], 1.0 if value is None else value
        record.conversions += 1
        record.total_value += value
        gains = {"clicks": 0.0, "conversions": 1.0, "value": value}
        self._comparison.add(gains[self.spec.goal], part, ordinal)

    @command
    def count_return(self, is_same_arm: bool, propensity: float) -> None:
        """A visitor's second impression, in a shadow run."""
        self._comparison.shadow.add_return(is_same_arm, propensity)

    # Learning

    @command
    def open_factor(self, name: Factor, seed: int) -> None:
        self._bandit.open_factor(name, np.random.default_rng([seed, len(self.factors)]))

    @command
    def weigh(self, now_ms: int, ages_ms: Ints, counts: Sequence[StageCount]) -> Floats:
        with self._surviving_failure("factors"):
            return self._bandit.factors.weigh(now_ms, ages_ms, counts)
        return np.zeros((len(counts), 2))

    @command
    def note_passage(self, arm_id: str, in_holdout: bool, stage: int, clicks: float) -> None:
        if self.spec.goal != "clicks":
            self._comparison.maturity.add(arm_id, in_holdout, stage, clicks)
            if not self.is_learning:  # no update will bring the lift's outlook up to date
                self._summary_basis = object()

    @command
    def note_released(self, source: Input, counts: list[tuple[str, float, int]]) -> None:
        """Each is an arm, with the new trials and the outcomes that are on their way to it."""
        for arm_id, trials, outcomes in counts:
            self.recent_rate(source, arm_id).add(trials, outcomes)

    @command
    def update(self, ts_ms: int, counts: list[SegmentCount], pool_for_ms: int) -> None:
        if self.is_learning:
            self.learned_ms = ts_ms
            with self._surviving_failure("model"):
                self._bandit.update(ts_ms, counts, pool_for_ms)
            self._plan_ageing()

    @command
    def update_factors(
        self,
        ts_ms: int,
        conversions: list[SegmentCount] | None,
        values: Mapping[Input, Sequence[SegmentValue]],
    ) -> None:
        """Time passes for a factor whose list is empty, and not for one that is left out."""
        if self.is_learning and self.factors:
            with self._surviving_failure("factors"):
                if conversions is not None:
                    self._bandit.update_conversions(ts_ms, conversions)
                for source, events in values.items():
                    self._bandit.update_values(ts_ms, VALUE_FACTORS[source], events)

    @command
    def compare_delays(self, window_ms: int) -> None:
        self.wait_ms = wait_for((each.delays for each in self._arms.records.values()), window_ms)

    @command
    def restart_arm(self, source: Input, arm_id: str) -> None:
        """What is learned of it from that input starts afresh. Its totals stay."""
        if self.is_learning and arm_id in self._bandit.arms:
            record = self._arms.records[arm_id]
            record.recent_conversions = RecentRate()
            if source is Input.CONVERSIONS:
                self._bandit.restart_factors(arm_id)
                return
            self._bandit.remove_arm(arm_id)
            self._bandit.add_arm(arm_id)
            record.recent, record.is_idle = RecentRate(), False
            self._restate()

    @command
    def set_probing(self, is_probing: bool) -> None:
        self._is_probing = is_probing

    # Specs, dates and upkeep

    def follow_spec(self, spec: Spec, seed: int) -> Forgotten:
        """Raises ValueError, and changes nothing, if the spec does not fit its arms."""
        arms = list(dict.fromkeys([*self._bandit.arms, *spec.arm_ids]))
        if spec.controls.status != "frozen" and self.phase != "ended":
            for name in self.arm_ids:
                if name not in arms and spec.has_room_for([*arms, name]):
                    arms.append(name)
        live = {name for name, arm in spec.arm_specs(arms).items() if arm.state != "retired"}
        controls = replace(spec.controls, status=self.spec.controls.status)
        if replace(spec, controls=controls) != self.spec or live != set(self._bandit.arms):
            return self._respecify(spec, arms, seed)
        if spec != self.spec:
            self._set_status(spec)
        return Forgotten()

    @command
    def set_spec_error(self, error: str | None) -> None:
        self.spec_error = error

    def follow_dates(self, wall_ms: int, read_through_ms: int) -> None:
        """It ends, and a winner is chosen, only once the events before the end have been read."""
        if self._phase_span[0] <= wall_ms < self._phase_span[1]:
            return
        phase, span = phase_at(self.spec, wall_ms, self.phase == "ended", read_through_ms)
        if phase != self.phase:
            self._enter(phase, winner=None)
        if phase == "ended" and (winner := self._winner()) != self._arms.winner:
            self._enter(phase, winner)
        self._phase_span = span

    @command
    def audit(self, decision: Decision | None, wall_ms: int) -> None:
        """A discovered arm becomes idle if it is not served as `decision` says."""
        self.needs_audit = False
        if (unserved := self._arms.audit(decision, wall_ms)) and self.status == "active":
            served = set(self.summarise().allocation)
            retiring = served.intersection(unserved).difference(self.spec.arm_ids)
            if retiring and retiring != served:
                for name in retiring:
                    self._arms.records[name].is_idle = True
                self._restate()

    @command
    def resume_at(self, now_ms: int) -> None:
        """For one that was learned from history, however old, so that it does not seem idle."""
        self._arms.resume_at(now_ms, self.spec.arm_ids)
        self._bandit.column_traffic.seen_ms[:] = now_ms
        self._restate()

    def forget_unseen(self, now_ms: int, idle_ms: int) -> list[str]:
        """Of the idle arms and the discovered levels. Returns those arms."""
        records, since_ms = self._arms.records.items(), now_ms - idle_ms
        arms = sorted(name for name, own in records if own.is_idle and own.last_seen_ms < since_ms)
        if (levels := self._bandit.unseen_levels(since_ms)) or arms:
            self._forget(arms, levels)
        return arms

    def forget_rarest_levels(self, feature: str) -> None:
        if levels := self._bandit.rarest_levels(feature):
            self._forget([], levels)

    @command
    def _forget(self, arms: list[str], levels: list[tuple[str, str]]) -> None:
        for name in arms:
            self._bandit.remove_arm(name)
            del self._arms.records[name]
            self._comparison.maturity.passed.pop(name, None)
        self._bandit.remove_levels(levels)
        self._restate()

    @command
    def _respecify(self, spec: Spec, arms: list[str], seed: int) -> Forgotten:
        old, before, after = self._bandit, self.spec.controls, spec.controls
        self._bandit = new = respecify(old, spec, arms, seed, self.learned_ms)
        reset = {name for name in old.arms if after.reset_of(name) > before.reset_of(name)}
        kept = set(old.arms).intersection(new.arms) - reset
        self._arms.keep_up_with(spec, new.arms, kept)
        self._restate()
        if begins_anew := bool(reset or changes_to_comparison(old.spec, spec)):
            self._comparison = Comparison()
        return Forgotten(set(old.arms) - kept, begins_anew)

    @command
    def _set_status(self, spec: Spec) -> None:
        """A pause or a freeze leaves the model as it is."""
        self._bandit.extend(spec)
        self._plan_ageing()

    @command
    def _enter(self, phase: Phase, winner: str | None) -> None:
        self.phase, self._arms.winner = phase, winner
        self._restate()

    @command
    def _note_failure(self, what: str, error: Exception) -> None:
        self._errors += 1
        place = traceback.extract_tb(error.__traceback__)[-1]
        self.failure = f"failed an {what}: {error!r} in {place.name}, line {place.lineno}"

    @contextmanager
    def _surviving_failure(self, part: Literal["model", "factors"]) -> Iterator[None]:
        """A model that fails is left as it was, so that one campaign cannot stop the rest."""
        try:
            with self._bandit.undoing_failure(part):
                yield
        except Exception as error:
            self._note_failure("update", error)

    def _restate(self) -> None:
        """After a change to the spec, the phase or an arm's state."""
        self._arms.restate(self.spec, self._bandit.arms)
        self._phase_span = 0, 0
        self._plan_ageing()

    def _plan_ageing(self) -> None:
        """The longer it has had no traffic, the less a wait changes, so each wait doubles."""
        wait_ms = max(_STALE_AFTER_MS, self.learned_ms - (self.last_seen_ms or self.learned_ms))
        ages = self.learned_ms and self.is_learning
        self.ages_at_ms = self.learned_ms + wait_ms if ages else math.inf

    def _winner(self) -> str | None:
        """It is chosen once, and stands unless it can no longer be served."""
        summary = self.summarise()
        if self._arms.winner in summary.allocation:
            return self._arms.winner
        specs = self.spec.arm_specs(self._bandit.arms)
        pinned = next((name for name, arm in specs.items() if arm.state == "pinned"), None)
        has_evidence = not self._bandit.untried.keys() >= summary.allocation.keys()
        return pinned or (summary.leader if has_evidence else None)

    def _draft(self) -> DecisionDraft:
        summary, is_served = self.summarise(), self.status not in UNSERVED_STATUSES
        scoring = summary.scoring if is_served else Scoring(summary.scoring.features)
        return DecisionDraft(
            status=self.status,
            holdout_share=self.holdout_share,
            allocation=summary.allocation if is_served else {},
            arms=self._arms.describe(summary, self.spec),
            segments=scoring.segments,
            features=scoring.features,
            timezone=self.spec.timezone,
            draws=scoring.draws,
            effects=scoring.effects,
            importance=summary.importance,
            winner=self._arms.winner,
            expected_loss=summary.expected_loss,
            lift=self._comparison.lift(self.spec.holdout, summary.outlook),
            mismatch=0.0 if self.spec.shadow else self._arms.mismatch(),
            spec_error=self.spec_error,
            goal=self.spec.goal,
            public=self.spec.public,
            shadow=self._comparison.shadow.describe() if self.spec.shadow else None,
        )
